package flat

import (
	"strconv"
	"strings"

	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/internal/invalid"
)

// nameEnd follows each string id in a flat buffer. No id can contain it.
const nameEnd = "\x00"

// Filler is what FAISS pads a list of candidates with. A re-rank skips it.
const Filler = "-1"

// IDs are documents' ids as a user knows them: numbers, or strings if Names is not nil. The number 7
// and the string "7" are the same id. The numbers that a store gives its string ids are never used.
type IDs struct {
	Numbers []int64
	Names   []string
}

// SplitNames reads string ids that each end with a zero byte.
func SplitNames(text string) ([]string, error) {
	if count := strings.Count(text, nameEnd); count > gds.MaxIDs {
		return nil, invalid.Errorf("%d ids in one call, and the limit is %d", count, gds.MaxIDs)
	}
	names := strings.Split(text, nameEnd)
	last := len(names) - 1
	if names[last] != "" {
		return nil, invalid.Errorf("the last string id does not end with a zero byte")
	}
	return names[:last], nil
}

// JoinNames is the inverse of SplitNames.
func JoinNames(names []string) (text []byte) {
	for _, name := range names {
		text = append(append(text, name...), nameEnd...)
	}
	return text
}

// Len is the number of ids.
func (ids IDs) Len() int { return len(ids.Numbers) + len(ids.Names) }

// Strings returns the ids as strings.
func (ids IDs) Strings() []string {
	if ids.Names != nil {
		return ids.Names
	}
	names := make([]string, len(ids.Numbers))
	for i, number := range ids.Numbers {
		names[i] = strconv.FormatInt(number, 10)
	}
	return names
}

// Split cuts values into consecutive lists of some lengths.
func Split[T any](values []T, lengths []int32, what string) ([][]T, error) {
	lists, rest := make([][]T, len(lengths)), values
	for i, length := range lengths {
		if length < 0 || int(length) > len(rest) {
			return nil, invalid.Errorf("length %d is %d, and %d %s are left", i, length, len(rest), what)
		}
		lists[i], rest = rest[:length:length], rest[length:]
	}
	if len(rest) > 0 {
		return nil, invalid.Errorf("the lengths add up to %d, and there are %d %s", len(values)-len(rest), len(values), what)
	}
	return lists, nil
}
