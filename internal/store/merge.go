package store

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"syscall"

	"github.com/dustin/go-humanize"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

const (
	// smallSegmentBytes bounds the work that a commit may find itself doing.
	smallSegmentBytes = 128 << 20
	leastToMerge      = 4
)

// mergeSmallSegments keeps the number of segments down. A merge only tidies, so its failure is a
// warning and the commit goes on. A smaller merge is tried instead, or segments would pile up for as
// long as the cause lasts.
//
// The transaction's own segment is left out. Merging it would raise Newest for documents that have
// not changed, and caches would drop them.
func (t *transaction) mergeSmallSegments(ctx context.Context) error {
	t.dir.SetFloor(vfs.NoFloor) // a merge frees what it takes before any other writer has a turn
	room := t.dir.Space().Free / 2
	if _, wanted := t.chooseMerge(math.MaxInt64); wanted > room {
		t.warn(fmt.Errorf("merging small segments needs %s, over half of the free space: %w", humanize.IBytes(uint64(wanted)), syscall.ENOSPC))
	}
	for {
		from, size := t.chooseMerge(room)
		if size == 0 {
			return nil
		}
		err := t.rewriteFrom(ctx, rewrite{source: t.base, from: from})
		if err == nil || ctx.Err() != nil {
			return err
		}
		t.warn(fmt.Errorf("merging small segments: %w", err))
		if i := t.base.damagedSegment(err); i >= from {
			t.manifest.Segments[i].Damaged = true
		} else {
			room = size / 2
		}
	}
}

// chooseMerge returns the first of the newest segments to merge and their size, which is within
// room, or 0 for no merge. It takes them once one is no larger than all those after it. Sizes then
// at least double with age, so the number of small segments and the number of times that a record
// is copied are both logarithmic.
func (t *transaction) chooseMerge(room int64) (from int, size int64) {
	segments := t.manifest.Segments
	from = len(segments)
	var newer int64
	for i, meta := range slices.Backward(segments) {
		own := meta.DataBytes + meta.Entries*entryBytes + blockBytes
		mustStay := meta.Adopted != "" || meta.Damaged || meta.Number < t.compacting
		if mustStay || own > smallSegmentBytes || newer+own > room {
			break
		}
		if own <= newer {
			from, size = i, newer+own
		}
		newer += own
	}
	if len(segments)-from < leastToMerge {
		return len(segments), 0
	}
	return from, size
}

// rewriteFrom replaces the manifest's segments from r.from on by one with their live records. If it
// fails, it leaves the list as it was and no files behind.
func (t *transaction) rewriteFrom(ctx context.Context, r rewrite) (err error) {
	segments := t.manifest.Segments
	r.to = len(segments)
	r.output, err = t.newSegment(segments[len(segments)-1].Newest, "")
	if err != nil {
		return err
	}
	written, err := r.run(ctx)
	if err != nil {
		return err
	}
	t.manifest.Segments = slices.Concat(segments[:r.from], written)
	return nil
}

// damagedSegment returns the position of the segment whose file an error calls damaged, or -1.
func (s *Store) damagedSegment(err error) int {
	damage, ok := errors.AsType[*damageError](err)
	if !ok {
		return -1
	}
	return slices.IndexFunc(s.segments, func(g *segment) bool {
		return damage.file == g.data.path || damage.file == g.table.path || damage.file == g.names.path
	})
}

// warn notes a fault that does not stop the commit. It keeps the first few, as one cause may give many.
func (t *transaction) warn(err error) {
	const most = 10
	if len(t.warnings) < most {
		t.warnings = append(t.warnings, err)
	}
}
