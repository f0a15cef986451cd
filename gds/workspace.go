package gds

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/cache"
	"github.com/gdsembed/gdsembed/internal/scheduler"
	"github.com/gdsembed/gdsembed/internal/score"
	"github.com/gdsembed/gdsembed/parse"
)

const (
	// Documents that are on the device already are worked on in pieces of these sizes: small ones
	// that spread over the host's workers, or large ones that fill a GPU.
	hostPiece = 64
	gpuPiece  = 1 << 14
)

// workspace is what one task needs to put records through the device. Closing the device frees it.
type workspace struct {
	splitter *parse.Splitter
	scorer   *score.Scorer

	job    parse.Job
	pairs  []score.Pair
	wanted []cache.Wanted
	slots  []cache.Slot
}

func newWorkspace(dev *device.Device, shape index.Shape) (w *workspace, err error) {
	w = &workspace{}
	if w.splitter, err = parse.NewSplitter(dev, shape.CLS, shape.BOW); err != nil {
		return nil, err
	}
	w.scorer, err = score.New(dev, shape.CLS, shape.BOW)
	return w, err
}

// takeRead verifies records in the arena, and in the same pass copies them to the cache and to
// the call's matrices. Then it scores them where they lie.
func (w *workspace) takeRead(c *call, records []scheduler.Record) error {
	arena := c.e.transport.Arena
	w.describe(c, arena, records)
	w.job.Verify = !c.e.options.SkipChecksums
	if c.slab != nil {
		w.admit(c, records)
	}
	var err error
	if w.job.Verify || c.matrices != nil || c.slab != nil {
		err = w.splitter.Split(&w.job)
	}
	if c.slab != nil {
		c.slab.books.Release(w.slots, err == nil)
	}
	if damage, ok := errors.AsType[*parse.ChecksumError](err); ok {
		return c.readError(records[damage.Record].Doc, fmt.Errorf("%w: checksum %08x, expected %08x", ErrCorrupt, damage.Got, damage.Want))
	}
	if err != nil {
		return err
	}
	return w.score(c, arena, records)
}

// takeCached splits or scores records in the cache. They were verified on their way in, and may
// have been tuned since.
func (w *workspace) takeCached(c *call, records []scheduler.Record) error {
	if c.matrices == nil {
		return w.score(c, c.slab.memory, records)
	}
	w.describe(c, c.slab.memory, records)
	return w.splitter.Split(&w.job)
}

func (w *workspace) describe(c *call, source device.Buffer, records []scheduler.Record) {
	w.job = parse.Job{Source: source, Records: resize(w.job.Records, len(records))}
	for i, r := range records {
		at := c.locations[r.Doc]
		w.job.Records[i] = parse.Record{Offset: r.At, CLSRow: int64(r.Doc), CopyTo: -1, Tokens: at.Tokens, Checksum: at.Checksum}
	}
	if m := c.matrices; m != nil {
		w.job.CLS, w.job.BOW, w.job.PadTo = m.CLS, m.BOW, m.PadTo
		for i, r := range records {
			w.job.Records[i].BOWRow = c.rows[r.Doc]
		}
	}
}

func (w *workspace) admit(c *call, records []scheduler.Record) {
	w.wanted, w.slots = resize(w.wanted, len(records)), resize(w.slots, len(records))
	for i, r := range records {
		w.wanted[i] = c.wanted(r.Doc)
	}
	c.slab.books.Reserve(c.snap.info.Generation, w.wanted, w.slots, c.admission)
	w.job.Copy = c.slab.memory
	for i, slot := range w.slots {
		if slot.Held() {
			w.job.Records[i].CopyTo = slot.Offset
		}
	}
}

func (w *workspace) score(c *call, source device.Buffer, records []scheduler.Record) error {
	if c.queries == nil {
		return nil
	}
	k, clsBytes := &c.ranking, int64(c.e.shape.RecordBytes(0))
	w.pairs = w.pairs[:0]
	for _, r := range records {
		for _, ask := range k.asksOf(r.Doc) {
			w.pairs = append(w.pairs, score.Pair{})
			p := &w.pairs[len(w.pairs)-1] // filled in place, which is several times faster than a copy
			p.CLS, p.BOW, p.Tokens, p.Query = r.At, r.At+clsBytes, c.locations[r.Doc].Tokens, k.candidates[ask].query
		}
	}
	if err := w.scorePairs(c, source, source); err != nil {
		return err
	}
	pairs := w.pairs
	for _, r := range records {
		for _, ask := range k.asksOf(r.Doc) {
			k.setScore(ask, &pairs[0])
			pairs = pairs[1:]
		}
	}
	return nil
}

func (w *workspace) scorePairs(c *call, cls, bow device.Buffer) error {
	queries, err := c.queries()
	if err != nil {
		return err
	}
	return w.scorer.Score(queries, cls, bow, w.pairs)
}

// spread runs task on n documents, in pieces. A GPU is driven from the calling goroutine, which
// saves two wake-ups; the host's pieces go to the workers.
func (e *Engine) spread(ctx context.Context, n int, task func(w *workspace, from, to int) error) error {
	var (
		pieces sync.WaitGroup
		mu     sync.Mutex
		first  error
	)
	size, run := hostPiece, e.workers.Go
	if e.dev.IsGPU() {
		size, run = gpuPiece, e.workers.Do
	}
	for from := 0; from < n; from += size {
		pieces.Add(1)
		run(func(w *workspace) {
			defer pieces.Done()
			err := cmp.Or(context.Cause(ctx), context.Cause(e.life))
			if err == nil {
				err = task(w, from, min(from+size, n))
			}
			mu.Lock()
			defer mu.Unlock()
			first = cmp.Or(first, err)
		})
	}
	pieces.Wait()
	return first
}
