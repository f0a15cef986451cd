package parse

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/gdsembed/gdsembed/internal/invalid"
)

// Growable is a resident [N, T, V] tensor whose T rises to hold whatever is written to it.
// It allocates at the first write, and rows that were never written are zero.
type Growable struct {
	reshaper *Reshaper
	whole    Tensor // all the rows that are allocated
	rows     int64
}

// NewGrowable returns an empty tensor. Its N and V are fixed by the arguments, and its T starts at 0.
func (r *Reshaper) NewGrowable(matrices, width int64, elemSize int) (*Growable, error) {
	g := &Growable{reshaper: r, whole: Tensor{ElemSize: elemSize, Shape: []int64{matrices, 0, width}}}
	if _, err := g.whole.asStack(r.dev, 3); err != nil {
		return nil, err
	}
	return g, nil
}

// Tensor is the rows so far, as a strided view that lasts until the next write or Free.
func (g *Growable) Tensor() Tensor {
	matrices, capacity, width := g.whole.Shape[0], g.whole.Shape[1], g.whole.Shape[2]
	return Tensor{g.whole.Data, g.whole.ElemSize, []int64{matrices, g.rows, width}, []int64{capacity * width, width, 1}}
}

// Update is [Reshaper.Update], growing first if need be.
func (g *Growable) Update(rows Tensor, start int64) error {
	_, from, err := checkPair(g.reshaper.dev, g.whole, 3, rows, 3)
	if err != nil {
		return fmt.Errorf("update: %w", err)
	}
	if start < 0 || start > math.MaxInt64-from.rows {
		return invalid.Errorf("update: cannot start at row %d", start)
	}
	if err := g.grow(start + from.rows); err != nil {
		return err
	}
	return g.reshaper.Update(g.whole, rows, start)
}

// UpdateAt is [Reshaper.UpdateAt], growing first if need be.
func (g *Growable) UpdateAt(rows Tensor, indices []int64) error {
	_, from, err := checkPair(g.reshaper.dev, g.whole, 3, rows, 3)
	if err == nil {
		err = checkIndices(from, indices, math.MaxInt64)
	}
	if err != nil {
		return fmt.Errorf("update: %w", err)
	}
	if len(indices) == 0 {
		return nil
	}
	if err := g.grow(slices.Max(indices) + 1); err != nil {
		return err
	}
	return g.reshaper.UpdateAt(g.whole, rows, indices)
}

// Free gives the memory back and leaves the tensor empty.
func (g *Growable) Free() error {
	old := g.whole.Data
	g.whole, g.rows = g.withCapacity(0), 0
	return old.Free()
}

func (g *Growable) withCapacity(rows int64) Tensor {
	return Tensor{ElemSize: g.whole.ElemSize, Shape: []int64{g.whole.Shape[0], rows, g.whole.Shape[2]}}
}

func (g *Growable) grow(rows int64) error {
	if capacity := g.whole.Shape[1]; rows > capacity {
		if err := g.reallocate(max(rows, capacity+capacity/2)); err != nil {
			return fmt.Errorf("grow to %d rows: %w", rows, err)
		}
	}
	g.rows = max(g.rows, rows)
	return nil
}

// reallocate moves the contents to a larger allocation, or fails and leaves them where they are.
func (g *Growable) reallocate(capacity int64) (err error) {
	next := g.withCapacity(capacity)
	size := product(product(next.Shape[0], capacity), next.Shape[2]*int64(next.ElemSize))
	if next.Data, err = g.reshaper.dev.Alloc(size); err != nil {
		return err
	}
	to, from, err := checkPair(g.reshaper.dev, next, 3, g.whole, 3)
	if err == nil && size > 0 {
		m := g.reshaper.newMover(to, from)
		for n := range to.matrices {
			m.copyRows(to.offset(n, 0), from.offset(n, 0), g.rows)
			m.zeroRows(to.offset(n, g.rows), capacity-g.rows)
		}
		err = m.finish()
	}
	if err != nil {
		return errors.Join(err, next.Data.Free())
	}
	old := g.whole.Data
	g.whole = next
	return old.Free()
}
