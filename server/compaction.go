package server

import (
	"context"
	"errors"
	"time"

	"github.com/gdsembed/gdsembed/index"
)

// The store is compacted when its dead entries (replaced documents, deleted ones and their deletions)
// reach a share of the live documents, or when it has too many segments for a lookup to stay fast. On a
// full disk, any dead entry is enough.
const (
	deadShare        = 0.25
	leastDeadEntries = 256
	mostSegments     = 64
	// failurePause follows a failed compaction, whose cause is likely to last.
	failurePause = 10 * time.Minute
	// noRoomPause follows a compaction that had no room. Further deletes may soon make room for it.
	noRoomPause = 10 * time.Second
)

// compactionPolicy is what compactIfDue remembers about a store between its looks. One goroutine uses it.
type compactionPolicy struct {
	looked    index.Info // the commit that was last looked at
	wasFull   bool
	notBefore time.Time
	// lasting counts the dead entries in an adopted file, which no compaction can remove.
	lasting int64
}

func (s *Server) compactIfDue(ctx context.Context, store *servedStore, p *compactionPolicy) {
	if s.options.ReadOnly || s.options.ManualCompaction {
		return
	}
	info, full := store.info().Store, store.disk().Full
	if info == p.looked && full == p.wasFull || time.Now().Before(p.notBefore) {
		return
	}
	if info.UUID != p.looked.UUID {
		p.lasting = 0
	}
	dead, adopted, err := deadEntries(store.dir)
	if err != nil { // the refresh reports it
		return
	}
	p.looked, p.wasFull = info, full
	due := max(int64(deadShare*float64(info.Documents)), leastDeadEntries)
	if full {
		due = 1
	}
	if dead-p.lasting < due && info.Segments <= mostSegments {
		return
	}
	switch err := s.compact(ctx, store, index.OrderGiven); {
	case err == nil && adopted:
		p.lasting, _, _ = deadEntries(store.dir) // an error gives 0, which costs only one more compaction
	case errors.Is(err, index.ErrLocked):
		p.looked.Generation = 0
	case errors.Is(err, index.ErrDiskFull):
		p.looked.Generation, p.notBefore = 0, time.Now().Add(noRoomPause)
	case err != nil && ctx.Err() == nil:
		p.looked.Generation, p.notBefore = 0, time.Now().Add(failurePause)
	}
}

func deadEntries(dir string) (dead int64, adopted bool, err error) {
	store, err := index.Open(dir)
	if err != nil {
		return 0, false, err
	}
	for _, segment := range store.Segments() {
		dead, adopted = dead+segment.Entries, adopted || segment.Adopted
	}
	return dead - store.Info().Documents, adopted, store.Close()
}

func (s *Server) compact(ctx context.Context, store *servedStore, order index.Order) error {
	e := store.use()
	e.done() // a store that is replaced need not stay open for this
	start := time.Now()
	err := s.inUpkeepTurn(ctx, func() error {
		store.options.Logger.Info("compacting", "segments", e.Info().Store.Segments)
		return e.Compact(ctx, index.CompactOptions{Order: order, BytesPerSecond: s.options.CompactionRate})
	})
	if err != nil {
		s.metrics.compactions.WithLabelValues("failed").Inc()
		store.options.Logger.Warn("the compaction failed", "cause", err)
		return err
	}
	s.metrics.compactions.WithLabelValues("done").Inc()
	store.options.Logger.Info("compacted", "seconds", time.Since(start).Seconds())
	return nil
}
