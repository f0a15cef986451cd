package component

import (
	"errors"
	"fmt"
	"os"

	"github.com/gdsembed/gdsembed/internal/store/damage"
	"github.com/gdsembed/gdsembed/internal/store/segment"
	"github.com/gdsembed/gdsembed/internal/store/stack"
)

// Damage is one fault that Verify found.
type Damage struct {
	ID     int64  `json:"id"`             // the document that is lost, or -1 if none is or it is unknown
	Name   string `json:"name,omitempty"` // its string id, if that can be read
	File   string `json:"file"`
	Reason string `json:"reason"`
}

// Verifier collects the damage in one snapshot.
type Verifier struct {
	*stack.Stack
	meter segment.Meter
	found []Damage
}

// noRecord stands for damage that is not one document's.
var noRecord = stack.Record{ID: -1}

// Note lists err if it is damage or a failed read, and returns any other error.
func (v *Verifier) Note(rec stack.Record, err error) error {
	d := Damage{ID: -1}
	if fault, ok := errors.AsType[*damage.Error](err); ok {
		d.File, d.Reason = fault.File, fault.Reason
	} else if failure, ok := errors.AsType[*os.PathError](err); ok {
		d.File, d.Reason = failure.Path, failure.Err.Error()
	} else {
		return err
	}
	if rec.ID >= 0 {
		// A failure here is more damage, which is listed when its own turn comes.
		_ = v.View(func() error {
			if newest, _, _, _ := v.Newest(len(v.Segments), rec.ID); newest > int(rec.Segment) {
				d.Reason += fmt.Sprintf(" (in an old version of document %d, which compaction drops)", rec.ID)
				return nil
			}
			d.ID = rec.ID
			d.Name, _ = v.Segments[rec.Segment].Name(int(rec.Position))
			return nil
		})
	}
	if len(v.found) == 0 || d != v.found[len(v.found)-1] {
		v.found = append(v.found, d)
	}
	return nil
}
