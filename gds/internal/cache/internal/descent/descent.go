// Package descent applies value -= rate × gradient to fp16 records in place, on either device.
// Results stop at fp16's largest value, and a NaN gradient leaves its value alone.
package descent

import (
	_ "embed"
	"math"
	"slices"

	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/internal/kernel"
	"github.com/gdsembed/gdsembed/internal/view"
	"github.com/x448/float16"
)

//go:embed descent.ptx
var ptx string

const (
	threads   = 128 // THREADS in descent.cu
	tableRows = 1 << 14
	maxHalf   = 65504
)

// Step is one record and its gradient. It is the Step struct of descent.cu.
type Step struct {
	Record         int64 // byte offset in the slab
	CLSRow, BOWRow int64 // its first rows in the gradients
	Tokens         int64
}

// Stepper serves one goroutine at a time.
type Stepper struct {
	clsWidth, bowWidth int64
	gpu                *kernel.Runner[Step]
}

// New returns a stepper for records with these widths.
func New(dev *device.Device, clsWidth, bowWidth int) (*Stepper, error) {
	s := &Stepper{clsWidth: int64(clsWidth), bowWidth: int64(bowWidth)}
	if dev.IsGPU() {
		var err error
		if s.gpu, err = kernel.New[Step](dev, ptx, "descend", threads, tableRows); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// Start applies fp32 gradients to distinct records, which the caller has checked against the
// buffers. A GPU may still be working when it returns.
func (s *Stepper) Start(slab, cls, bow device.Buffer, steps []Step, rate float32) error {
	if s.gpu == nil {
		clsValues, bowValues := view.As[float32](cls.Bytes()), view.As[float32](bow.Bytes())
		for _, step := range steps {
			values := view.As[float16.Float16](slab.Bytes()[step.Record:])
			descend(values, clsValues[step.CLSRow*s.clsWidth:][:s.clsWidth], rate)
			descend(values[s.clsWidth:], bowValues[step.BOWRow*s.bowWidth:][:step.Tokens*s.bowWidth], rate)
		}
		return nil
	}
	table, err := s.gpu.Table()
	if err != nil {
		return err
	}
	for part := range slices.Chunk(steps, len(table)) {
		if err := s.Wait(); err != nil { // the last launch is still reading the table
			return err
		}
		if err := s.gpu.Start(0, copy(table, part), kernel.Address(slab), kernel.Address(cls), kernel.Address(bow),
			uint64(s.clsWidth), uint64(s.bowWidth), uint64(math.Float32bits(rate))); err != nil {
			return err
		}
	}
	return nil
}

// Wait returns when every step has been applied.
func (s *Stepper) Wait() error {
	if s.gpu == nil {
		return nil
	}
	return s.gpu.Stream.Wait()
}

// Close waits, and frees the stepper's GPU resources.
func (s *Stepper) Close() error { return s.gpu.Close() }

// descend is the twin of descent.cu.
func descend(values []float16.Float16, gradient []float32, rate float32) {
	for i, g := range gradient {
		// The conversion keeps the compiler from fusing the multiplication and the subtraction.
		if value := values[i].Float32() - float32(rate*g); !math.IsNaN(float64(value)) {
			values[i] = float16.Fromfloat32(min(max(value, -maxHalf), maxHalf))
		}
	}
}
