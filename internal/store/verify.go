package store

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

// Damage is one fault that Verify found.
type Damage struct {
	ID     int64  `json:"id"`             // the document that is lost, or -1 if none is or it is unknown
	Name   string `json:"name,omitempty"` // its string id, if it has one that can be read
	File   string `json:"file"`
	Reason string `json:"reason"`
}

// Verify reads every file of the snapshot from start to end and lists what is wrong. Damage is not
// an error: the error says that the check could not finish. progress, if not nil, is called with
// the bytes of records read so far and in all. For a large store it needs 40 bytes a document in
// the temporary folder.
func (s *Store) Verify(ctx context.Context, progress func(done, total int64)) ([]Damage, error) {
	v := verifier{Store: s, meter: meter{ctx: ctx, report: progress}}
	if err := s.View(ctx.Err); err != nil {
		return nil, err
	}
	for _, g := range s.segments {
		v.meter.total += g.DataBytes
	}
	for i := range s.segments {
		if err := v.checkSegment(ctx, i); err != nil {
			return v.found, err
		}
	}
	err := v.checkSketch()
	return v.found, err
}

type verifier struct {
	*Store
	meter meter
	found []Damage
}

var noRecord = record{id: -1}

// note lists err if it is damage or a failed read, and returns any other error.
func (v *verifier) note(rec record, err error) error {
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

func (v *verifier) checkSegment(ctx context.Context, segment int) error {
	g := v.segments[segment]
	records := spill[record]{scratch: vfs.TemporaryScratch}
	defer records.close()
	before := len(v.found)
	for position := range g.table.length {
		rec, err := v.checkEntry(segment, position)
		if err == nil && rec.place != tombstone {
			err = records.add(rec)
		}
		if err != nil {
			return err
		}
	}
	// A record whose entry is damaged would look like dirty padding.
	checkPadding := g.Adopted == "" && len(v.found) == before
	if err := v.note(noRecord, g.checkSize()); err != nil {
		return err
	}
	if err := records.sort(ctx, inFileOrder); err != nil {
		return err
	}
	return v.checkData(ctx, g, &records, checkPadding)
}

// checkEntry checks an entry and its name. It returns a tombstone if there is no record to read.
func (v *verifier) checkEntry(segment, position int) (record, error) {
	g, rec := v.segments[segment], noRecord
	err := v.View(func() (err error) {
		if rec, err = v.recordAt(segment, position); err != nil && !g.dense() {
			rec = noRecord // the id itself may be what is damaged
		}
		return err
	})
	if err != nil {
		return record{place: tombstone}, v.note(rec, err)
	}
	return rec, v.note(rec, v.View(func() error {
		if _, err := g.name(position); err != nil {
			return err
		}
		return v.meter.ctx.Err()
	}))
}

func (g *segment) checkSize() error {
	if g.data.file == nil {
		return missing(g.data.path, os.ErrNotExist)
	}
	info, err := g.data.file.Stat()
	switch {
	case errors.Is(err, os.ErrClosed):
		return errStoreClosed
	case err != nil:
		return err
	case info.Size() < g.DataBytes, info.Size() > g.DataBytes && g.Adopted == "":
		return damaged(g.data.path, "the file has %d bytes, expected %d", info.Size(), g.DataBytes)
	}
	return nil
}

// checkData reads a data file's records, which are in file order, and the padding between them.
func (v *verifier) checkData(ctx context.Context, g *segment, records *spill[record], checkPadding bool) error {
	f := fetcher{meter: &v.meter}
	if err := v.View(func() error { f.ahead = newReadAhead(&g.data); return nil }); err != nil {
		return err
	}
	defer f.ahead.close()
	finished := v.meter.done + g.DataBytes
	var end int64
	padTo := func(offset int64) error {
		// The packer never leaves a whole block empty, which bounds what a false size can cost.
		start, size := end, int(min(offset-end, blockBytes))
		if !checkPadding || size <= 0 {
			return nil
		}
		return f.add(&g.data, start, size, func(data []byte, err error) error {
			if errors.Is(err, ErrCorrupt) {
				return nil // checkSize has listed it
			}
			if err == nil && !allZero(data) {
				err = damaged(g.data.path, "the padding at byte %d is not zero; no document is affected", start)
			}
			return v.note(noRecord, err)
		})
	}
	err := records.each(ctx, func(rec record) error {
		offset, size := rec.place.offset(), v.RecordBytes(rec.place.count())
		if err := padTo(offset); err != nil {
			return err
		}
		end = max(end, offset+int64(size))
		return f.add(&g.data, offset, size, func(data []byte, err error) error {
			return v.note(rec, g.data.verify(data, rec.checksum, err))
		})
	})
	if err == nil {
		err = padTo(g.DataBytes)
	}
	if err == nil {
		err = f.flush()
	}
	if err != nil {
		return err
	}
	return v.meter.add(finished - v.meter.done)
}

var zeroBlock [blockBytes]byte

func allZero(data []byte) bool {
	for part := range slices.Chunk(data, blockBytes) {
		if string(part) != string(zeroBlock[:len(part)]) {
			return false
		}
	}
	return true
}
