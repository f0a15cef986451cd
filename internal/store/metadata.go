package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/bits-and-blooms/bitset"
	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/internal/metadata"
	"github.com/gdsembed/gdsembed/internal/store/catalog"
	"github.com/gdsembed/gdsembed/internal/store/commit"
	"github.com/gdsembed/gdsembed/internal/store/metafile"
	"github.com/gdsembed/gdsembed/internal/store/segment"
)

// Metadata returns a document's metadata, which is "{}" if it has none, or ErrNotFound.
func (s *Store) Metadata(id int64) (base.Metadata, error) { return s.Catalog().Object(id) }

// Matching returns the ordinals of the live documents that match a filter. The set is the caller's own.
func (s *Store) Matching(ctx context.Context, filter *base.Filter) (*bitset.BitSet, error) {
	return s.Catalog().Matching(ctx, filter)
}

// Catalog returns a reader of the snapshot's metadata, for one goroutine.
func (s *Store) Catalog() *catalog.Catalog { return catalog.New(s.Stack) }

// metadataChanges is a transaction's changes to metadata.
type metadataChanges struct {
	before       *catalog.Catalog // nil if the store has no metadata
	put, updates *metafile.Builder
	buffer       []byte
	// These hold ordinals of stored documents.
	rewritten roaring64.Bitmap // put or deleted
	updated   roaring64.Bitmap // changed only in their metadata
}

func newMetadataChanges(tx *commit.Transaction, seg *segment.Builder) *metadataChanges {
	m := &metadataChanges{put: metafile.NewBuilder(seg, catalog.MetadataComponent), updates: metafile.NewBuilder(seg, catalog.UpdatesComponent)}
	if catalog.Any(tx.Base.Segments) {
		m.before = catalog.New(tx.Base)
	}
	return m
}

func (m *metadataChanges) close() {
	m.put.Close()
	m.updates.Close()
}

// stored returns the metadata that a stored document had when the transaction began.
func (m *metadataChanges) stored(id int64) (base.Metadata, error) {
	if m.before == nil {
		return metadata.Empty, nil
	}
	return m.before.Object(id)
}

// objectFor checks and returns the object that a put gives a document. It is valid until the next call.
func (m *metadataChanges) objectFor(doc base.Document, was commit.StoredDocument) (_ []byte, err error) {
	object := metadata.Empty
	switch {
	case doc.Metadata != "":
		if m.buffer, err = doc.Metadata.AppendCompact(m.buffer[:0]); err != nil {
			err = fmt.Errorf("document %s: %w", base.Label(doc.ID, doc.Name), err)
		}
		return m.buffer, err
	case was.Exists:
		object, err = m.stored(was.ID)
	}
	m.buffer = append(m.buffer[:0], object...)
	return m.buffer, err
}

// claim notes that the transaction changes a stored document, or with onlyMetadata just its metadata. It refuses
// to combine an update of the metadata with any other change to that document. Commit finds the other conflicts.
func (w *Writer) claim(doc commit.StoredDocument, onlyMetadata bool) error {
	m, ordinal := w.metadata, uint64(doc.Ordinal)
	switch {
	case doc.Ordinal < 0:
	case m.updated.Contains(ordinal) || onlyMetadata && m.rewritten.Contains(ordinal):
		return invalid.Errorf("document %s has its metadata updated, and is changed a second time in the same transaction", w.label(doc.ID))
	case onlyMetadata:
		m.updated.Add(ordinal)
	default:
		m.rewritten.Add(ordinal)
	}
	return nil
}

// label names a stored document in a message.
func (w *Writer) label(id int64) string {
	name, _ := w.tx.Base.Name(id) // without a name, the number has to do
	return cmp.Or(name, fmt.Sprint(id))
}

// UpdateMetadata sets the top-level fields of changes in a document's metadata, and removes the fields
// whose new value is null. It leaves the vectors where they are. The error is ErrNotFound if the store did
// not hold the document when the transaction began. The transaction cannot change the document in another
// way too.
func (w *Writer) UpdateMetadata(id int64, changes base.Metadata) error {
	if w.failure != nil {
		return w.failure
	}
	doc := w.tx.Stored(id)
	if !doc.Exists {
		return fmt.Errorf("%w: %d", base.ErrNotFound, id)
	}
	old, err := w.metadata.stored(id)
	if err = cmp.Or(doc.Damage, err); err != nil {
		return err
	}
	object, err := old.Change(changes)
	if err != nil {
		return fmt.Errorf("document %s: %w", w.label(id), err)
	}
	if err := w.startGrowing(); err != nil {
		return err
	}
	if err := w.claim(doc, true); err != nil || object == old {
		return err
	}
	w.failure = w.metadata.updates.Add(id, []byte(object))
	return w.failure
}

// UpdateMetadataByName is UpdateMetadata by string id. In a store of numeric ids, a name is the id in decimal.
func (w *Writer) UpdateMetadataByName(name string, changes base.Metadata) error {
	id, err := w.idOf(name)
	if err != nil {
		return err
	}
	return w.UpdateMetadata(id, changes)
}

// DeleteWhere removes the documents that matched a filter when the transaction began, and returns their
// number. It spares the documents that the transaction has put, updated or deleted so far. So to replace
// the matches, put the new documents first. An empty filter is refused.
func (w *Writer) DeleteWhere(ctx context.Context, filter *base.Filter) (count int64, err error) {
	if err := cmp.Or(w.failure, filter.CheckForDelete()); err != nil {
		return 0, err
	}
	matches, err := catalog.New(w.tx.Base).Matching(ctx, filter)
	if err != nil {
		return 0, err
	}
	for ordinal := range matches.EachSet() {
		if w.metadata.updated.Contains(uint64(ordinal)) || !w.metadata.rewritten.CheckedAdd(uint64(ordinal)) {
			continue
		}
		// Some matches have been deleted by now, so a failure must end the transaction.
		w.failure = w.tx.Base.View(func() error {
			id, err := w.tx.Base.IDAt(int(ordinal))
			return errors.Join(err, ctx.Err(), w.deleted.Add(id))
		})
		if w.failure != nil {
			return 0, w.failure
		}
		count++
	}
	return count, nil
}
