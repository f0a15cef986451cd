// Package gpusketch runs the sketch's arithmetic on a GPU: finding tokens' nearest centroids for a
// build, and estimating documents' scores for a search. Package sketch is its host twin, and gives the
// same bits.
package gpusketch

import (
	_ "embed"
	"errors"
	"slices"

	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/internal/kernel"
	"github.com/gdsembed/gdsembed/internal/sketch"
	"github.com/gdsembed/gdsembed/internal/view"
)

var (
	//go:embed nearest.ptx
	nearestPTX string
	//go:embed search.ptx
	searchPTX string
)

// threads is the size of every kernel's blocks.
const threads = 256

// GPU is a device, and where its memory comes from.
type GPU struct {
	Device *device.Device
	Alloc  func(size int64) (device.Buffer, error)
}

// upload returns a buffer that holds an image.
func (g GPU) upload(image []byte) (device.Buffer, error) {
	buffer, err := g.Alloc(int64(len(image)))
	if err != nil {
		return buffer, err
	}
	if err := buffer.Upload(image); err != nil {
		return device.Buffer{}, errors.Join(err, buffer.Free())
	}
	return buffer, nil
}

// codebookHead is the Codebook struct of codebook.cuh.
type codebookHead struct {
	words, terms, cellEnds                uint64
	centroids, cells, rowWords, codeBytes int32
	anywhere                              uint32
	far                                   float32
}

// uploadCodebook returns a buffer that starts with a codebookHead.
func (g GPU) uploadCodebook(book *sketch.Codebook) (device.Buffer, error) {
	centroids, heads, cellEnds := book.Parts()
	terms := slices.Concat(centroids.Terms, heads.Terms)
	words := make([]uint64, len(terms)*wordsEach(centroids))
	transpose(words, len(terms), 0, centroids)
	transpose(words, len(terms), len(centroids.Terms), heads)
	head := []codebookHead{{
		centroids: int32(len(centroids.Terms)), cells: int32(len(cellEnds)),
		rowWords: int32(wordsEach(centroids)), codeBytes: int32(book.CodeBytes()),
		anywhere: book.Anywhere(), far: book.FarDistance(),
	}}
	buffer, err := g.upload(slices.Concat(view.Bytes(head), view.Bytes(words), view.Bytes(terms), view.Bytes(cellEnds)))
	if err != nil {
		return buffer, err
	}
	head[0].words = kernel.Address(buffer) + sizeOf(head)
	head[0].terms = head[0].words + sizeOf(words)
	head[0].cellEnds = head[0].terms + sizeOf(terms)
	if err := buffer.Upload(view.Bytes(head)); err != nil {
		return device.Buffer{}, errors.Join(err, buffer.Free())
	}
	return buffer, nil
}

// transpose makes rows the columns of a matrix, from column first on.
func transpose(matrix []uint64, columns, first int, rows sketch.Rows) {
	words, each := view.As[uint64](view.Bytes(rows.Values)), wordsEach(rows)
	for row := range rows.Terms {
		for k, word := range words[row*each:][:each] {
			matrix[k*columns+first+row] = word
		}
	}
}

func wordsEach(rows sketch.Rows) int { return rows.Width / view.Size[uint64]() }

func sizeOf[T any](values []T) uint64 { return uint64(len(view.Bytes(values))) }

// blocksFor is the number of blocks that have allThreads threads between them.
func blocksFor(allThreads int) int { return (allThreads + threads - 1) / threads }
