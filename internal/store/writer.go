package store

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/docname"
	"github.com/gdsembed/gdsembed/internal/metadata"
	"github.com/gdsembed/gdsembed/internal/store/commit"
	"github.com/gdsembed/gdsembed/internal/store/component"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
	"github.com/gdsembed/gdsembed/internal/store/rewrite"
	"github.com/gdsembed/gdsembed/internal/store/segment"
	"github.com/gdsembed/gdsembed/internal/store/spill"
	"github.com/gdsembed/gdsembed/internal/store/stack"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

// WriteOptions configures a new store.
type WriteOptions struct {
	// Named identifies documents by Name. The store numbers new names consecutively from 0, and
	// ignores Document.ID.
	Named bool
	// Order arranges the records. OrderCluster needs room for them twice while it commits.
	Order rewrite.Order
	// Encoding is how token vectors are kept: fp16 by default.
	Encoding manifest.Encoding
	// Model, if set, names the model that made the vectors, for readers and writers to check.
	Model string
}

// Writer is one transaction. It holds the store's lock until Commit or Abort, and is for one
// goroutine at a time. After ErrInvalid or ErrNotFound from Put or Delete it can go on; after a
// failed write, every call returns that failure.
type Writer struct {
	tx         *commit.Transaction
	order      rewrite.Order
	segment    *segment.Builder
	encoder    *segment.Encoder
	metadata   *metadataChanges
	deleted    spill.List[int64]
	members    spill.List[member]
	failure    error
	closed     bool
	positioned bool // whether SetPosition was called
	growing    bool // whether a put or an update has been admitted
}

// member is a cluster number that the caller gave.
type member struct{ id, cluster int64 }

var errWriterClosed = fmt.Errorf("the writer is %w: it has committed or aborted", base.ErrClosed)

// Create starts a new store in dir.
func Create(fs vfs.FS, dir string, shape base.Shape, opts WriteOptions) (*Writer, error) {
	if err := cmp.Or(opts.Order.Validate(), shape.Validate()); err != nil {
		return nil, err
	}
	tx, err := commit.Create(fs, dir, shape, commit.CreateOptions{Named: opts.Named, Encoding: opts.Encoding, Model: opts.Model})
	if err != nil {
		return nil, err
	}
	return newWriter(tx, opts.Order)
}

// BeginOptions configures a transaction.
type BeginOptions struct {
	// Wait limits the wait for other writers, after which the error is ErrLocked. With 0 the wait ends
	// only with the context, and with a negative value there is no wait.
	Wait time.Duration
	// Model, if set, is the model that made the new vectors. See [Store.CheckModel].
	Model string
}

// BeginAfter starts a transaction on the latest commit, and reuses the open files of a snapshot.
func BeginAfter(ctx context.Context, s *Store, opts BeginOptions) (*Writer, error) {
	return Begin(ctx, vfs.FS{}, s.Path, opts, s.Stack)
}

// Begin starts a transaction on the store in dir. It shares what open files it can with earlier,
// which may be nil.
func Begin(ctx context.Context, fs vfs.FS, dir string, opts BeginOptions, earlier *stack.Stack) (*Writer, error) {
	tx, err := commit.Begin(ctx, fs, dir, opts.Wait, earlier)
	if err != nil {
		return nil, err
	}
	if err := tx.Manifest.CheckModel(tx.Target, opts.Model); err != nil {
		_ = tx.End() // the first error is the one to report
		return nil, err
	}
	return newWriter(tx, rewrite.OrderGiven)
}

func newWriter(tx *commit.Transaction, order rewrite.Order) (*Writer, error) {
	seg, err := tx.NewSegment(tx.Manifest.Generation, nil)
	if err != nil {
		err = tx.Explain(err)
		_ = tx.End() // the first error is the one to report
		return nil, err
	}
	w := &Writer{tx: tx, order: order, segment: seg, encoder: segment.NewEncoder(seg, tx.Manifest), metadata: newMetadataChanges(tx, seg)}
	w.deleted.Scratch, w.members.Scratch = tx.Dir.Scratch, tx.Dir.Scratch
	return w, nil
}

// Shape returns the shape of the store.
func (w *Writer) Shape() base.Shape { return w.tx.Manifest.Shape }

// Named reports whether the store has string ids.
func (w *Writer) Named() bool { return w.tx.Manifest.Named }

// Put inserts or replaces a document, and keeps no reference to it. A replaced name keeps its id,
// and a document that is given no metadata keeps its metadata.
// Commit refuses a transaction that gives a document twice.
func (w *Writer) Put(doc base.Document) error {
	_, err := w.put(doc)
	return err
}

// PutInCluster is Put that stores the documents of one cluster, such as an IVF list, side by side.
// Clusters are stored in ascending order, and documents that were put without one come last.
func (w *Writer) PutInCluster(doc base.Document, cluster int64) error {
	id, err := w.put(doc)
	if err != nil {
		return err
	}
	w.failure = w.members.Add(member{id, cluster})
	return w.failure
}

func (w *Writer) put(doc base.Document) (_ int64, err error) {
	if w.failure != nil {
		return 0, w.failure
	}
	if w.Shape() == (base.Shape{}) {
		return w.putFirst(doc)
	}
	if err := w.Shape().Check(doc); err != nil {
		return 0, err
	}
	if err := w.startGrowing(); err != nil {
		return 0, err
	}
	was, err := w.tx.Identify(doc)
	if err != nil {
		return 0, err
	}
	object, err := w.metadata.objectFor(doc, was)
	if err != nil {
		return 0, err
	}
	if err := w.claim(was, false); err != nil {
		return 0, err
	}
	w.tx.Admit(doc, was)
	doc.ID, doc.Metadata = was.ID, ""
	if w.failure = w.encoder.Put(doc); w.failure == nil && string(object) != string(metadata.Empty) {
		w.failure = w.metadata.put.Add(doc.ID, object)
	}
	return doc.ID, w.failure
}

func (w *Writer) startGrowing() (err error) {
	if !w.growing {
		err = w.tx.Dir.StartGrowing()
		w.growing = err == nil
	}
	return err
}

// Delete removes a document, or returns ErrNotFound if the store did not hold it when the
// transaction began. Deleting it twice is the same as once; also putting it fails the Commit.
func (w *Writer) Delete(id int64) error {
	if w.failure != nil {
		return w.failure
	}
	doc := w.tx.Stored(id)
	if !doc.Exists {
		return fmt.Errorf("%w: %d", base.ErrNotFound, id)
	}
	if err := w.claim(doc, false); err != nil {
		return err
	}
	w.failure = w.deleted.Add(id)
	return w.failure
}

// DeleteName is Delete by string id. In a store of numeric ids, a name is the id in decimal.
func (w *Writer) DeleteName(name string) error {
	id, err := w.idOf(name)
	if err != nil {
		return err
	}
	return w.Delete(id)
}

func (w *Writer) idOf(name string) (int64, error) {
	if w.failure != nil {
		return 0, w.failure
	}
	id, err := w.tx.IDOf(name)
	if err == nil && id < 0 {
		err = fmt.Errorf("%w: %.100q", base.ErrNotFound, name)
	}
	return id, err
}

// Warnings lists the faults that did not stop the commit: damage that it met, merges that
// failed or lacked space, and an encoding that suits the vectors badly. Each wraps its cause, such as
// ErrCorrupt, ENOSPC or ErrPoorRecall.
func (w *Writer) Warnings() []error { return w.tx.Warnings }

// Commit applies the transaction atomically, and returns when it is durable. It ends the
// transaction whether or not it succeeds. After an error the store is as it was, unless the error
// says that the commit is visible.
func (w *Writer) Commit(ctx context.Context) error {
	err := cmp.Or(w.failure, ctx.Err())
	if err == nil {
		err = w.tx.Explain(vfs.Guard(func() error { return w.commit(ctx) }))
	}
	_ = w.Abort() // a file that cannot be removed does not undo a commit
	return err
}

func (w *Writer) commit(ctx context.Context) error {
	if err := w.encoder.Finish(ctx); err != nil {
		return err
	}
	if warning := w.encoder.Warning(); warning != nil {
		w.tx.Warn(warning)
	}
	if w.growing {
		if err := rewrite.EstimateRecall(ctx, w.tx); err != nil {
			return err
		}
	}
	if err := w.addTombstones(ctx); err != nil {
		return err
	}
	written, err := w.tx.FinishSegment(ctx, component.Job{Builder: w.segment, Metadata: w.metadata.put, Updates: w.metadata.updates})
	if err != nil {
		return err
	}
	w.segment.Close()
	was, now := &w.tx.Base.Manifest, &w.tx.Manifest
	if len(written) == 0 {
		if !w.tx.Creating && was.Model == now.Model && was.Position == now.Position {
			return nil
		}
		return w.tx.Publish(ctx)
	}
	if err := was.CheckNotReplica(w.tx.Target); err != nil && !w.positioned {
		return err
	}
	if err := rewrite.MergeSmallSegments(ctx, w.tx); err != nil {
		return err
	}
	now.Segments = append(now.Segments, written...)
	if w.order == rewrite.OrderCluster || w.members.Length > 0 {
		if err := w.arrange(ctx); err != nil {
			return err
		}
	}
	return w.tx.Publish(ctx)
}

func (w *Writer) addTombstones(ctx context.Context) error {
	if err := w.deleted.Sort(ctx, cmp.Compare); err != nil {
		return err
	}
	last := int64(-1)
	return w.deleted.Each(ctx, func(id int64) error {
		if id == last {
			return nil
		}
		last = id
		w.tx.Discount(w.tx.Stored(id))
		return w.segment.Add(id, "", segment.Tombstone, 0)
	})
}

// arrange replaces the segment that was just written with a copy in cluster order.
func (w *Writer) arrange(ctx context.Context) error {
	if err := w.members.Sort(ctx, func(a, b member) int { return cmp.Compare(a.id, b.id) }); err != nil {
		return err
	}
	members, err := w.members.Slice()
	if err != nil {
		return err
	}
	return rewrite.ArrangeNewest(ctx, w.tx, w.order, func(id int64) (int64, bool) {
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
	w.segment.Close()
	w.metadata.close()
	w.deleted.Close()
	w.members.Close()
	return w.tx.End()
}

// SetPosition makes the commit record a position, even if it changes no document. The zero
// Position clears the store's.
func (w *Writer) SetPosition(p manifest.Position) error {
	if w.failure != nil {
		return w.failure
	}
	if err := docname.Check(p.Log); err != nil && p != (manifest.Position{}) {
		return fmt.Errorf("the log's name: %w", err)
	}
	w.tx.Manifest.Position, w.positioned = p, true
	return nil
}

// Position returns the store's position as the transaction found it, or as it has set it.
func (w *Writer) Position() manifest.Position { return w.tx.Manifest.Position }

// SetModel names the model that made the vectors of a store which does not say yet. A name that has
// been recorded cannot be changed.
func (w *Writer) SetModel(name string) error {
	if w.failure != nil {
		return w.failure
	}
	m := &w.tx.Manifest
	if m.Model != "" {
		return m.CheckModel(w.tx.Target, name)
	}
	if err := manifest.CheckModelName(name); err != nil {
		return err
	}
	m.Model = name
	return nil
}
