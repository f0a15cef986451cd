package rewrite

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/dustin/go-humanize"
	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/store/commit"
	"github.com/gdsembed/gdsembed/internal/store/component"
	"github.com/gdsembed/gdsembed/internal/store/damage"
	"github.com/gdsembed/gdsembed/internal/store/segment"
	"github.com/gdsembed/gdsembed/internal/store/stack"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

const (
	// smallSegmentBytes bounds the work that a commit may find itself doing.
	smallSegmentBytes = 128 << 20
	// LeastToMerge is the fewest segments that a commit merges.
	LeastToMerge = 4
)

// MergeSmallSegments keeps the number of segments down. A merge only tidies, so its failure is a
// warning and the commit goes on. A smaller merge is tried instead, or segments would pile up for as
// long as the cause lasts.
//
// The transaction's own segment is left out. Merging it would raise Newest for documents that have
// not changed, and caches would drop them.
func MergeSmallSegments(ctx context.Context, t *commit.Transaction) error {
	t.Dir.SetFloor(vfs.NoFloor) // a merge frees what it takes before any other writer has a turn
	room := t.Dir.Space().Free / 2
	if _, wanted := chooseMerge(t, math.MaxInt64); wanted > room {
		t.Warn(fmt.Errorf("merging small segments needs %s, over half of the free space: %w", humanize.IBytes(uint64(wanted)), base.ErrDiskFull))
	}
	for {
		from, size := chooseMerge(t, room)
		if size == 0 {
			return nil
		}
		err := rewriteFrom(ctx, t, rewrite{source: t.Base, from: from})
		if err == nil || ctx.Err() != nil {
			return err
		}
		t.Warn(fmt.Errorf("merging small segments: %w", err))
		if i := damagedSegment(t.Base, err); i >= from {
			t.Manifest.Segments[i].Damaged = true
		} else {
			room = size / 2
		}
	}
}

// chooseMerge returns the first of the newest segments to merge and their size, which is within
// room, or 0 for no merge. It takes them once the oldest is no larger than the rest together.
// Sizes then at least double with age, so the number of small segments and the number of times that
// a record is copied are both logarithmic.
func chooseMerge(t *commit.Transaction, room int64) (from int, size int64) {
	segments := t.Manifest.Segments
	from = len(segments)
	var newer int64
	for i, meta := range slices.Backward(segments) {
		own := t.Base.Segments[i].DiskBytes() + segment.BlockBytes
		mustStay := meta.Adopted() || meta.Damaged || meta.Number < t.Compacting
		if mustStay || own > smallSegmentBytes || newer+own > room {
			break
		}
		if own <= newer {
			from, size = i, newer+own
		}
		newer += own
	}
	if len(segments)-from < LeastToMerge {
		return len(segments), 0
	}
	return from, size
}

// damagedSegment returns the position of the segment whose file an error calls damaged, or -1.
func damagedSegment(s *stack.Stack, err error) int {
	fault, ok := errors.AsType[*damage.Error](err)
	if !ok {
		return -1
	}
	return slices.IndexFunc(s.Segments, func(g *segment.Segment) bool {
		return slices.ContainsFunc(g.Files, func(f *segment.File) bool { return f.Path == fault.File })
	})
}

// ArrangeNewest replaces the segment that a transaction has just listed by a copy in another order.
func ArrangeNewest(ctx context.Context, t *commit.Transaction, order Order, cluster func(id int64) (int64, bool)) error {
	source, err := component.Open(&t.Dir.Folder, t.Manifest, t.Base)
	if err != nil {
		return err
	}
	defer source.Close()
	t.Dir.SetFloor(vfs.CompactionFloor)
	return rewriteFrom(ctx, t, rewrite{CompactOptions: CompactOptions{Order: order, Cluster: cluster}, source: source, from: len(source.Segments) - 1})
}
