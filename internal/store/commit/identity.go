package commit

import (
	"fmt"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/docname"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/internal/store/damage"
)

// StoredDocument is what a transaction knows of the document that an id had when it began.
type StoredDocument struct {
	ID      int64
	Exists  bool
	Ordinal int   // -1 unless it exists and its table entry is sound
	Damage  error // to its table entry
	tokens  int64
}

// Stored looks an id up. A document whose table entry is damaged is taken to exist, with no tokens,
// so that it can be replaced or deleted.
func (t *Transaction) Stored(id int64) StoredDocument {
	doc := StoredDocument{ID: id, Ordinal: -1}
	err := t.Base.View(func() error {
		at, position, err := t.Base.Find(id)
		if at.Segment >= 0 {
			doc.Exists, doc.Ordinal, doc.tokens = true, t.Base.FirstOrdinal(int(at.Segment))+position, int64(at.Tokens)
		}
		return err
	})
	if err != nil {
		doc.Exists, doc.Damage = true, damage.InDocument(id, "", err)
	}
	return doc
}

// IDOf returns the id of the stored document with a name, or -1.
func (t *Transaction) IDOf(name string) (id int64, err error) {
	if !t.Manifest.Named {
		return t.Base.Resolve(name)
	}
	err = t.Base.View(func() (err error) {
		id, err = t.Base.LastID(name)
		return err
	})
	if err != nil {
		return -1, damage.InDocument(-1, name, err)
	}
	if !t.Stored(id).Exists {
		return -1, nil
	}
	return id, nil
}

// Identify returns the id that a put gives a document, and what is stored under that id. It changes nothing.
func (t *Transaction) Identify(doc base.Document) (_ StoredDocument, err error) {
	id := doc.ID
	switch {
	case t.Manifest.Named:
		id, err = t.idForName(doc.Name)
	case doc.Name != "":
		err = invalid.Errorf("document %.100q has a string id, but the store's ids are numbers", doc.Name)
	case doc.ID < 0:
		err = invalid.Errorf("document id %d is negative", doc.ID)
	}
	if err != nil {
		return StoredDocument{}, err
	}
	return t.Stored(id), nil
}

// idForName returns the id that a name has, or else the next one.
func (t *Transaction) idForName(name string) (int64, error) {
	if err := docname.Check(name); err != nil {
		return 0, fmt.Errorf("a document's string id: %w", err)
	}
	id, err := t.IDOf(name)
	if err == nil && id < 0 {
		id = t.Manifest.NextID
	}
	return id, err
}

// Admit counts a document in place of what Identify has just found for it.
func (t *Transaction) Admit(doc base.Document, was StoredDocument) {
	m := &t.Manifest
	if m.Named {
		m.NextID = max(m.NextID, was.ID+1)
	}
	t.Discount(was)
	m.Documents++
	m.Tokens += int64(m.Shape.Tokens(doc))
}

// Discount takes a stored document, if there is one, out of the totals.
func (t *Transaction) Discount(doc StoredDocument) {
	if doc.Exists {
		t.Manifest.Documents--
		t.Manifest.Tokens -= doc.tokens
	}
	if doc.Damage != nil {
		t.Warn(fmt.Errorf("%w; the store's totals are estimates until it is compacted", doc.Damage))
	}
}
