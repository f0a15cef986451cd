package sketch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"slices"

	"github.com/gdsembed/gdsembed/internal/codec"
	"github.com/gdsembed/gdsembed/internal/sketch/internal/kernels"
	"github.com/gdsembed/gdsembed/internal/view"
)

// maxCellRows is the most centroids in a cell, and the most cells: what a kernel's key can number.
const maxCellRows = 1 << kernels.IndexBits

// Codebook is a store's centroids, with the trained ones grouped in cells of similar centroids. It is immutable.
//
// The centroids are kept as differences from the tokens' mean. That moves every document's score by
// the same amount, and spends no precision on what a model's vectors all have in common.
type Codebook struct {
	clsWidth, width int
	clsCentre       []float32
	centre          []float32 // padded
	centroids       vectors
	heads           vectors  // the mean of each cell
	cellEnds        []uint32 // among the centroids

	clsRotation, tokenRotation codec.Rotation
	typicalLength              float32 // of the longest trained centroid that is not far longer than the rest
	queryLength                float32 // see queryLengthFor
	spread                     float32 // the mean squared distance of a token from its centroid, or 0 if unknown
}

// clsSeed fixes the rotation of CLS vectors. The format depends on it.
const clsSeed = 2

func newCodebook(clsWidth, width int) *Codebook {
	padded := roundUp(width, kernels.Step)
	b := &Codebook{clsWidth: clsWidth, width: width, clsCentre: make([]float32, clsWidth), centre: make([]float32, padded)}
	b.centroids.width, b.heads.width = padded, padded
	if clsWidth > 0 {
		b.clsRotation = codec.NewRotation(clsWidth, clsSeed)
	}
	if width > 0 {
		b.tokenRotation = codec.NewRotation(width, residualSeed)
	}
	return b
}

// Centroids is their number, which is 0 only for a store without tokens in its shape.
func (b *Codebook) Centroids() int { return b.centroids.count() }

// Parts returns the centroids, the mean of each cell of them, and where each cell ends.
func (b *Codebook) Parts() (centroids, heads Rows, cellEnds []uint32) {
	return b.centroids.rows(), b.heads.rows(), b.cellEnds
}

// CodeBytes is the size of a centroid's number in a file.
func (b *Codebook) CodeBytes() int {
	if b.trained() > math.MaxUint16+1 {
		return 3
	}
	return 2
}

func (b *Codebook) cell(i int) (first, end int) {
	if i > 0 {
		first = int(b.cellEnds[i-1])
	}
	return first, int(b.cellEnds[i])
}

// sections lists the memory that a file has after the numbers of centroids and of cells.
func (b *Codebook) sections() [][]byte {
	return [][]byte{
		view.Bytes(b.clsCentre), view.Bytes(b.centre), view.Bytes(b.cellEnds),
		view.Bytes(b.heads.terms), view.Bytes(b.heads.values), view.Bytes(b.centroids.terms), view.Bytes(b.centroids.values),
	}
}

// Write writes the codebook's file.
func (b *Codebook) Write(w io.Writer) error {
	counts := view.Bytes([]uint32{uint32(b.Centroids()), uint32(b.heads.count())})
	for _, section := range slices.Insert(b.sections(), 0, counts) {
		if _, err := w.Write(section); err != nil {
			return err
		}
	}
	return nil
}

var errImpossible = errors.New("its counts or sizes are impossible")

// ParseCodebook copies a codebook for vectors of the given widths out of its file. spread is for SetSpread.
func ParseCodebook(file []byte, clsWidth, width int, spread float64) (*Codebook, error) {
	var counts struct{ Centroids, Cells uint32 }
	r := bytes.NewReader(file)
	err := binary.Read(r, binary.LittleEndian, &counts)
	if err != nil || int(counts.Centroids) > MaxCentroids(width)+min(width, 1)*mostAdded || counts.Cells > maxCellRows || (counts.Cells == 0) != (width == 0) {
		return nil, errImpossible
	}
	b := newCodebook(clsWidth, width)
	b.centroids.allocate(int(counts.Centroids))
	b.heads.allocate(int(counts.Cells))
	b.cellEnds = make([]uint32, counts.Cells)
	for _, section := range b.sections() {
		if _, err := io.ReadFull(r, section); err != nil {
			return nil, errImpossible
		}
	}
	for i := range b.cellEnds {
		if first, end := b.cell(i); end <= first || end-first > maxCellRows || end > b.Centroids() {
			return nil, errImpossible
		}
	}
	if b.room() < 0 {
		return nil, errImpossible
	}
	b.finish(spread)
	return b, nil
}

// allocate makes count rows, with the room after them that grow keeps.
func (v *vectors) allocate(count int) {
	v.values = make([]int8, count*v.width, (count+kernels.Tile)*v.width)
	v.terms = make([]kernels.Term, count)
}
