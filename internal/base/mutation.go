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
	// Metadata is empty, or has an object for each put. Without an object, a document keeps the one it has.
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
	DeleteName(string) error
}

// Check returns ErrInvalid for whatever a store of the schema would refuse, apart from an unknown key
// among the Deletes. It is for callers that log a mutation, or that share a commit among several.
func (m *Mutation) Check(schema Schema) error {
	seen := make(map[string]bool, m.Puts.Len())
	if err := m.checkFilterAndCounts(); err != nil {
		return err
	}
	err := m.EachDocument(schema, func(i int, doc Document) error {
		key := m.Puts.At(i).String()
		switch {
		case seen[key]:
			return invalid.Errorf("id %.100q is given twice", key)
		case doc.ID < 0:
			return invalid.Errorf("id %d is negative", doc.ID)
		}
		seen[key] = true
		if err := docname.Check(key); err != nil {
			return fmt.Errorf("id: %w", err)
		}
		return schema.Shape.Check(doc)
	})
	for i := 0; i < m.Deletes.Len() && len(seen) > 0 && err == nil; i++ {
		if key := m.Deletes.At(i).String(); seen[key] {
			err = invalid.Errorf("id %.100q is both put and deleted; the put alone replaces the document", key)
		}
	}
	return err
}

func (m *Mutation) checkFilterAndCounts() error {
	switch {
	case len(m.Metadata) > 0 && len(m.Metadata) != m.Puts.Len():
		return invalid.Errorf("%d objects of metadata for %d documents", len(m.Metadata), m.Puts.Len())
	case len(m.Changes) != 1 && len(m.Changes) != m.Updates.Len():
		return invalid.Errorf("%d objects of changes for %d ids; give one for each id, or one for all", len(m.Changes), m.Updates.Len())
	case m.DeleteWhere != nil:
		return m.DeleteWhere.CheckForDelete()
	}
	return nil
}

// Write makes the changes in a transaction. After an error the caller must abort the transaction.
func (m *Mutation) Write(ctx context.Context, w Writer) (*Receipt, error) {
	if len(m.Metadata)+m.Updates.Len() > 0 || m.DeleteWhere != nil {
		return nil, invalid.Errorf("this store does not keep metadata yet")
	}
	err := m.EachDocument(Schema{w.Shape(), w.Named()}, func(_ int, doc Document) error { return cmp.Or(ctx.Err(), w.Put(doc)) })
	if err != nil {
		return nil, err
	}
	deleted := make([]bool, m.Deletes.Len())
	for i := range deleted {
		err := cmp.Or(ctx.Err(), w.DeleteName(m.Deletes.At(i).String()))
		if err != nil && (!m.SkipMissing || !errors.Is(err, ErrNotFound)) {
			return nil, err
		}
		deleted[i] = err == nil
	}
	return &Receipt{Deleted: deleted}, nil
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
	if v.Len() > 0 && schema.Shape != (Shape{CLS: v.CLS.Width, BOW: v.BOW.Width}) {
		return invalid.Errorf("the documents have cls of width %d and bow of width %d, and the store has %d and %d",
			v.CLS.Width, v.BOW.Width, schema.Shape.CLS, schema.Shape.BOW)
	}
	for i, item := range v.Items() {
		doc, err := schema.document(m.Puts.At(i), item)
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
