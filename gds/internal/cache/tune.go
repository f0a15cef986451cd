package cache

import (
	"errors"
	"runtime"
	"slices"
	"sync"

	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/gds/internal/cache/internal/descent"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/view"
	"github.com/gdsembed/gdsembed/parse"
)

// Tuning changes records in pieces of about this size in bytes. Readers get a turn after each piece.
const (
	hostPieceBytes = 256 << 10
	gpuPieceBytes  = 16 << 20
)

// tuner changes cached fp16 records in place. It outlives a slab, so that Sync also waits for a gradient
// step on a slab that Resize has replaced.
type tuner struct {
	dev   *device.Device
	pool  *device.Pool
	shape index.Shape

	// valuesMu is held shared while a piece of records is read, and exclusively while a piece is changed,
	// so that nobody sees half of a document's change.
	valuesMu sync.RWMutex
	splitter *parse.Splitter // this and stepper are made when they are first needed

	stepMu  sync.Mutex // guards these two
	stepper *descent.Stepper
	running *runningStep
}

// runningStep is a gradient step that nobody has waited for yet. It keeps its records pinned.
type runningStep struct {
	view  View
	ids   []int64
	slots []Slot
}

// ReadValues runs read, which must be brief, while no record changes.
func (v View) ReadValues(read func() error) error {
	t := &v.cache.tuner
	t.valuesMu.RLock()
	defer t.valuesMu.RUnlock()
	if err := t.finishStep(); err != nil {
		return err
	}
	return read()
}

// Sync waits for the work of Descend.
func (c *Cache) Sync() error { return c.tuner.finishStep() }

// finishStep waits for the running step, if there is one.
func (t *tuner) finishStep() error {
	t.stepMu.Lock()
	defer t.stepMu.Unlock()
	step := t.running
	if step == nil {
		return nil
	}
	t.running = nil
	err := t.stepper.Wait()
	if err != nil {
		step.view.invalidate(step.ids)
	}
	step.view.Release(step.slots, false)
	step.view.Close()
	return err
}

// tune calls change on pieces of the slots, each time with valuesMu held exclusively. If change fails, the
// records are in an unknown state, and are dropped.
func (v View) tune(ids []int64, slots []Slot, change func(from, to int) error) (err error) {
	if !v.Enabled() {
		return nil
	}
	t := &v.cache.tuner
	v.slab.directory.markTuned(slots)
	for from, to := 0, 0; from < len(slots) && err == nil; from = to {
		to = t.endOfPiece(slots, from)
		t.valuesMu.Lock()
		if err = t.finishStep(); err == nil {
			err = change(from, to)
		}
		t.valuesMu.Unlock()
		runtime.Gosched()
	}
	if err != nil {
		v.invalidate(ids)
	}
	return err
}

func (t *tuner) endOfPiece(slots []Slot, from int) (to int) {
	left := hostPieceBytes
	if t.dev.IsGPU() {
		left = gpuPieceBytes
	}
	for to = from; to < len(slots) && left > 0; to++ {
		left -= max(t.shape.RecordBytes(int(slots[to].Tokens)), alignment)
	}
	return to
}

// Overwrite puts docs[i] into slots[i] if that slot is pinned, and releases the slots.
func (v View) Overwrite(ids []int64, slots []Slot, docs []index.Document) error {
	defer v.cache.edits.Add(1)
	err := v.tune(ids, slots, func(from, to int) error { return v.cache.tuner.scatter(v.Memory(), slots[from:to], docs[from:to]) })
	v.Release(slots, err == nil)
	return err
}

// scatter uploads documents in one piece, and has the device move them to their slots.
func (t *tuner) scatter(memory device.Buffer, slots []Slot, docs []index.Document) (err error) {
	if t.splitter == nil {
		if t.splitter, err = parse.NewSplitter(t.dev, t.shape.CLS, t.shape.BOW); err != nil {
			return err
		}
	}
	job := parse.Job{Copy: memory}
	var image []byte
	for i, slot := range slots {
		if !slot.Pinned() {
			continue
		}
		job.Records = append(job.Records, parse.Record{Offset: int64(len(image)), CopyTo: slot.Offset, Tokens: slot.Tokens})
		image = append(image, view.Bytes(docs[i].CLS)...)
		image = append(image, view.Bytes(docs[i].BOW)...)
		image = append(image, make([]byte, -len(image)&(alignment-1))...)
	}
	if job.Source, err = t.pool.Alloc(int64(len(image))); err != nil {
		return err
	}
	if err = job.Source.Upload(image); err == nil {
		err = t.splitter.Split(&job)
	}
	return errors.Join(err, job.Source.Free())
}

// Gradient is fp32 on the device. Document i has row i of CLS, and the rows from BOWRow(i) of BOW.
type Gradient struct {
	CLS, BOW device.Buffer
	BOWRow   func(doc int) int64
	Rate     float32
}

// Descend starts a gradient step on the pinned records, and zeroes the slots whose pins it takes over. A
// GPU may still be working when it returns, but readers wait until the step has ended.
func (v View) Descend(ids []int64, slots []Slot, g Gradient) error {
	defer v.cache.edits.Add(1)
	t := &v.cache.tuner
	return v.tune(ids, slots, func(from, to int) (err error) {
		var steps []descent.Step
		for i := from; i < to; i++ {
			if slot := slots[i]; slot.Pinned() {
				steps = append(steps, descent.Step{Record: slot.Offset, CLSRow: int64(i), BOWRow: g.BOWRow(i), Tokens: int64(slot.Tokens)})
			}
		}
		t.stepMu.Lock()
		defer t.stepMu.Unlock()
		if t.stepper == nil {
			if t.stepper, err = descent.New(t.dev, t.shape.CLS, t.shape.BOW); err != nil {
				return err
			}
		}
		if err := t.stepper.Start(v.Memory(), g.CLS, g.BOW, steps, g.Rate); err != nil {
			return err
		}
		t.running = &runningStep{v.retain(), slices.Clone(ids[from:to]), slices.Clone(slots[from:to])}
		clear(slots[from:to])
		return nil
	})
}

func (t *tuner) close() error {
	err := t.finishStep()
	if t.stepper != nil {
		err = errors.Join(err, t.stepper.Close())
	}
	if t.splitter != nil {
		err = errors.Join(err, t.splitter.Close())
	}
	return err
}
