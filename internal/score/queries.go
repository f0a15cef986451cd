package score

import (
	"errors"
	"slices"

	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/internal/maxsim"
	"github.com/gdsembed/gdsembed/internal/view"
	"github.com/x448/float16"
)

// tile is the number of query tokens, and of columns, that the GPU kernel takes at a time.
const tile = 32

// Query holds finite values of the scorer's widths. Its tokens are fp16, as tensor cores take
// them, on the host too, so that both devices score the same numbers.
type Query struct {
	CLS    []float32
	Tokens []float16.Float16
}

// Queries are queries made ready for one device. Any number of scorers may share them.
type Queries struct {
	host   []*maxsim.Query
	buffer device.Buffer
	placed []placement
}

type placement struct {
	offset int64
	groups int32
}

// Prepare lays queries out for dev. On a GPU their memory comes from pool, until Free.
func Prepare(dev *device.Device, pool *device.Pool, width int, queries []Query) (*Queries, error) {
	prepared := &Queries{}
	if !dev.IsGPU() {
		for _, q := range queries {
			tokens := make([]float32, len(q.Tokens))
			for i, value := range q.Tokens {
				tokens[i] = value.Float32()
			}
			prepared.host = append(prepared.host, maxsim.NewQuery(q.CLS, tokens, width))
		}
		return prepared, nil
	}
	var image []byte
	for _, q := range queries {
		at := placement{offset: int64(len(image))}
		image = appendPadded(image, view.Bytes(q.CLS), 16)
		if len(q.Tokens) > 0 {
			rows := len(q.Tokens) / width
			at.groups = int32((rows + tile - 1) / tile)
			rowBytes := 2 * roundUp(width, tile)
			image = slices.Grow(image, roundUp(rows, tile)*rowBytes)
			for token := range slices.Chunk(q.Tokens, width) {
				image = appendPadded(image, view.Bytes(token), rowBytes)
			}
			image = append(image, make([]byte, (roundUp(rows, tile)-rows)*rowBytes)...)
		}
		prepared.placed = append(prepared.placed, at)
	}
	var err error
	if prepared.buffer, err = pool.Alloc(int64(len(image))); err != nil {
		return nil, err
	}
	if err := prepared.buffer.Upload(image); err != nil {
		return nil, errors.Join(err, prepared.Free())
	}
	return prepared, nil
}

// Free gives the queries' device memory back. Nil has none.
func (q *Queries) Free() error {
	if q == nil {
		return nil
	}
	return q.buffer.Free()
}

func appendPadded(image, data []byte, multiple int) []byte {
	return append(append(image, data...), make([]byte, roundUp(len(data), multiple)-len(data))...)
}

func roundUp(n, multiple int) int { return (n + multiple - 1) / multiple * multiple }
