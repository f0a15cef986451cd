package base

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/gdsembed/gdsembed/internal/invalid"
)

// Key is a document's id as its user knows it: a number or a string. The number 7 and the string "7"
// are the same document. The numbers that a store of string ids uses inside are never keys.
type Key struct {
	number int64
	name   string
	isName bool
}

// Number returns the key of a numeric id.
func Number(id int64) Key { return Key{number: id} }

// Name returns the key of a string id.
func Name(id string) Key { return Key{name: id, isName: true} }

// IsName reports whether the key was given as a string.
func (k Key) IsName() bool { return k.isName }

// String returns a string id as it is, and a number in decimal.
func (k Key) String() string {
	if k.isName {
		return k.name
	}
	return strconv.FormatInt(k.number, 10)
}

// AsNumber returns the key as a number. Only a string that is written as String would write that
// number converts: "007" does not, because it would come back as another id than was given.
func (k Key) AsNumber() (_ int64, ok bool) {
	if !k.isName {
		return k.number, true
	}
	number, err := strconv.ParseInt(k.name, 10, 64)
	return number, err == nil && strconv.FormatInt(number, 10) == k.name
}

// IsFiller reports whether the key is -1, with which FAISS pads a list of candidates.
func (k Key) IsFiller() bool { return k == Number(Filler) || k == Name("-1") }

// Compare orders keys of one kind. Shorter strings come first, so decimals sort as their numbers do.
func (k Key) Compare(other Key) int {
	return cmp.Or(cmp.Compare(k.number, other.number), cmp.Compare(len(k.name), len(other.name)), strings.Compare(k.name, other.name))
}

// Filler is the id with which FAISS pads a list of candidates. A re-rank skips it.
const Filler = -1

// Keys is a list of keys of one kind, kept as a plain slice so that a long list needs no conversion.
// The keys are Names if Names is not nil, and Numbers otherwise.
type Keys struct {
	Numbers []int64
	Names   []string
}

// Len is the number of keys.
func (k Keys) Len() int {
	if k.Names != nil {
		return len(k.Names)
	}
	return len(k.Numbers)
}

// At returns the key at position i.
func (k Keys) At(i int) Key {
	if k.Names != nil {
		return Name(k.Names[i])
	}
	return Number(k.Numbers[i])
}

// Append adds a key. The list turns into strings when it gets its first string.
func (k *Keys) Append(key Key) {
	if !key.isName && k.Names == nil {
		k.Numbers = append(k.Numbers, key.number)
		return
	}
	*k = Keys{Names: append(k.Strings(), key.String())}
}

// Slice returns the keys from position from up to position to.
func (k Keys) Slice(from, to int) Keys {
	if k.Names != nil {
		return Keys{Names: k.Names[from:to:to]}
	}
	return Keys{Numbers: k.Numbers[from:to:to]}
}

// Strings returns the keys as strings.
func (k Keys) Strings() []string {
	if k.Names != nil {
		return k.Names
	}
	names := make([]string, len(k.Numbers))
	for i, number := range k.Numbers {
		names[i] = strconv.FormatInt(number, 10)
	}
	return names
}

// Split cuts the keys into consecutive lists of the given lengths.
func (k Keys) Split(lengths []int32) ([]Keys, error) {
	if err := checkLengths(lengths, k.Len(), "candidates"); err != nil {
		return nil, err
	}
	lists, first := make([]Keys, len(lengths)), 0
	for i, length := range lengths {
		lists[i] = k.Slice(first, first+int(length))
		first += int(length)
	}
	return lists, nil
}

// checkLengths fails unless lengths cut total items into consecutive lists, with no item left over.
func checkLengths(lengths []int32, total int, items string) error {
	left := total
	for i, length := range lengths {
		if length < 0 || int(length) > left {
			return invalid.Errorf("length %d is %d, and %d %s are left", i, length, left, items)
		}
		left -= int(length)
	}
	if left > 0 {
		return invalid.Errorf("the lengths add up to %d, and there are %d %s", total-left, total, items)
	}
	return nil
}

// CheckCount refuses a call that names more than MaxIDs documents.
func CheckCount(ids int) error {
	if ids > MaxIDs {
		return invalid.Errorf("%d ids in one call, and the limit is %d", ids, MaxIDs)
	}
	return nil
}
