package score

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"

	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/internal/codec"
	"github.com/gdsembed/gdsembed/internal/half"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/internal/maxsim"
	"github.com/gdsembed/gdsembed/internal/view"
	"github.com/x448/float16"
)

const (
	// tile is the number of query tokens, and of columns, that the GPU kernel takes at a time.
	tile = 32
	// wordBytes is the size of the kernel's loads, and the unit of a query's offset.
	wordBytes = 16
	// uploadBytes is how much of the queries is laid out and uploaded between looks at the context.
	uploadBytes = 1 << 20
)

// Query holds finite values of the scorer's widths. Its tokens are fp16, which tensor cores need. They are
// fp16 on the host too, so that both devices score the same numbers.
type Query struct {
	CLS    []float32
	Tokens []float16.Float16
}

// Groups is the number of passes that scoring makes over a document: one for every 32 tokens.
func (q Query) Groups(width int) int { return roundUp(len(q.Tokens)/max(width, 1), tile) / tile }

// Queries are queries made ready for one device and codec. Any number of scorers may share them.
type Queries struct {
	host   []*maxsim.Query
	buffer device.Buffer
	placed []placement
}

type placement struct {
	word   uint32
	groups uint16
}

// groupTail is the GroupTail struct of score.cu.
type groupTail struct{ centreDots, factors [tile]float32 }

// Prepare lays queries out for dev. On a GPU their memory comes from pool, until Free.
func Prepare(ctx context.Context, dev *device.Device, pool *device.Pool, c *codec.Codec, queries []Query) (*Queries, error) {
	if dev.IsGPU() {
		return prepareForGPU(ctx, pool, c, queries)
	}
	prepared := &Queries{}
	var tokens []float32
	for _, q := range queries {
		if err := context.Cause(ctx); err != nil {
			return nil, err
		}
		tokens = slices.Grow(tokens[:0], len(q.Tokens))[:len(q.Tokens)]
		half.Widen(tokens, view.Bytes(q.Tokens))
		prepared.host = append(prepared.host, maxsim.NewQuery(q.CLS, tokens, c))
	}
	return prepared, nil
}

func prepareForGPU(ctx context.Context, pool *device.Pool, c *codec.Codec, queries []Query) (_ *Queries, err error) {
	prepared, l := &Queries{}, newLayout(c)
	var size int64
	for _, q := range queries {
		prepared.placed = append(prepared.placed, placement{uint32(size / wordBytes), uint16(q.Groups(c.Width))})
		size += int64(l.size(q))
	}
	if size/wordBytes > math.MaxUint32 {
		return nil, invalid.Errorf("the queries take more than 64 GiB; split the call")
	}
	if prepared.buffer, err = pool.Alloc(size); err != nil {
		return nil, err
	}
	rest := prepared.buffer
	var image []byte
	for i, q := range queries {
		image = l.append(image, q)
		if len(image) < uploadBytes && i+1 < len(queries) {
			continue
		}
		if err = cmp.Or(context.Cause(ctx), rest.Upload(image)); err == nil {
			rest, err = rest.Slice(int64(len(image)), rest.Size()-int64(len(image)))
		}
		if err != nil {
			return nil, errors.Join(err, prepared.Free())
		}
		image = image[:0]
	}
	return prepared, nil
}

// Free gives the queries' device memory back. It does nothing for a nil Queries.
func (q *Queries) Free() error {
	if q == nil {
		return nil
	}
	return q.buffer.Free()
}

// layout arranges queries as score.cu reads them.
type layout struct {
	*codec.Codec
	clsBytes, sliceBytes, groupBytes int
	row                              []float16.Float16 // a token, padded to whole slices
	rotated                          []float32
}

func newLayout(c *codec.Codec) *layout {
	l := &layout{Codec: c, clsBytes: roundUp(c.CLS*view.Size[float32](), wordBytes), row: make([]float16.Float16, roundUp(c.Width, tile))}
	l.sliceBytes = tile * len(l.row) * half.Bytes
	l.groupBytes = l.sliceBytes
	if c.Lossy() {
		l.groupBytes += view.Size[groupTail]()
		l.rotated = make([]float32, c.Width)
	}
	return l
}

func (l *layout) size(q Query) int { return l.clsBytes + q.Groups(l.Width)*l.groupBytes }

func (l *layout) append(image []byte, q Query) []byte {
	start := len(image)
	image = append(image, make([]byte, l.size(q))...)
	copy(image[start:], view.Bytes(q.CLS))
	for i := range len(q.Tokens) / max(l.Width, 1) {
		group, token := image[start+l.clsBytes+i/tile*l.groupBytes:][:l.groupBytes], q.Tokens[i*l.Width:][:l.Width]
		if l.Lossy() {
			tail := &view.As[groupTail](group[l.sliceBytes:])[0]
			tail.centreDots[i%tile], tail.factors[i%tile] = l.rotate(token)
		} else {
			copy(l.row, token)
		}
		l.scatter(view.As[uint32](group), i%tile)
	}
	return image
}

// rotate sets l.row to a rotated token, divided by a factor that brings it into the middle of fp16's
// range. It returns the centre's dot product, divided likewise, and the factor.
func (l *layout) rotate(token []float16.Float16) (centreDot, factor float32) {
	half.Widen(l.rotated, view.Bytes(token))
	centreDot = l.RotateQuery(l.rotated)
	factor = codec.Largest(l.rotated)
	if factor == 0 {
		factor = 1
	}
	inverse := 1 / factor
	for i := range l.rotated {
		l.rotated[i] *= inverse
	}
	half.Narrow(l.row, l.rotated)
	return centreDot * inverse, factor
}

// scatter puts l.row where the lanes load it, as one of a group's tokens. A slice has four parts, each
// of four words for every lane, in the order of mma's registers.
func (l *layout) scatter(group []uint32, token int) {
	const laneWords, partWords = 4, 4 * 32
	g, lower, part := token%8, token/8%2, token/16
	pairs := view.As[uint32](view.Bytes(l.row))
	for eighth := range len(pairs) / 4 {
		slice, c := eighth/4, eighth%4
		to, from := group[(4*slice+part)*partWords+(4*g+c)*laneWords+lower:], pairs[4*eighth:][:4]
		to[0], to[2], to[2*partWords], to[2*partWords+2] = from[0], from[1], from[2], from[3]
	}
}

func roundUp(n, multiple int) int { return (n + multiple - 1) / multiple * multiple }
