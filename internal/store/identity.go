package store

import (
	"fmt"

	"github.com/gdsembed/gdsembed/internal/docname"
	"github.com/gdsembed/gdsembed/internal/invalid"
)

// storedDocument is what a transaction knows of the document that an id had when it began.
type storedDocument struct {
	exists bool
	tokens int64
	damage error
}

// stored looks an id up. A document whose table entry is damaged is taken to exist, with no tokens,
// so that it can be replaced or deleted.
func (t *transaction) stored(id int64) storedDocument {
	var at [1]Location
	if err := t.base.Locate([]int64{id}, at[:]); err != nil {
		return storedDocument{exists: true, damage: err}
	}
	return storedDocument{exists: at[0].Segment >= 0, tokens: int64(at[0].Tokens)}
}

// idOf returns the id of the stored document with a name, or -1.
func (t *transaction) idOf(name string) (id int64, err error) {
	if !t.manifest.Named {
		return t.base.Resolve(name)
	}
	err = t.base.View(func() (err error) {
		id, err = t.base.lastID(name)
		return err
	})
	if err != nil {
		return -1, inDocument(-1, name, err)
	}
	if !t.stored(id).exists {
		return -1, nil
	}
	return id, nil
}

// admit settles a document's id, and counts it in place of the one that it replaces.
func (t *transaction) admit(doc Document) (id int64, err error) {
	m := &t.manifest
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
	t.discount(id)
	m.Documents++
	m.Tokens += int64(m.Shape.Tokens(doc))
	return id, nil
}

// idForName returns the id that a name has, or gives it the next one.
func (t *transaction) idForName(name string) (int64, error) {
	if err := docname.Check(name); err != nil {
		return 0, fmt.Errorf("a document's string id: %w", err)
	}
	id, err := t.idOf(name)
	if err == nil && id < 0 {
		id = t.manifest.NextID
		t.manifest.NextID++
	}
	return id, err
}

// discount takes a stored document, if there is one, out of the totals.
func (t *transaction) discount(id int64) {
	doc := t.stored(id)
	if doc.exists {
		t.manifest.Documents--
		t.manifest.Tokens -= doc.tokens
	}
	if doc.damage != nil {
		t.warn(fmt.Errorf("%w; the store's totals are estimates until it is compacted", doc.damage))
	}
}
