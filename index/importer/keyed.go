package importer

import (
	"errors"
	"fmt"
	"os"
	"regexp"

	"github.com/x448/float16"

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/index/importer/internal/tensor"
	"github.com/gdsembed/gdsembed/internal/seq"
	"github.com/gdsembed/gdsembed/internal/textio"
)

// partName is a key that names a part of a corpus, and so is no document's id.
var partName = regexp.MustCompile(`(?i)^(query|doc(ument)?|.*_emb(s|eddings?)?)$`)

// documentKeys returns the keys of a file that has a matrix for each document, or nil for any other input.
func documentKeys(paths Arrays) (keys []string) {
	if paths != (Arrays{BOW: paths.BOW, IDs: paths.IDs}) || !isFile(paths.BOW) {
		return nil
	}
	err := tensor.Each(paths.BOW, func(key string, a *tensor.Array) error {
		if !asDocument(a) || namesAPart(key) || partName.MatchString(key) {
			return errors.New("not a document")
		}
		keys = append(keys, key)
		return nil
	})
	if err != nil || len(keys) < 2 {
		return nil
	}
	return keys
}

func openKeyed(paths Arrays, keys []string) (*Source, error) {
	s := &Source{length: int64(len(keys))}
	s.bow = seq.From(func(visit func([]float16.Float16) error) error {
		var r shardReader
		return tensor.Each(paths.BOW, func(_ string, a *tensor.Array) (err error) {
			padded := len(a.Shape) == 3
			if most := mostTokens(s.shape); !asDocument(a) || a.Shape[1] > int64(most) || a.Shape[2] != int64(s.shape.BOW) {
				return fmt.Errorf("%s has shape %v; expected at most %d tokens of width %d", a.Name, a.Shape, most, s.shape.BOW)
			}
			if r.in, err = a.Open(); err != nil {
				return err
			}
			defer r.in.Close()
			r.array, r.width, r.row = a, s.shape.BOW, 0
			halves, err := r.packed(a.Shape[1])
			if err != nil {
				return err
			}
			if padded {
				halves = trimZeros(halves, r.width)
			}
			return visit(halves)
		})
	})
	first, err := tensor.Stat(paths.BOW, keys[0])
	if err != nil {
		return nil, err
	}
	s.shape.BOW = int(min(first.Shape[len(first.Shape)-1], index.MaxWidth+1))
	if err := s.shape.Validate(); err != nil {
		return nil, fmt.Errorf("%s: %w", first.Name, err)
	}
	// Only the keys that numpy.savez makes up have an order that ids or rows of metadata could follow.
	for i, key := range keys {
		if key != fmt.Sprint("arr_", i) {
			s.disorder = fmt.Errorf("%s has a matrix for each document, and its keys are the ids", paths.BOW)
			break
		}
	}
	if paths.IDs == "" {
		_, err = s.setIDs(namesAsIDs(paths.BOW, "array", keys))
		return s, err
	} else if s.disorder != nil {
		return nil, fmt.Errorf("%w; leave out --ids", s.disorder)
	}
	ids, err := locate(paths.IDs, idsRole, nil)
	if err != nil {
		return nil, err
	}
	return s, s.openIDs(ids, paths.BOW)
}

func namesAsIDs(path, unit string, keys []string) fields {
	return func(yield func(textio.Field, error) bool) {
		for i, key := range keys {
			if !yield(textio.Field{Text: key, Place: textio.Place{File: path, Unit: unit, Number: int64(i)}}, nil) {
				return
			}
		}
	}
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}
