package maxsim

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/gdsembed/gdsembed/internal/codec"
	"github.com/gdsembed/gdsembed/internal/half"
	"github.com/x448/float16"
	"golang.org/x/sys/unix"
)

// eachKernel runs test with every kernel that this processor supports.
func eachKernel(t *testing.T, test func(*testing.T)) {
	all := kernels
	defer func() { kernels = all }()
	for i, k := range all {
		kernels = all[i:]
		t.Run(k.name, test)
	}
}

// randomHalves returns n values in [-1, 1] that fp16 holds exactly.
func randomHalves(rng *rand.Rand, n int) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = float16.Fromfloat32(2*rng.Float32() - 1).Float32()
	}
	return values
}

func encode(values []float32) []byte {
	b := make([]byte, 0, len(values)*half.Bytes)
	for _, v := range values {
		b = binary.LittleEndian.AppendUint16(b, float16.Fromfloat32(v).Bits())
	}
	return b
}

func repeat(v float32, n int) []float32 { return slices.Repeat([]float32{v}, n) }

func dot64(a, b []float32) float64 {
	var sum float64
	for i := range a {
		sum += float64(a[i]) * float64(b[i])
	}
	return sum
}

func maxSim64(query, doc []float32, width int) float64 {
	var sum float64
	for token := range slices.Chunk(query, width) {
		best := math.Inf(-1)
		for row := range slices.Chunk(doc, width) {
			best = max(best, dot64(token, row))
		}
		sum += best
	}
	return sum
}

func wantClose(t *testing.T, what string, got float32, want float64) {
	t.Helper()
	if !(math.Abs(float64(got)-want) <= 1e-4*max(1, math.Abs(want))) {
		t.Errorf("%s = %v, want %v", what, got, want)
	}
}

func TestMaxSimAgreesWithFloat64(t *testing.T) {
	type shape struct{ tokens, rows, width int }
	shapes := []shape{{1024, 50, 128}, {1024, 3, 1}, {2, 25, 8192}, {33, 2, 8191}, {32, 1030, 128}, {1, 65535, 3}}
	for _, tokens := range []int{1, 31, 32, 33} {
		for _, width := range []int{1, 2, 3, 7, 8, 9, 17, 32, 33, 128} {
			for _, rows := range []int{1, 2, 3, 4, 5, 7, 8, 9, 12, 13, 23, 24, 25, 49} {
				shapes = append(shapes, shape{tokens, rows, width})
			}
		}
	}
	eachKernel(t, func(t *testing.T) {
		rng := rand.New(rand.NewPCG(1, 2))
		var scratch Scratch // shared, so that leftovers of one shape would spoil the next
		for _, s := range shapes {
			query, doc := randomHalves(rng, s.tokens*s.width), randomHalves(rng, s.rows*s.width)
			got := NewQuery(nil, query, codec.Plain(0, s.width)).MaxSim(encode(doc), &scratch)
			wantClose(t, fmt.Sprintf("MaxSim of %+v", s), got, maxSim64(query, doc, s.width))
		}
	})
}

func TestEveryRowCanWin(t *testing.T) {
	const width = 5
	eachKernel(t, func(t *testing.T) {
		q := NewQuery(nil, repeat(1, 33*width), codec.Plain(0, width))
		var scratch Scratch
		for rows := 1; rows <= 2*blockRows+1; rows++ {
			for winner := range rows {
				doc := repeat(-2, rows*width)
				copy(doc[winner*width:], repeat(-1, width))
				if got := q.MaxSim(encode(doc), &scratch); got != -33*width {
					t.Fatalf("row %d of %d: score %v, want %v", winner, rows, got, -33*width)
				}
			}
		}
	})
}

func TestDotAgreesWithFloat64(t *testing.T) {
	eachKernel(t, func(t *testing.T) {
		rng := rand.New(rand.NewPCG(3, 4))
		for _, n := range []int{0, 1, 7, 8, 9, 15, 16, 17, 31, 32, 33, 40, 128, 767, 8192} {
			a, b := randomHalves(rng, n), randomHalves(rng, n)
			wantClose(t, fmt.Sprint("width ", n), NewQuery(a, nil, codec.Plain(n, 0)).Dot(encode(b)), dot64(a, b))
		}
	})
}

func TestSumsExceedFP16(t *testing.T) {
	eachKernel(t, func(t *testing.T) {
		v := repeat(100, 128)
		q := NewQuery(v, v, codec.Plain(len(v), len(v)))
		if dot, sim := q.Dot(encode(v)), q.MaxSim(encode(v), new(Scratch)); dot != 1_280_000 || sim != 1_280_000 {
			t.Errorf("Dot = %v and MaxSim = %v, want 1280000", dot, sim)
		}
	})
}

func TestNoTokensScoreZero(t *testing.T) {
	row := repeat(-1, 8)
	for name, got := range map[string]float32{
		"empty document": NewQuery(nil, row, codec.Plain(0, 8)).MaxSim(nil, new(Scratch)),
		"empty query":    NewQuery(nil, nil, codec.Plain(0, 8)).MaxSim(encode(row), new(Scratch)),
		"no BOW":         NewQuery(row, nil, codec.Plain(0, 0)).MaxSim(nil, new(Scratch)),
	} {
		if got != 0 {
			t.Errorf("%s scores %v, want 0", name, got)
		}
	}
}

// guardedPage returns a page whose neighbours on both sides fault when read.
func guardedPage(t *testing.T) []byte {
	size := os.Getpagesize()
	mem, err := unix.Mmap(-1, 0, 3*size, unix.PROT_NONE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Munmap(mem) })
	page := mem[size : 2*size]
	if err := unix.Mprotect(page, unix.PROT_READ|unix.PROT_WRITE); err != nil {
		t.Fatal(err)
	}
	return page
}

func TestReadsStayInsideTheDocument(t *testing.T) {
	eachKernel(t, func(t *testing.T) {
		rng := rand.New(rand.NewPCG(5, 6))
		page := guardedPage(t)
		for width := 1; width <= 40; width++ {
			for _, rows := range []int{1, 2, 5, 25} {
				cls, tokens := randomHalves(rng, rows*width), randomHalves(rng, 3*width)
				q, doc := NewQuery(cls, tokens, codec.Plain(0, width)), randomHalves(rng, rows*width)
				size := len(doc) * half.Bytes
				for _, at := range []int{0, 1, len(page) - size} {
					record := page[at:][:copy(page[at:], encode(doc))]
					wantClose(t, "MaxSim", q.MaxSim(record, new(Scratch)), maxSim64(tokens, doc, width))
					wantClose(t, "Dot", q.Dot(record), dot64(cls, doc))
				}
			}
		}
	})
}

func TestScoringDoesNotAllocate(t *testing.T) {
	eachKernel(t, func(t *testing.T) {
		q, doc := NewQuery(repeat(1, 33), repeat(1, 33*33), codec.Plain(0, 33)), encode(repeat(1, 100*33))
		var scratch Scratch
		q.MaxSim(doc[:66], &scratch)
		before := len(scratch.rows)
		allocs := testing.AllocsPerRun(5, func() { q.Dot(doc[:66]); q.MaxSim(doc, &scratch) })
		if allocs != 0 || len(scratch.rows) != before {
			t.Errorf("%v allocations, and scratch went from %d to %d values", allocs, before, len(scratch.rows))
		}
	})
}
