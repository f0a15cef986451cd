package parse_test

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gdsembed/gdsembed/device"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/parse"
)

func newReshaper(tb testing.TB, dev *device.Device) *parse.Reshaper {
	r, err := parse.NewReshaper(dev)
	dt.Check(tb, err)
	tb.Cleanup(func() { dt.Check(tb, r.Close()) })
	return r
}

func poisoned(tb testing.TB, dev *device.Device, elemSize int, shape ...int64) parse.Tensor {
	size := int64(elemSize)
	for _, n := range shape {
		size *= n
	}
	return parse.Tensor{Data: dt.Poisoned(tb, dev, size), ElemSize: elemSize, Shape: shape}
}

// strided returns a random [n, t, v] tensor, and a function that gives the bytes of one row.
func strided(tb testing.TB, dev *device.Device, r *rand.Rand, elemSize int, shape, strides []int64) (parse.Tensor, func(n, t int64) []byte) {
	size := int64(elemSize)
	data := dt.RandomBytes(r, int(size*(1+shape[0]*strides[0]+shape[1]*strides[1]+shape[2]*strides[2])))
	return parse.Tensor{Data: dt.Upload(tb, dev, data), ElemSize: elemSize, Shape: shape, Strides: strides},
		func(n, t int64) (row []byte) {
			for v := range shape[2] {
				row = append(row, data[size*(n*strides[0]+t*strides[1]+v*strides[2]):][:size]...)
			}
			return row
		}
}

// eachLayout runs test for every element size, on dense, sliced, transposed and broadcast sources.
func eachLayout(t *testing.T, test func(t *testing.T, dev *device.Device, r *rand.Rand, src parse.Tensor, row func(n, t int64) []byte)) {
	dt.Each(t, func(t *testing.T, dev *device.Device) {
		r := rand.New(rand.NewPCG(3, 1))
		for _, shape := range [][]int64{{5, 9, 16}, {4, 7, 3}, {3, 5, 6}, {2, 1100, 64}, {0, 3, 4}, {2, 0, 4}, {35000, 2, 1}} {
			n, rows, v := shape[0], shape[1], shape[2]
			for i, strides := range [][]int64{{rows * v, v, 1}, {(rows + 2) * (v + 8), v + 8, 1}, {1, n * v, n}, {0, v, 1}} {
				for _, elemSize := range []int{2, 4, 8} {
					if n*rows*v > 1000 && elemSize != 2<<(i%3) {
						continue
					}
					t.Run(fmt.Sprint(shape, strides, elemSize), func(t *testing.T) {
						src, row := strided(t, dev, r, elemSize, shape, strides)
						test(t, dev, r, src, row)
					})
				}
			}
		}
	})
}

func TestPackThenPad(t *testing.T) {
	eachLayout(t, func(t *testing.T, dev *device.Device, r *rand.Rand, src parse.Tensor, row func(n, t int64) []byte) {
		var wantPacked, wantPadded []byte
		lengths, total := make([]int32, src.Shape[0]), int64(0)
		for n := range src.Shape[0] {
			length := r.Int64N(src.Shape[1] + 1)
			lengths[n], total = int32(length), total+length
			for i := range length {
				wantPacked, wantPadded = append(wantPacked, row(n, i)...), append(wantPadded, row(n, i)...)
			}
			wantPadded = append(wantPadded, make([]byte, (src.Shape[1]-length)*src.Shape[2]*int64(src.ElemSize))...)
		}
		reshaper := newReshaper(t, dev)
		packed, padded := poisoned(t, dev, src.ElemSize, total, src.Shape[2]), poisoned(t, dev, src.ElemSize, src.Shape...)
		dt.Check(t, reshaper.Pack(packed, src, lengths))
		dt.Equal(t, "packed", packed.Data, wantPacked)
		dt.Check(t, reshaper.Pad(padded, packed, lengths))
		dt.Equal(t, "padded", padded.Data, wantPadded)
	})
}

func TestUpdateTouchesOnlyItsRows(t *testing.T) {
	eachLayout(t, func(t *testing.T, dev *device.Device, r *rand.Rand, src parse.Tensor, row func(n, t int64) []byte) {
		rows, rowBytes := src.Shape[1]+3, src.Shape[2]*int64(src.ElemSize)
		resident := poisoned(t, dev, src.ElemSize, src.Shape[0], rows, src.Shape[2])
		want, reshaper := dt.Download(t, resident.Data), newReshaper(t, dev)
		for n := range src.Shape[0] {
			for s := range src.Shape[1] {
				copy(want[(n*rows+2+s)*rowBytes:], row(n, s))
			}
		}
		dt.Check(t, reshaper.Update(resident, src, 2))
		dt.Equal(t, "from a start", resident.Data, want)

		var indices []int64
		for n := range src.Shape[0] {
			for s, at := range r.Perm(int(rows))[:src.Shape[1]] {
				indices = append(indices, int64(at))
				copy(want[(n*rows+int64(at))*rowBytes:], row(n, int64(s)))
			}
		}
		dt.Check(t, reshaper.UpdateAt(resident, src, indices))
		dt.Equal(t, "at indices", resident.Data, want)
	})
}

func TestReshapeRefusesBeforeWriting(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *device.Device) {
		r := newReshaper(t, dev)
		flat, tall := poisoned(t, dev, 4, 3, 2), poisoned(t, dev, 4, 2, 5, 2)
		src, _ := strided(t, dev, rand.New(rand.NewPCG(3, 2)), 4, []int64{2, 2, 2}, []int64{4, 2, 1})
		like := func(t parse.Tensor, elemSize int, shape, strides []int64) parse.Tensor {
			return parse.Tensor{Data: t.Data, ElemSize: elemSize, Shape: shape, Strides: strides}
		}
		lengths := []int32{1, 2}
		for name, err := range map[string]error{
			"length above T":   r.Pack(flat, src, []int32{0, 3}),
			"negative length":  r.Pad(tall, flat, []int32{4, -1}),
			"wrong sum":        r.Pack(flat, src, []int32{1, 1}),
			"wrong count":      r.Pack(flat, src, []int32{1, 1, 1}),
			"element size":     r.Pack(flat, like(src, 3, src.Shape, nil), lengths),
			"mixed sizes":      r.Pack(flat, like(src, 2, src.Shape, nil), lengths),
			"rank":             r.Pack(tall, src, lengths),
			"no shape":         r.Pack(flat, parse.Tensor{ElemSize: 4}, lengths),
			"width":            r.Pack(flat, like(src, 4, []int64{2, 2, 1}, nil), lengths),
			"overflow":         r.Pack(flat, like(src, 4, src.Shape, []int64{math.MaxInt64, 2, 1}), lengths),
			"negative stride":  r.Pack(flat, like(src, 4, src.Shape, []int64{-4, 2, 1}), lengths),
			"strided output":   r.Pack(like(flat, 4, flat.Shape, []int64{1, 3}), src, lengths),
			"overlap":          r.Update(tall, tall, 0),
			"start":            r.Update(tall, src, 4),
			"negative start":   r.Update(tall, src, -1),
			"index":            r.UpdateAt(tall, src, []int64{0, 1, 2, 5}),
			"repeated index":   r.UpdateAt(tall, src, []int64{0, 1, 2, 2}),
			"too few indices":  r.UpdateAt(tall, src, []int64{0, 1}),
			"buffer too small": r.Update(like(tall, 4, []int64{2, 6, 2}, nil), src, 0),
		} {
			if err == nil {
				t.Errorf("%s: accepted", name)
			}
		}
		dt.Equal(t, "packed", flat.Data, bytes.Repeat([]byte{dt.Poison}, 24))
		dt.Equal(t, "resident", tall.Data, bytes.Repeat([]byte{dt.Poison}, 80))
	})
}

func TestGrowableKeepsItsContents(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *device.Device) {
		r := newReshaper(t, dev)
		src, row := strided(t, dev, rand.New(rand.NewPCG(3, 3)), 2, []int64{2, 1, 3}, []int64{3, 3, 1})
		before := dev.Allocated()
		g, err := r.NewGrowable(2, 3, 2)
		dt.Check(t, err)
		defer func() { dt.Check(t, g.Free()) }()
		if g.Update(src, -1) == nil || g.UpdateAt(src, []int64{0}) == nil || dev.Allocated() != before {
			t.Fatal("allocated before the first good write")
		}
		dt.Check(t, g.Update(src, 0))
		dt.Check(t, g.Update(src, 2))
		dt.Check(t, g.UpdateAt(src, []int64{4, 1}))
		if g.Update(src, 1<<55) == nil {
			t.Fatal("grew beyond all memory")
		}
		zero, a, b := make([]byte, 6), row(0, 0), row(1, 0)
		all := poisoned(t, dev, 2, 10, 3)
		dt.Check(t, r.Pack(all, g.Tensor(), []int32{5, 5}))
		dt.Equal(t, "contents", all.Data, slices.Concat(a, zero, a, zero, a, b, b, b, zero, zero))
	})
}

// BenchmarkReshape packs and pads 1 GB, and gives the bytes moved as a share of copy bandwidth.
func BenchmarkReshape(b *testing.B) {
	const matrices, rows, width = 13100, 300, 128
	dev := dt.Open(b, dt.Last())
	floor, r := dt.CopyBandwidth(b, dev), newReshaper(b, dev)
	lengths, total := make([]int32, matrices), int64(0)
	for n := range lengths {
		lengths[n] = int32(rows/2 + n%(rows/2+1))
		total += int64(lengths[n])
	}
	padded, packed := poisoned(b, dev, 2, matrices, rows, width), poisoned(b, dev, 2, total, width)
	run := func(name string, moved int64, op func() error) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				dt.Check(b, op())
			}
			b.ReportMetric(100*float64(moved)*float64(b.N)/b.Elapsed().Seconds()/floor, "%copy")
		})
	}
	run("pack", 2*packed.Data.Size(), func() error { return r.Pack(packed, padded, lengths) })
	run("pad", packed.Data.Size()+padded.Data.Size(), func() error { return r.Pad(padded, packed, lengths) })
	dt.Equal(b, "packed", packed.Data, bytes.Repeat([]byte{dt.Poison}, int(packed.Data.Size())))
}
