package index

import (
	"context"
	"errors"

	"github.com/gdsembed/gdsembed/internal/vfs"
)

// CompactOptions configures Compact. The zero value keeps the order of the records.
type CompactOptions struct {
	// Order arranges the records, within each cluster if Cluster is set.
	Order Order
	// Cluster, if set, gives each document a cluster number, such as its IVF list. Clusters are
	// stored in ascending order, and documents without one come last.
	Cluster func(id int64) (cluster int64, ok bool)
	// BytesPerSecond caps the rate at which records are processed. 0 sets no cap.
	BytesPerSecond int64
	// Progress, if set, is called with the bytes of records read so far and in all.
	Progress func(done, total int64)
}

// Compact rewrites the store as one segment without replaced and deleted records. It is a writer,
// so it holds the lock, and it needs room for a copy of the live documents. Readers carry on, and
// the old files' space is freed when the last snapshot that uses them closes.
//
// An adopted file is never changed or removed. It stays in use as a segment of its own, unless the
// options ask for a new order: then its documents are copied into the store.
func Compact(ctx context.Context, dir string, opts CompactOptions) error {
	return compact(ctx, vfs.FS{}, dir, opts)
}

func compact(ctx context.Context, fs vfs.FS, dir string, opts CompactOptions) error {
	if err := opts.Order.validate(); err != nil {
		return err
	}
	if opts.BytesPerSecond < 0 {
		return invalid("a rate of %d bytes a second is negative; 0 sets no cap", opts.BytesPerSecond)
	}
	tx, err := beginTransaction(fs, dir)
	if err != nil {
		return err
	}
	defer func() { _ = tx.end() }() // a file that cannot be removed does not undo a commit
	r := rewrite{CompactOptions: opts, tx: tx, source: tx.base, gentle: true}
	segments := tx.manifest.Segments
	if opts.Order == OrderGiven && opts.Cluster == nil {
		if len(segments) > 0 && segments[0].Adopted != "" {
			r.from = 1
		}
		if len(segments)-r.from == 1 { // a lone segment holds nothing dead
			return ctx.Err()
		}
	}
	if len(segments) == r.from {
		return ctx.Err()
	}
	if err := guard(func() error { return r.run(ctx) }); err != nil {
		return err
	}
	return tx.publish(ctx)
}

const (
	// smallSegmentBytes bounds the work that a commit may find itself doing.
	smallSegmentBytes = 128 << 20
	leastToMerge      = 4
)

// mergeSmallSegments merges the newest segments once one of them is no larger than all those after
// it. Sizes then at least double with age, so the number of small segments and the number of times
// a record is copied are both logarithmic.
//
// The transaction's own segment is left out. Merging it would raise Newest for documents that have
// not changed, and caches would drop them.
func (t *transaction) mergeSmallSegments(ctx context.Context) error {
	segments := t.manifest.Segments
	from := len(segments)
	var newer int64
	for i := len(segments) - 1; i >= 0; i-- {
		size := segments[i].DataBytes + segments[i].Entries*entryBytes + blockBytes
		if size > smallSegmentBytes || segments[i].Adopted != "" {
			break
		}
		if size <= newer {
			from = i
		}
		newer += size
	}
	if len(segments)-from < leastToMerge {
		return nil
	}
	r := rewrite{tx: t, source: t.base, from: from}
	if err := r.run(ctx); !errors.Is(err, ErrCorrupt) {
		return err
	}
	return nil // damage must not block the commit that replaces or deletes the damaged document
}
