package importer

import (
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
			return fmt.Errorf("%s has shape %v, with no vectors at all; give lengths to confirm so many empty documents", a.Name, a.Shape)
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

func (t *tokens) openMasks(path string) error {
	if path == "" {
		return nil
	}
	if !t.isPadded() {
		return fmt.Errorf("%s: a mask is for BOW that is padded, as [documents longest width]", path)
	}
	files, name, err := resolve(path, maskRole)
	if err != nil {
		return err
	}
	if len(files) != len(t.bow.shards) {
		return fmt.Errorf("%s has %d file(s); expected %d, one for each of %s", path, len(files), len(t.bow.shards), t.bow.path)
	}
	for i, file := range files {
		mask, err := tensor.Stat(file, name)
		if err != nil {
			return err
		}
		if bow := t.bow.shards[i]; !slices.Equal(mask.Shape, bow.Shape[:2]) || mask.Type.Kind == tensor.Bytes || mask.Type.Kind == tensor.Runes {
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
			return err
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
		for i := range keep {
			element, ok := raw[i*mask.Type.Size:][:mask.Type.Size], false
			if keep[i], ok = mask.Type.Flag(element); !ok {
				return fmt.Errorf("%v: the mask has %s; expected 1 for a token and 0 for padding", rowOf(mask.Name, row), mask.Type.Text(element))
			}
		}
		if err := visit(keep); err != nil {
			return err
		}
	}
	return nil
}

// walkPadded tells tokens from padding by the mask, or else by the lengths and the zeros, or by those alone.
func (t *tokens) walkPadded(visit func([]float16.Float16) error) error {
	lengths, masks := pull(joinLists(t.lengths)), pull(seq.From(t.maskRows))
	defer lengths.stop()
	defer masks.stop()
	return t.bow.eachRow(func(r *shardReader) ([]float16.Float16, error) {
		if t.lengths == nil && t.masks == nil {
			halves, err := r.padded(func(row []byte) ([]byte, error) { return row, nil })
			return t.trimZeros(halves), err
		}
		return r.padded(func(row []byte) (_ []byte, err error) {
			length := int64(-1)
			if t.lengths != nil {
				if length, err = paddedLength(lengths, r.array); err != nil {
					return nil, err
				}
			}
			if t.masks == nil {
				return t.ofLength(row, r.array.Type, int(length)), nil
			}
			vectorBytes := r.width * r.array.Type.Size
			row = masked(row, masks.next(), vectorBytes)
			if kept := int64(len(row) / vectorBytes); masks.err == nil && length >= 0 && kept != length {
				return nil, fmt.Errorf("%v: the mask keeps %d tokens, and the lengths say %d; give only one of them", rowOf(r.array.Name, r.row), kept, length)
			}
			return row, masks.err
		})
	}, visit)
}

// masked moves the vectors to keep to the front of a row.
func masked(row []byte, keep []bool, vectorBytes int) []byte {
	kept := row[:0]
	for i, wanted := range keep {
		if wanted {
			kept = append(kept, row[i*vectorBytes:][:vectorBytes]...)
		}
	}
	return kept
}

var (
	errUnmarkedPadding = errors.New("the padding is not zeros, so each row's first vectors are taken for its tokens; if it is padded on the left, give --mask")
	errZerosAtBothEnds = errors.New("some rows have all-zero vectors at both ends, and those at the start are kept as tokens; if they are padding, give --mask or --lengths")
)

// ofLength returns so many vectors of a row: those that are not zeros, or else the first.
func (t *tokens) ofLength(row []byte, kind tensor.Type, length int) []byte {
	vectorBytes := t.bow.width * kind.Size
	size, end := length*vectorBytes, len(row)
	if size == end || math.IsNaN(kind.Float(row[size:])) { // no token is NaN, so that is padding
		return row[:size]
	}
	for end > size && kind.AllZero(row[end-vectorBytes:end]) {
		end -= vectorBytes
	}
	if kind.AllZero(row[:end-size]) {
		return row[end-size : end]
	}
	t.source.warn(errUnmarkedPadding)
	return row[:size]
}

// trimZeros drops the all-zero vectors at a row's end, or if it has none there, those at its start.
func (t *tokens) trimZeros(row []float16.Float16) []float16.Float16 {
	width := t.bow.width
	zero := func(at int) bool {
		return tensor.Type{Kind: tensor.Float, Size: 2}.AllZero(view.Bytes(row[at:][:width]))
	}
	start, end := 0, len(row)
	for end > 0 && zero(end-width) {
		end -= width
	}
	for start < end && zero(start) {
		start += width
	}
	if start > 0 && end < len(row) {
		t.source.warn(errZerosAtBothEnds)
		return row[:end]
	}
	return row[start:end]
}
