package importer

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/x448/float16"

	"github.com/gdsembed/gdsembed/index/importer/internal/tensor"
	"github.com/gdsembed/gdsembed/internal/seq"
	"github.com/gdsembed/gdsembed/internal/textio"
	"github.com/gdsembed/gdsembed/internal/view"
)

func (t *tokens) checkPadded() error {
	for _, a := range t.bow.shards {
		if a.Shape[1] > t.most {
			return fmt.Errorf("%s has shape %v, so %d tokens a document; expected at most %d at this width", a.Name, a.Shape, a.Shape[1], t.most)
		}
		if t.lengths != nil {
			continue
		}
		// Such a file has no bytes against which to check the count that it claims.
		if a.Shape[1] == 0 && a.Shape[0] > mostEmptyDocuments {
			return fmt.Errorf("%s has shape %v, with no vectors at all; give lengths to confirm that all its documents are empty", a.Name, a.Shape)
		}
		t.counts = append(t.counts, shardCount{name: a.Name, documents: a.Shape[0]})
		t.documents += a.Shape[0]
	}
	err := t.checkRows("its token counts number", func(c shardCount) int64 { return c.documents })
	if err != nil || t.lengths == nil {
		return err
	}
	lengths := pull(joinLists(t.lengths))
	defer lengths.stop()
	for _, a := range t.bow.shards {
		for range a.Shape[0] {
			if _, err := paddedLength(lengths, a); err != nil {
				return err
			}
		}
	}
	return nil
}

func paddedLength(lengths *cursor[textio.Field], a *tensor.Array) (int64, error) {
	length := lengths.next()
	if lengths.err != nil {
		return 0, lengths.err
	}
	n, err := wholeNumber(length, "token count", a.Shape[1])
	if err != nil {
		return 0, fmt.Errorf("%w, the padded length of %s", err, a.Name)
	}
	return n, nil
}

// statMask describes a mask as [documents, longest], even if it was saved as [longest] or [documents,
// longest, 1].
func statMask(file, name string) (*tensor.Array, error) {
	mask, err := tensor.Stat(file, name)
	switch {
	case err != nil:
	case len(mask.Shape) == 1:
		mask.Shape = []int64{1, mask.Shape[0]}
	case len(mask.Shape) == 3 && mask.Shape[2] == 1:
		mask.Shape = mask.Shape[:2]
	}
	return mask, err
}

func (t *tokens) openMasks(paths Arrays) (err error) {
	path := paths.Mask
	if !t.bow.isPadded() {
		if path == "" || path == None {
			return nil
		}
		return fmt.Errorf("%s: a mask is for BOW that is padded, as [documents longest width]", path)
	}
	t.masksFrom, err = locate(path, maskRole, func() (location, error) { return t.bow.findMask(paths.Lengths != "") })
	if err != nil || t.masksFrom.files == nil {
		return err
	}
	files := t.masksFrom.files
	if len(files) != len(t.bow.shards) {
		return fmt.Errorf("%s has %d file(s); expected %d, one for each of %s", t.masksFrom.path, len(files), len(t.bow.shards), t.bow.path)
	}
	for i, file := range files {
		mask, err := statMask(file, t.masksFrom.name)
		if err != nil {
			return err
		}
		if bow := t.bow.shards[i]; !slices.Equal(mask.Shape, bow.Shape[:2]) || mask.Type.IsText() {
			return fmt.Errorf("%s is %v of shape %v; expected numbers of shape %v, as in %s", mask.Name, mask.Type, mask.Shape, bow.Shape[:2], bow.Name)
		}
		t.masks = append(t.masks, mask)
	}
	return nil
}

// maskRows visits each document's mask, which is valid until the next.
func (t *tokens) maskRows(visit func([]bool) error) error {
	for _, mask := range t.masks {
		if err := eachMaskRow(mask, visit); err != nil {
			return t.masksFrom.explain(err)
		}
	}
	return nil
}

func eachMaskRow(mask *tensor.Array, visit func([]bool) error) error {
	in, err := mask.Open()
	if err != nil {
		return err
	}
	defer in.Close()
	keep := make([]bool, mask.Shape[1])
	for row := range mask.Shape[0] {
		raw, err := in.Next(len(keep))
		if err != nil {
			return err
		}
		if keep, err = parseMask(keep, mask.Type, raw); err != nil {
			return fmt.Errorf("%v: %w", rowOf(mask.Name, row), err)
		}
		if err := visit(keep); err != nil {
			return err
		}
	}
	return nil
}

// parseMask reads a row of ones and zeros into keep's memory.
func parseMask(keep []bool, kind tensor.Type, raw []byte) ([]bool, error) {
	keep = keep[:0]
	for element := range slices.Chunk(raw, kind.Size) {
		set, ok := kind.Flag(element)
		if !ok {
			return nil, fmt.Errorf("the mask has %s; expected 1 for a token and 0 for padding", kind.Text(element))
		}
		keep = append(keep, set)
	}
	return keep, nil
}

// walkPadded tells tokens from padding by the mask if there is one, and otherwise by the lengths and the zeros.
func (t *tokens) walkPadded(visit func([]float16.Float16) error) error {
	lengths, masks := pull(joinLists(t.lengths)), pull(seq.From(t.maskRows))
	defer lengths.stop()
	defer masks.stop()
	return t.bow.eachRow(func(r *shardReader) ([]float16.Float16, error) {
		if t.lengths == nil && t.masks == nil {
			halves, err := r.padded(func(row []byte) ([]byte, error) { return row, nil })
			return trimZeros(halves, r.width), err
		}
		return r.padded(func(row []byte) (_ []byte, err error) {
			length := int64(-1)
			if t.lengths != nil {
				if length, err = paddedLength(lengths, r.array); err != nil {
					return nil, err
				}
			}
			if t.masks == nil {
				if row, err = t.ofLength(row, r.array.Type, int(length)); err != nil {
					return nil, t.lengthsFrom.explain(fmt.Errorf("%v: %w", rowOf(r.array.Name, r.row), err))
				}
				return row, nil
			}
			vectorBytes := r.width * r.array.Type.Size
			row = masked(row, masks.next(), vectorBytes)
			if kept := int64(len(row) / vectorBytes); masks.err == nil && length >= 0 && kept != length {
				return nil, fmt.Errorf("%v: the mask keeps %d tokens, and the lengths say %d; give --mask none or --lengths none", rowOf(r.array.Name, r.row), kept, length)
			}
			return row, masks.err
		})
	}, visit)
}

// masked moves the vectors to keep to the front of a row.
func masked[T any](row []T, keep []bool, vectorSize int) []T {
	kept := row[:0]
	for i, wanted := range keep {
		if wanted {
			kept = append(kept, row[i*vectorSize:][:vectorSize]...)
		}
	}
	return kept
}

var errUnmarkedPadding = errors.New("the padding is not zeros, so each row's first vectors are taken for its tokens; if it is padded on the left, give --mask")

// ofLength returns a row's tokens without the padding. length is their number.
func (t *tokens) ofLength(row []byte, kind tensor.Type, length int) ([]byte, error) {
	vectorBytes := t.bow.width * kind.Size
	size := length * vectorBytes
	if size == len(row) || math.IsNaN(kind.Float(row[size:])) { // no token is NaN, so NaN is padding
		return row[:size], nil
	}
	filled := make([]bool, 0, len(row)/vectorBytes)
	count, end := 0, size
	for vector := range slices.Chunk(row, vectorBytes) {
		if filled = append(filled, !kind.AllZero(vector)); filled[len(filled)-1] {
			count, end = count+1, max(size, len(filled)*vectorBytes)
		}
	}
	switch {
	case count == length: // ColBERT zeroes punctuation inside a row, and does not count it
		return masked(row, filled, vectorBytes), nil
	case kind.AllZero(row[:end-size]): // some tokens are zeros themselves
		return row[end-size : end], nil
	case count < length || end < len(row) || !filled[0]:
		return nil, fmt.Errorf("its length is %d, and %d of its vectors are not zeros; give --mask to say which are tokens", length, count)
	case repeats(row[:len(row)-size], vectorBytes) && !repeats(row[size:], vectorBytes):
		return nil, errors.New("it seems to be padded on the left, with a vector that is not zeros; give --mask to say which are tokens")
	}
	t.source.warn(errUnmarkedPadding)
	return row[:size], nil
}

// repeats reports whether there are at least two vectors, and all are equal.
func repeats(vectors []byte, vectorBytes int) bool {
	return len(vectors) > vectorBytes && bytes.Equal(vectors[vectorBytes:], vectors[:len(vectors)-vectorBytes])
}

// trimZeros drops the all-zero vectors at both ends of a row.
func trimZeros(row []float16.Float16, width int) []float16.Float16 {
	zero := func(vector []float16.Float16) bool {
		return tensor.Type{Kind: tensor.Float, Size: 2}.AllZero(view.Bytes(vector))
	}
	for len(row) > 0 && zero(row[len(row)-width:]) {
		row = row[:len(row)-width]
	}
	for len(row) > 0 && zero(row[:width]) {
		row = row[width:]
	}
	return row
}
