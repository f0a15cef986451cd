package commit

import (
	"fmt"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/docname"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/internal/store/damage"
	"github.com/gdsembed/gdsembed/internal/store/stack"
)

// StoredDocument is what a transaction knows of the document that an id had when it began.
type StoredDocument struct {
	Exists bool
	tokens int64
	damage error
}

// Stored looks an id up. A document whose table entry is damaged is taken to exist, with no tokens,
// so that it can be replaced or deleted.
func (t *Transaction) Stored(id int64) StoredDocument {
	var at [1]stack.Location
	if err := t.Base.Locate([]int64{id}, at[:]); err != nil {
		return StoredDocument{Exists: true, damage: err}
	}
	return StoredDocument{Exists: at[0].Segment >= 0, tokens: int64(at[0].Tokens)}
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

// Admit settles a document's id, and counts it in place of any document that it replaces.
func (t *Transaction) Admit(doc base.Document) (id int64, err error) {
	m := &t.Manifest
	switch {
	case m.Named:
		id, err = t.idForName(doc.Name)
	case doc.Name != "":
		err = invalid.Errorf("document %.100q has a string id, but the store's ids are numbers", doc.Name)
	case doc.ID < 0:
		err = invalid.Errorf("document id %d is negative", doc.ID)
	default:
		id = doc.ID
	}
	if err != nil {
		return 0, err
	}
	t.Discount(id)
	m.Documents++
	m.Tokens += int64(m.Shape.Tokens(doc))
	return id, nil
}

// idForName returns the id that a name has, or gives it the next one.
func (t *Transaction) idForName(name string) (int64, error) {
	if err := docname.Check(name); err != nil {
		return 0, fmt.Errorf("a document's string id: %w", err)
	}
	id, err := t.IDOf(name)
	if err == nil && id < 0 {
		id = t.Manifest.NextID
		t.Manifest.NextID++
	}
	return id, err
}

// Discount takes a stored document, if there is one, out of the totals.
func (t *Transaction) Discount(id int64) {
	doc := t.Stored(id)
	if doc.Exists {
		t.Manifest.Documents--
		t.Manifest.Tokens -= doc.tokens
	}
	if doc.damage != nil {
		t.Warn(fmt.Errorf("%w; the store's totals are estimates until it is compacted", doc.damage))
	}
}
