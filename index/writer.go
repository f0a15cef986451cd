package index

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/gdsembed/gdsembed/internal/vfs"
)

// Order says how records are arranged in a data file. It affects speed and never results.
type Order int

const (
	// OrderGiven keeps records in about the order in which they were put or are stored.
	OrderGiven Order = iota
	// OrderCluster places similar documents side by side, so that one read fetches several of a
	// query's candidates. It compares CLS vectors, or else mean token vectors.
	OrderCluster
)

func (o Order) validate() error {
	if o != OrderGiven && o != OrderCluster {
		return invalid("order %d is neither OrderGiven nor OrderCluster", o)
	}
	return nil
}

// WriteOptions configures a new store.
type WriteOptions struct {
	// Named identifies documents by Name. The store numbers new names consecutively from 0, and
	// ignores Document.ID.
	Named bool
	// Order arranges the records. OrderCluster needs room for them twice while it commits.
	Order Order
}

// Writer is one transaction. It holds the store's lock until Commit or Abort, and is for one
// goroutine at a time. After ErrInvalid or ErrNotFound from Put or Delete it can go on; after a
// failed write, every call returns that failure.
type Writer struct {
	tx      *transaction
	order   Order
	segment *builder
	deleted spill[int64]
	members spill[member]
	failure error
	closed  bool
}

// member is a cluster number that the caller gave.
type member struct{ id, cluster int64 }

var errWriterClosed = fmt.Errorf("the writer is %w: it has committed or aborted", ErrClosed)

// Create starts a new store in dir, which must be absent or an empty folder. The store appears
// whole on Commit, or not at all.
func Create(dir string, shape Shape, opts WriteOptions) (*Writer, error) {
	return create(vfs.FS{}, dir, shape, opts)
}

func create(fs vfs.FS, dir string, shape Shape, opts WriteOptions) (*Writer, error) {
	if err := opts.Order.validate(); err != nil {
		return nil, err
	}
	tx, err := createTransaction(fs, dir, shape, opts.Named)
	if err != nil {
		return nil, err
	}
	return newWriter(tx, opts.Order)
}

// Begin starts a transaction on the store in dir. It returns ErrLocked instead of waiting for
// another writer.
func Begin(dir string) (*Writer, error) { return begin(vfs.FS{}, dir) }

func begin(fs vfs.FS, dir string) (*Writer, error) {
	tx, err := beginTransaction(fs, dir)
	if err != nil {
		return nil, err
	}
	return newWriter(tx, OrderGiven)
}

func newWriter(tx *transaction, order Order) (*Writer, error) {
	segment, err := tx.newBuilder(tx.manifest.Generation, "")
	if err != nil {
		_ = tx.end()
		return nil, err
	}
	w := &Writer{tx: tx, order: order, segment: segment}
	w.deleted.workspace, w.members.workspace = tx.workspace, tx.workspace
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
	if doc.ID, err = w.tx.admit(doc); err != nil {
		return 0, err
	}
	w.failure = w.segment.put(doc)
	return doc.ID, w.failure
}

// admit settles a document's id, and counts it in place of the one that it replaces.
func (t *transaction) admit(doc Document) (int64, error) {
	m, id := &t.manifest, doc.ID
	switch {
	case m.Named:
		if err := checkName(doc.Name); err != nil {
			return 0, err
		}
	case doc.Name != "":
		return 0, invalid("document %.100q has a string id, but the store's ids are numbers", doc.Name)
	case id < 0:
		return 0, invalid("document id %d is negative", id)
	}
	err := t.base.view(func() (err error) {
		if m.Named {
			if id, err = t.base.resolve(doc.Name); err != nil {
				return err
			}
		}
		return t.discount(id)
	})
	if err != nil {
		return 0, inDocument(doc.ID, doc.Name, err)
	}
	if id < 0 {
		id = m.NextID
		m.NextID++
	}
	m.Documents++
	m.Tokens += int64(m.Shape.tokens(doc))
	return id, nil
}

// discount takes a stored document, if there is one, out of the totals. It runs under view.
func (t *transaction) discount(id int64) error {
	at, _, err := t.base.find(id)
	if at.Segment >= 0 {
		t.manifest.Documents--
		t.manifest.Tokens -= int64(at.Tokens)
	}
	return err
}

// Delete removes a document, or returns ErrNotFound if the store did not hold it when the
// transaction began. Deleting it twice is the same as once; also putting it fails the Commit.
func (w *Writer) Delete(id int64) error {
	if w.failure != nil {
		return w.failure
	}
	var at [1]Location
	if err := w.tx.base.Locate([]int64{id}, at[:]); err != nil {
		return err
	}
	if at[0].Segment < 0 {
		return fmt.Errorf("%w: %d", ErrNotFound, id)
	}
	w.failure = w.deleted.add(id)
	return w.failure
}

// Commit applies the transaction atomically, and returns when it is durable. It ends the
// transaction whether or not it succeeds. After an error the store is as it was, unless the error
// says that the commit is visible.
func (w *Writer) Commit(ctx context.Context) error {
	err := cmp.Or(w.failure, ctx.Err())
	if err == nil {
		err = guard(func() error { return w.commit(ctx) })
	}
	_ = w.Abort() // a file that cannot be removed does not undo a commit
	return err
}

func (w *Writer) commit(ctx context.Context) error {
	if err := w.addTombstones(ctx); err != nil {
		return err
	}
	if w.segment.entries.length == 0 {
		if !w.tx.creating {
			return nil
		}
		return w.tx.publish(ctx)
	}
	meta, err := w.segment.finish(ctx)
	if err != nil {
		return err
	}
	w.segment.close()
	if err := w.tx.mergeSmallSegments(ctx); err != nil {
		return err
	}
	w.tx.manifest.Segments = append(w.tx.manifest.Segments, meta)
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
		if err := w.tx.base.view(func() error { return w.tx.discount(id) }); err != nil {
			return err
		}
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
	source, err := openSnapshot(w.tx.dir, w.tx.manifest)
	if err != nil {
		return err
	}
	defer source.Close()
	r := rewrite{tx: w.tx, source: source, from: len(source.segments) - 1}
	r.Order = w.order
	r.Cluster = func(id int64) (int64, bool) {
		i, ok := slices.BinarySearchFunc(members, id, func(m member, id int64) int { return cmp.Compare(m.id, id) })
		if !ok {
			return 0, false
		}
		return members[i].cluster, true
	}
	return r.run(ctx)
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
