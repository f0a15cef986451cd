package parse

import (
	"fmt"
	"slices"

	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/internal/kernel"
)

// Reshaper moves rows between layouts. Sources may have any strides. Each matrix of a destination
// must be dense, and the destination must not overlap the source.
type Reshaper struct {
	dev *device.Device
	gpu *kernel.Runner[move]
}

// NewReshaper returns a reshaper for tensors on dev.
func NewReshaper(dev *device.Device) (*Reshaper, error) {
	r := &Reshaper{dev: dev}
	if dev.IsGPU() {
		var err error
		if r.gpu, err = kernel.New[move](dev, movePTX, "move_rows", moveThreads, moveRows); err != nil {
			return nil, err
		}
	}
	return r, nil
}

// Close frees the reshaper's GPU resources. Closing again does nothing.
func (r *Reshaper) Close() error { return r.gpu.Close() }

// Pack copies the first lengths[n] rows of each matrix of padded [N, T, V] to packed [Σ lengths, V].
func (r *Reshaper) Pack(packed, padded Tensor, lengths []int32) error {
	to, from, err := checkPair(r.dev, packed, 2, padded, 3)
	if err == nil {
		err = checkLengths(from, to, lengths)
	}
	if err != nil {
		return fmt.Errorf("pack: %w", err)
	}
	m, row := r.newMover(to, from), int64(0)
	for n, length := range lengths {
		m.copyRows(to.offset(0, row), from.offset(int64(n), 0), int64(length))
		row += int64(length)
	}
	return m.finish()
}

// Pad is the inverse of Pack. It zeroes the rows beyond each length.
func (r *Reshaper) Pad(padded, packed Tensor, lengths []int32) error {
	to, from, err := checkPair(r.dev, padded, 3, packed, 2)
	if err == nil {
		err = checkLengths(to, from, lengths)
	}
	if err != nil {
		return fmt.Errorf("pad: %w", err)
	}
	m, row := r.newMover(to, from), int64(0)
	for n, length := range lengths {
		m.copyRows(to.offset(int64(n), 0), from.offset(0, row), int64(length))
		m.zeroRows(to.offset(int64(n), int64(length)), to.rows-int64(length))
		row += int64(length)
	}
	return m.finish()
}

// Update writes rows [N, S, V] into resident [N, T, V], at rows start to start + S of each matrix.
func (r *Reshaper) Update(resident, rows Tensor, start int64) error {
	to, from, err := checkPair(r.dev, resident, 3, rows, 3)
	if err != nil {
		return fmt.Errorf("update: %w", err)
	}
	if start < 0 || start > to.rows-from.rows {
		return invalid.Errorf("update: %d rows from row %d do not fit matrices of %d", from.rows, start, to.rows)
	}
	if from.span == 0 {
		return nil
	}
	m := r.newMover(to, from)
	for n := range from.matrices {
		m.copyRows(to.offset(n, start), from.offset(n, 0), from.rows)
	}
	return m.finish()
}

// UpdateAt writes row s of matrix n of rows [N, S, V] to row indices[n×S + s] of matrix n of
// resident [N, T, V]. One matrix's indices must differ from each other.
func (r *Reshaper) UpdateAt(resident, rows Tensor, indices []int64) error {
	to, from, err := checkPair(r.dev, resident, 3, rows, 3)
	if err == nil {
		err = checkIndices(from, indices, to.rows)
	}
	if err != nil {
		return fmt.Errorf("update: %w", err)
	}
	m := r.newMover(to, from)
	for i, row := range indices {
		n, s := int64(i)/from.rows, int64(i)%from.rows
		m.copyRows(to.offset(n, row), from.offset(n, s), 1)
	}
	return m.finish()
}

func checkLengths(padded, packed stack, lengths []int32) error {
	if int64(len(lengths)) != padded.matrices {
		return invalid.Errorf("%d lengths for %d matrices", len(lengths), padded.matrices)
	}
	var total int64
	for n, length := range lengths {
		if length < 0 || int64(length) > padded.rows {
			return invalid.Errorf("length %d is %d, outside 0 to %d", n, length, padded.rows)
		}
		total += int64(length)
	}
	if total != packed.rows {
		return invalid.Errorf("the lengths add up to %d, and the packed matrix has %d rows", total, packed.rows)
	}
	return nil
}

func checkIndices(rows stack, indices []int64, limit int64) error {
	if int64(len(indices)) != product(rows.matrices, rows.rows) {
		return invalid.Errorf("%d indices for %d × %d rows", len(indices), rows.matrices, rows.rows)
	}
	var sorted []int64
	for first := int64(0); first < int64(len(indices)); first += rows.rows {
		sorted = append(sorted[:0], indices[first:first+rows.rows]...)
		slices.Sort(sorted)
		for i, row := range sorted {
			if row < 0 || row >= limit {
				return invalid.Errorf("matrix %d has index %d, outside its %d rows", first/rows.rows, row, limit)
			}
			if i > 0 && row == sorted[i-1] {
				return invalid.Errorf("matrix %d has index %d twice", first/rows.rows, row)
			}
		}
	}
	return nil
}
