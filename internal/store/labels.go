package store

import (
	"fmt"

	"github.com/gdsembed/gdsembed/internal/docname"
	"github.com/gdsembed/gdsembed/internal/invalid"
)

// Position is how far a store has applied an outside log, such as a message stream. It commits with
// the documents, so a consumer that restarts neither loses nor repeats an entry.
type Position struct {
	Log      string `json:"log"` // names the log
	Sequence uint64 `json:"sequence"`
	// Time is when the log stored the entry at Sequence, in Unix nanoseconds. It tells that entry from
	// another that got the same number after the log was restored from a backup.
	Time int64 `json:"time,omitzero"`
	// Replica says that the store follows the log as a cluster's replica. It then refuses every change
	// to its documents that does not call SetPosition.
	Replica bool `json:"replica,omitzero"`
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
		return checkModel(w.tx.target, m.Model, name)
	}
	if err := checkModelName(name); err != nil {
		return err
	}
	m.Model = name
	return nil
}

func checkModelName(name string) error {
	if err := docname.Check(name); err != nil {
		return fmt.Errorf("the model's name: %w", err)
	}
	return nil
}

// CheckModel returns ErrWrongModel unless the store records that this model made its vectors. The
// empty name matches any store.
func (s *Store) CheckModel(name string) error { return checkModel(s.path, s.manifest.Model, name) }

func checkModel(path, recorded, expected string) error {
	switch {
	case expected == "" || expected == recorded:
		return nil
	case recorded == "":
		return fmt.Errorf("%w: %s does not say which model made it, and %.100q is expected; if that did, record it with gdsbench label or Writer.SetModel",
			ErrWrongModel, path, expected)
	}
	return fmt.Errorf("%w: %s was made by %.100q, and %.100q is expected", ErrWrongModel, path, recorded, expected)
}

// checkNotReplica refuses a change to the documents of a cluster's replica.
func (m manifest) checkNotReplica(path string) error {
	if !m.Position.Replica {
		return nil
	}
	return invalid.Errorf("%s is a replica in a cluster, and a direct write would make it differ from the others: write through the cluster, or take the store out with gdsbench detach", path)
}
