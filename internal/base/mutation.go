package base

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/gdsembed/gdsembed/internal/docname"
	"github.com/gdsembed/gdsembed/internal/invalid"
)

// Mutation is the changes of one commit. A store makes all of them or none.
type Mutation struct {
	// Puts are the keys of the Documents to insert or replace.
	Puts      Keys
	Documents Vectors
	// Metadata is empty, or has an object for each put. A document that is given no object keeps its
	// current metadata.
	Metadata []Metadata

	// Updates are the documents whose metadata changes. Changes has one object for each of them, or one
	// for all. Each of its top-level fields is set, or removed if the value is null.
	Updates Keys
	Changes []Metadata

	// Deletes are the documents to remove.
	Deletes Keys
	// DeleteWhere removes the documents that match before the commit, except those that the mutation
	// names. Together with Puts, it replaces the matches.
	DeleteWhere *Filter
	// SkipMissing ignores unknown keys among the Updates and Deletes, which otherwise fail the mutation.
	SkipMissing bool

	// IdempotencyKey names the write. A server makes it only once, however often it is sent.
	IdempotencyKey string
	// Deadline, unless 0, is the Unix time in seconds after which a server must not make the write.
	Deadline float64
}

// Receipt says what a mutation did.
type Receipt struct {
	// Deleted says, for each of the mutation's Deletes, whether the document was there.
	Deleted []bool
	// Updated says the same for each of its Updates.
	Updated []bool
	// Count is the number of documents that DeleteWhere removed.
	Count int64
	// Token names the write in a cluster. Give it as After to a later read.
	Token string
}

// Writer is an open transaction of a store.
type Writer interface {
	Shape() Shape
	Named() bool
	Put(Document) error
	UpdateMetadataByName(string, Metadata) error
	DeleteName(string) error
	DeleteWhere(context.Context, *Filter) (int64, error)
}

// Check returns ErrInvalid for whatever a store of the schema would refuse, apart from what depends on the
// stored documents: an unknown key, or metadata that an update makes too large. It is for callers that log
// a mutation, or that share a commit among several.
func (m *Mutation) Check(schema Schema) error {
	if err := m.checkFilterAndChanges(); err != nil {
		return err
	}
	schema = m.fix(schema)
	seen := make(map[string]bool, m.Puts.Len())
	var buffer []byte
	checkNew := func(key string, object Metadata) (err error) {
		if seen[key] {
			return invalid.Errorf("id %.100q is given twice", key)
		}
		seen[key] = true
		if object != "" {
			if buffer, err = object.AppendCompact(buffer[:0]); err != nil {
				return fmt.Errorf("document %.100q: %w", key, err)
			}
		}
		return nil
	}
	err := m.EachDocument(schema, func(i int, doc Document) error {
		key := m.Puts.At(i).String()
		if doc.ID < 0 {
			return invalid.Errorf("id %d is negative", doc.ID)
		}
		if err := docname.Check(key); err != nil {
			return fmt.Errorf("id: %w", err)
		}
		return cmp.Or(checkNew(key, doc.Metadata), schema.Shape.Check(doc))
	})
	for i := 0; i < m.Updates.Len() && err == nil; i++ {
		var changes Metadata // changes that all the documents share are checked once
		if i < len(m.Changes) {
			changes = cmp.Or(m.Changes[i], "null")
		}
		err = checkNew(m.Updates.At(i).String(), changes)
	}
	for i := 0; i < m.Deletes.Len() && len(seen) > 0 && err == nil; i++ {
		if key := m.Deletes.At(i).String(); seen[key] {
			err = invalid.Errorf("id %.100q is both put and deleted; the put alone replaces the document", key)
		}
	}
	return err
}

// fix returns the schema that a store has after the mutation.
func (m *Mutation) fix(schema Schema) Schema {
	if schema.Shape != (Shape{}) {
		return schema
	}
	return Schema{Shape{CLS: m.Documents.CLS.Width, BOW: m.Documents.BOW.Width}, m.Puts.Names != nil}
}

func (m *Mutation) checkFilterAndChanges() error {
	switch {
	case len(m.Changes) != 1 && len(m.Changes) != m.Updates.Len():
		return invalid.Errorf("%d objects of changes for %d ids; give one for each id, or one for all", len(m.Changes), m.Updates.Len())
	case m.DeleteWhere != nil:
		return m.DeleteWhere.CheckForDelete()
	}
	return nil
}

// Write makes the changes in a transaction. After an error the caller must abort the transaction.
func (m *Mutation) Write(ctx context.Context, w Writer) (_ *Receipt, err error) {
	if err := m.checkFilterAndChanges(); err != nil {
		return nil, err
	}
	err = m.EachDocument(m.fix(Schema{w.Shape(), w.Named()}), func(_ int, doc Document) error { return cmp.Or(ctx.Err(), w.Put(doc)) })
	receipt := new(Receipt)
	if err == nil && m.Updates.Len() > 0 {
		receipt.Updated, err = m.eachPresent(ctx, m.Updates, func(i int, name string) error {
			return w.UpdateMetadataByName(name, cmp.Or(m.Changes[i%len(m.Changes)], "null"))
		})
	}
	if err == nil {
		receipt.Deleted, err = m.eachPresent(ctx, m.Deletes, func(_ int, name string) error { return w.DeleteName(name) })
	}
	if err == nil && m.DeleteWhere != nil {
		receipt.Count, err = w.DeleteWhere(ctx, m.DeleteWhere)
	}
	if err != nil {
		return nil, err
	}
	return receipt, nil
}

// eachPresent changes the document of each key, and reports which of them were there.
func (m *Mutation) eachPresent(ctx context.Context, keys Keys, change func(i int, name string) error) ([]bool, error) {
	present := make([]bool, keys.Len())
	for i := range present {
		err := cmp.Or(ctx.Err(), change(i, keys.At(i).String()))
		if err != nil && (!m.SkipMissing || !errors.Is(err, ErrNotFound)) {
			return nil, err
		}
		present[i] = err == nil
	}
	return present, nil
}

// EachDocument converts one put at a time, so that a large mutation is never held twice.
func (m *Mutation) EachDocument(schema Schema, visit func(i int, doc Document) error) error {
	v := m.Documents
	if err := v.Check(); err != nil {
		return err
	}
	if m.Puts.Len() != v.Len() {
		return invalid.Errorf("%d ids for %d documents", m.Puts.Len(), v.Len())
	}
	if len(m.Metadata) > 0 && len(m.Metadata) != v.Len() {
		return invalid.Errorf("%d objects of metadata for %d documents", len(m.Metadata), v.Len())
	}
	if v.Len() > 0 && schema.Shape != (Shape{CLS: v.CLS.Width, BOW: v.BOW.Width}) {
		return invalid.Errorf("the documents have cls of width %d and bow of width %d, and the store has %d and %d",
			v.CLS.Width, v.BOW.Width, schema.Shape.CLS, schema.Shape.BOW)
	}
	for i, item := range v.Items() {
		doc, err := schema.document(m.Puts.At(i), item)
		if len(m.Metadata) > 0 {
			doc.Metadata = m.Metadata[i]
		}
		if err == nil {
			err = visit(i, doc)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s Schema) document(key Key, item Vectors) (doc Document, err error) {
	doc.TokenWidth = item.BOW.Width
	if doc.CLS, err = item.CLS.Halves(); err != nil {
		return doc, fmt.Errorf("cls of document %.100q: %w", key, err)
	}
	if doc.BOW, err = item.BOW.Halves(); err != nil {
		return doc, fmt.Errorf("bow of document %.100q: %w", key, err)
	}
	if s.Named {
		doc.Name = key.String()
		return doc, nil
	}
	var isNumber bool
	if doc.ID, isNumber = key.AsNumber(); !isNumber {
		return doc, invalid.Errorf("document %.100q has a string id, but the store's ids are numbers", key)
	}
	return doc, nil
}
