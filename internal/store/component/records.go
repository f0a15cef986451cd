package component

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/store/damage"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
	"github.com/gdsembed/gdsembed/internal/store/segment"
	"github.com/gdsembed/gdsembed/internal/store/spill"
	"github.com/gdsembed/gdsembed/internal/store/stack"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

// AdoptedEnding names the copy that a snapshot makes of an adopted file.
const AdoptedEnding = "adopted"

// recordFiles are the data files. A merge gives the builder the records to keep, as a commit does, so
// the table and the names need no Merge of their own either.
var recordFiles = Component{
	Name:   manifest.DataComponent,
	Write:  unlessEmpty(func(_ context.Context, j *Job) error { return j.Builder.FinishRecords() }),
	Copy:   copyRecords,
	Verify: verifyRecords,
}

var tableFiles = Component{
	Name:  manifest.TableComponent,
	Write: unlessEmpty(func(ctx context.Context, j *Job) error { return j.Builder.WriteTable(ctx) }),
	Verify: func(v *Verifier, seg int, _ *segment.File) error {
		return eachEntry(v, seg, v.Note)
	},
}

var nameFiles = Component{
	Name: manifest.NamesComponent,
	Write: unlessEmpty(func(ctx context.Context, j *Job) error {
		if !j.Manifest.Named {
			return nil
		}
		return j.Builder.WriteNames(ctx)
	}),
	Verify: func(v *Verifier, seg int, _ *segment.File) error {
		return eachEntry(v, seg, func(rec stack.Record, entryErr error) error {
			if entryErr != nil {
				return nil // the table's check lists it
			}
			return v.Note(rec, v.View(func() error {
				_, err := v.Segments[seg].Name(int(rec.Position))
				return err
			}))
		})
	},
}

// unlessEmpty skips write for a segment without documents and deletions.
func unlessEmpty(write func(context.Context, *Job) error) func(context.Context, *Job) error {
	return func(ctx context.Context, j *Job) error {
		if j.Builder.Length() == 0 {
			return nil
		}
		return write(ctx, j)
	}
}

func copyRecords(c *copier, f *segment.File) (manifest.File, error) {
	g := c.source.Segments[slices.IndexFunc(c.source.Segments, func(g *segment.Segment) bool { return g.Data == f })]
	meta := f.File
	if meta.Adopted {
		meta.Name = manifest.FileName(AdoptedEnding, g.Number)
	}
	if err := f.CheckPresent(); err != nil {
		return meta, err
	}
	return meta, c.copyFile(meta.Name, g.DataBytes, f.Read)
}

// eachEntry visits every entry of a segment's table, with the damage that it has.
func eachEntry(v *Verifier, segment int, visit func(rec stack.Record, entryErr error) error) error {
	g := v.Segments[segment]
	for position := range g.Table.Length {
		rec := noRecord
		err := v.View(func() (err error) {
			if rec, err = v.RecordAt(segment, position); err != nil && !g.Dense() {
				rec = noRecord // the id itself may be what is damaged
			}
			return err
		})
		if errors.Is(err, base.ErrClosed) {
			return err
		}
		if err := cmp.Or(visit(rec, err), v.meter.Ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}

func verifyRecords(v *Verifier, seg int, f *segment.File) error {
	g := v.Segments[seg]
	records := spill.List[stack.Record]{Scratch: vfs.TemporaryScratch}
	defer records.Close()
	checkPadding := !f.Adopted
	err := eachEntry(v, seg, func(rec stack.Record, entryErr error) error {
		if entryErr != nil {
			checkPadding = false // the entry's record would look like dirty padding
		} else if rec.Place != segment.Tombstone {
			return records.Add(rec)
		}
		return nil
	})
	if err == nil {
		err = v.Note(noRecord, checkSize(f, g.DataBytes))
	}
	if err == nil {
		err = records.Sort(v.meter.Ctx, stack.InFileOrder)
	}
	if err != nil {
		return err
	}
	return checkData(v, g, &records, checkPadding)
}

func checkSize(f *segment.File, want int64) error {
	if err := f.CheckPresent(); err != nil {
		return err
	}
	info, err := f.Handle.Stat()
	switch {
	case errors.Is(err, os.ErrClosed):
		return damage.ErrStoreClosed
	case err != nil:
		return err
	case info.Size() < want, info.Size() > want && !f.Adopted:
		return f.Damaged("the file has %d bytes, expected %d", info.Size(), want)
	}
	return nil
}

// checkData reads a data file's records, which are in file order, and the padding between them.
func checkData(v *Verifier, g *segment.Segment, records *spill.List[stack.Record], checkPadding bool) error {
	f := segment.Fetcher{Meter: &v.meter}
	if err := v.View(func() error { f.Ahead = segment.NewReadAhead(g.Data, g.DataBytes); return nil }); err != nil {
		return err
	}
	defer f.Ahead.Close()
	finished := v.meter.Done + g.DataBytes
	var end int64
	padTo := func(offset int64) error {
		// The packer never leaves a whole block empty, which bounds what a false size can cost.
		start, size := end, int(min(offset-end, segment.BlockBytes))
		if !checkPadding || size <= 0 {
			return nil
		}
		return f.Add(g.Data, start, size, func(data []byte, err error) error {
			if errors.Is(err, base.ErrCorrupt) {
				return nil // checkSize has listed it
			}
			if err == nil && !segment.AllZero(data) {
				err = g.Data.Damaged("the padding at byte %d is not zero; no document is affected", start)
			}
			return v.Note(noRecord, err)
		})
	}
	err := records.Each(v.meter.Ctx, func(rec stack.Record) error {
		offset, size := rec.Place.Offset(), v.RecordBytes(rec.Place.Count())
		if err := padTo(offset); err != nil {
			return err
		}
		end = max(end, offset+int64(size))
		return f.Add(g.Data, offset, size, func(data []byte, err error) error {
			return v.Note(rec, g.Data.Verify(data, rec.Checksum, err))
		})
	})
	if err == nil {
		err = padTo(g.DataBytes)
	}
	if err == nil {
		err = f.Flush()
	}
	if err != nil {
		return err
	}
	return v.meter.Add(finished - v.meter.Done)
}
