package store

import (
	"errors"
	"fmt"
	"os"
)

// Damage is one fault that Verify found.
type Damage struct {
	ID     int64  `json:"id"`             // the document that is lost, or -1 if none is or it is unknown
	Name   string `json:"name,omitempty"` // its string id, if it has one that can be read
	File   string `json:"file"`
	Reason string `json:"reason"`
}

// verifier collects the damage in one snapshot.
type verifier struct {
	*Stack
	meter meter
	found []Damage
}

// noRecord stands for damage that is not one document's.
var noRecord = record{id: -1}

// Note lists err if it is damage or a failed read, and returns any other error.
func (v *verifier) Note(rec record, err error) error {
	d := Damage{ID: -1}
	if damage, ok := errors.AsType[*damageError](err); ok {
		d.File, d.Reason = damage.file, damage.reason
	} else if failure, ok := errors.AsType[*os.PathError](err); ok {
		d.File, d.Reason = failure.Path, failure.Err.Error()
	} else {
		return err
	}
	if rec.id >= 0 {
		// A failure here is more damage, which is listed when its own turn comes.
		_ = v.View(func() error {
			if newest, _, _, _ := v.newest(len(v.segments), rec.id); newest > int(rec.segment) {
				d.Reason += fmt.Sprintf(" (in an old version of document %d, which compaction drops)", rec.id)
				return nil
			}
			d.ID = rec.id
			d.Name, _ = v.segments[rec.segment].name(int(rec.position))
			return nil
		})
	}
	if len(v.found) == 0 || d != v.found[len(v.found)-1] {
		v.found = append(v.found, d)
	}
	return nil
}
