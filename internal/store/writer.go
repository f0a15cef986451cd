package store

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/gdsembed/gdsembed/internal/docname"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

// WriteOptions configures a new store.
type WriteOptions struct {
	// Named identifies documents by Name. The store numbers new names consecutively from 0, and
	// ignores Document.ID.
	Named bool
	// Order arranges the records. OrderCluster needs room for them twice while it commits.
	Order Order
	// Encoding is how token vectors are kept: fp16 by default.
	Encoding Encoding
	// Model, if set, names the model that made the vectors, for readers and writers to check.
	Model string
}

// Writer is one transaction. It holds the store's lock until Commit or Abort, and is for one
// goroutine at a time. After ErrInvalid or ErrNotFound from Put or Delete it can go on; after a
// failed write, every call returns that failure.
type Writer struct {
	tx         *transaction
	order      Order
	segment    *builder
	encoder    *encoder
	deleted    spill[int64]
	members    spill[member]
	failure    error
	closed     bool
	positioned bool // whether SetPosition was called
	growing    bool // whether a put has been admitted
}

// member is a cluster number that the caller gave.
type member struct{ id, cluster int64 }

var errWriterClosed = fmt.Errorf("the writer is %w: it has committed or aborted", ErrClosed)

// create starts a new store in dir.
func create(fs vfs.FS, dir string, shape Shape, opts WriteOptions) (*Writer, error) {
	if err := opts.Order.validate(); err != nil {
		return nil, err
	}
	tx, err := createTransaction(fs, dir, shape, newStoreOptions{Named: opts.Named, Encoding: opts.Encoding, Model: opts.Model})
	if err != nil {
		return nil, err
	}
	return newWriter(tx, opts.Order)
}

// BeginOptions configures a transaction.
type BeginOptions struct {
	// Wait limits the wait for other writers, after which the error is ErrLocked. With 0 the wait ends
	// only with the context, and with a negative one there is none.
	Wait time.Duration
	// Model, if set, is the model that made the new vectors. See [Store.CheckModel].
	Model string
}

// BeginAfter starts a transaction on the latest commit, and reuses the open files of a snapshot.
func BeginAfter(ctx context.Context, s *Store, opts BeginOptions) (*Writer, error) {
	return begin(ctx, vfs.FS{}, s.path, opts, s.Stack)
}

// begin starts a transaction on the store in dir. It shares what open files it can with earlier,
// which may be nil.
func begin(ctx context.Context, fs vfs.FS, dir string, opts BeginOptions, earlier *Stack) (*Writer, error) {
	tx, err := beginTransaction(ctx, fs, dir, opts.Wait, earlier)
	if err != nil {
		return nil, err
	}
	if err := tx.manifest.checkModel(tx.target, opts.Model); err != nil {
		_ = tx.end() // the first error is the one to report
		return nil, err
	}
	return newWriter(tx, OrderGiven)
}

func newWriter(tx *transaction, order Order) (*Writer, error) {
	segment, err := tx.newSegment(tx.manifest.Generation, nil)
	if err != nil {
		err = tx.explain(err)
		_ = tx.end() // the first error is the one to report
		return nil, err
	}
	w := &Writer{tx: tx, order: order, segment: segment, encoder: newEncoder(segment, tx.manifest)}
	w.deleted.scratch, w.members.scratch = tx.dir.Scratch, tx.dir.Scratch
	return w, nil
}

// Shape returns the shape of the store.
func (w *Writer) Shape() Shape { return w.tx.manifest.Shape }

// Named reports whether the store has string ids.
func (w *Writer) Named() bool { return w.tx.manifest.Named }

// Put inserts or replaces a document, and keeps no reference to it. A replaced name keeps its id.
// Commit refuses a transaction that gives a document twice.
func (w *Writer) Put(doc Document) error {
	_, err := w.put(doc)
	return err
}

// PutInCluster is Put that stores the documents of one cluster, such as an IVF list, side by side.
// Clusters are stored in ascending order, and documents that were put without one come last.
func (w *Writer) PutInCluster(doc Document, cluster int64) error {
	id, err := w.put(doc)
	if err != nil {
		return err
	}
	w.failure = w.members.add(member{id, cluster})
	return w.failure
}

func (w *Writer) put(doc Document) (_ int64, err error) {
	if w.failure != nil {
		return 0, w.failure
	}
	if err := w.Shape().Check(doc); err != nil {
		return 0, err
	}
	if !w.growing {
		if err := w.tx.dir.StartGrowing(); err != nil {
			return 0, err
		}
		w.growing = true
	}
	if doc.ID, err = w.tx.admit(doc); err != nil {
		return 0, err
	}
	w.failure = w.encoder.put(doc)
	return doc.ID, w.failure
}

// Delete removes a document, or returns ErrNotFound if the store did not hold it when the
// transaction began. Deleting it twice is the same as once; also putting it fails the Commit.
func (w *Writer) Delete(id int64) error {
	if w.failure != nil {
		return w.failure
	}
	if !w.tx.stored(id).exists {
		return fmt.Errorf("%w: %d", ErrNotFound, id)
	}
	w.failure = w.deleted.add(id)
	return w.failure
}

// DeleteName is Delete by string id. In a store of numeric ids, a name is the id in decimal.
func (w *Writer) DeleteName(name string) error {
	if w.failure != nil {
		return w.failure
	}
	id, err := w.tx.idOf(name)
	if err != nil {
		return err
	}
	if id < 0 {
		return fmt.Errorf("%w: %.100q", ErrNotFound, name)
	}
	return w.Delete(id)
}

// Warnings lists the faults that did not stop the commit: damage that it met, merges that
// failed or lacked space, and an encoding that suits the vectors badly. Each wraps its cause, such as
// ErrCorrupt, ENOSPC or ErrPoorRecall.
func (w *Writer) Warnings() []error { return w.tx.warnings }

// Commit applies the transaction atomically, and returns when it is durable. It ends the
// transaction whether or not it succeeds. After an error the store is as it was, unless the error
// says that the commit is visible.
func (w *Writer) Commit(ctx context.Context) error {
	err := cmp.Or(w.failure, ctx.Err())
	if err == nil {
		err = w.tx.explain(guard(func() error { return w.commit(ctx) }))
	}
	_ = w.Abort() // a file that cannot be removed does not undo a commit
	return err
}

func (w *Writer) commit(ctx context.Context) error {
	if err := w.encoder.finish(ctx); err != nil {
		return err
	}
	if warning := w.encoder.warning(); warning != nil {
		w.tx.warn(warning)
	}
	if w.growing {
		if err := estimateRecall(ctx, w.tx); err != nil {
			return err
		}
	}
	if err := w.addTombstones(ctx); err != nil {
		return err
	}
	written, err := w.tx.finishSegment(ctx, w.segment)
	if err != nil {
		return err
	}
	w.segment.close()
	was, now := &w.tx.base.manifest, &w.tx.manifest
	if len(written) == 0 {
		if !w.tx.creating && was.Model == now.Model && was.Position == now.Position {
			return nil
		}
		return w.tx.publish(ctx)
	}
	if err := was.checkNotReplica(w.tx.target); err != nil && !w.positioned {
		return err
	}
	if err := mergeSmallSegments(ctx, w.tx); err != nil {
		return err
	}
	now.Segments = append(now.Segments, written...)
	if w.order == OrderCluster || w.members.length > 0 {
		if err := w.arrange(ctx); err != nil {
			return err
		}
	}
	return w.tx.publish(ctx)
}

func (w *Writer) addTombstones(ctx context.Context) error {
	if err := w.deleted.sort(ctx, cmp.Compare); err != nil {
		return err
	}
	last := int64(-1)
	return w.deleted.each(ctx, func(id int64) error {
		if id == last {
			return nil
		}
		last = id
		w.tx.discount(id)
		return w.segment.add(id, "", tombstone, 0)
	})
}

// arrange replaces the segment that was just written with a copy in cluster order.
func (w *Writer) arrange(ctx context.Context) error {
	if err := w.members.sort(ctx, func(a, b member) int { return cmp.Compare(a.id, b.id) }); err != nil {
		return err
	}
	members, err := w.members.slice()
	if err != nil {
		return err
	}
	return arrangeNewest(ctx, w.tx, w.order, func(id int64) (int64, bool) {
		i, ok := slices.BinarySearchFunc(members, id, func(m member, id int64) int { return cmp.Compare(m.id, id) })
		if !ok {
			return 0, false
		}
		return members[i].cluster, true
	})
}

// Abort drops the transaction and releases the lock. After Commit or Abort it does nothing, so it
// can be deferred.
func (w *Writer) Abort() error {
	if w.closed {
		return nil
	}
	w.closed, w.failure = true, errWriterClosed
	w.segment.close()
	w.deleted.close()
	w.members.close()
	return w.tx.end()
}

// SetPosition makes the commit record a position, even if it changes no document. The zero
// Position clears the store's.
func (w *Writer) SetPosition(p Position) error {
	if w.failure != nil {
		return w.failure
	}
	if err := docname.Check(p.Log); err != nil && p != (Position{}) {
		return fmt.Errorf("the log's name: %w", err)
	}
	w.tx.manifest.Position, w.positioned = p, true
	return nil
}

// Position returns the store's position as the transaction found it, or as it has set it.
func (w *Writer) Position() Position { return w.tx.manifest.Position }

// SetModel names the model that made the vectors of a store which does not say yet. A name that has
// been recorded cannot be changed.
func (w *Writer) SetModel(name string) error {
	if w.failure != nil {
		return w.failure
	}
	m := &w.tx.manifest
	if m.Model != "" {
		return m.checkModel(w.tx.target, name)
	}
	if err := checkModelName(name); err != nil {
		return err
	}
	m.Model = name
	return nil
}
