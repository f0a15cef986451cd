package store

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"

	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

// adoptedEnding names the copy that a snapshot makes of an adopted file.
const adoptedEnding = "adopted"

// recordFiles are the data files. A merge gives the builder the records to keep, as a commit does, so
// the table and the names need no Merge of their own either.
var recordFiles = Component{
	Name:   dataComponent,
	Write:  unlessEmpty(func(_ context.Context, j *job) error { return j.builder.finishRecords() }),
	Copy:   copyRecords,
	Verify: verifyRecords,
}

var tableFiles = Component{
	Name:  tableComponent,
	Write: unlessEmpty(func(ctx context.Context, j *job) error { return j.builder.writeTable(ctx) }),
	Verify: func(v *verifier, segment int, _ *openFile) error {
		return eachEntry(v, segment, v.Note)
	},
}

var nameFiles = Component{
	Name: namesComponent,
	Write: unlessEmpty(func(ctx context.Context, j *job) error {
		if !j.manifest.Named {
			return nil
		}
		return j.builder.writeNames(ctx)
	}),
	Verify: func(v *verifier, segment int, _ *openFile) error {
		return eachEntry(v, segment, func(rec record, entryErr error) error {
			if entryErr != nil {
				return nil // the table's check lists it
			}
			return v.Note(rec, v.View(func() error {
				_, err := v.segments[segment].name(int(rec.position))
				return err
			}))
		})
	},
}

// unlessEmpty skips write for a segment without documents and deletions.
func unlessEmpty(write func(context.Context, *job) error) func(context.Context, *job) error {
	return func(ctx context.Context, j *job) error {
		if j.builder.length() == 0 {
			return nil
		}
		return write(ctx, j)
	}
}

func copyRecords(c *copier, f *openFile) (fileMeta, error) {
	g := c.source.segments[slices.IndexFunc(c.source.segments, func(g *segment) bool { return g.data == f })]
	meta := f.fileMeta
	if meta.Adopted {
		meta.Name = fileName(adoptedEnding, g.Number)
	}
	if err := f.checkPresent(); err != nil {
		return meta, err
	}
	return meta, c.copyFile(meta.Name, g.DataBytes, f.read)
}

// eachEntry visits every entry of a segment's table, with the damage that it has.
func eachEntry(v *verifier, segment int, visit func(rec record, entryErr error) error) error {
	g := v.segments[segment]
	for position := range g.table.length {
		rec := noRecord
		err := v.View(func() (err error) {
			if rec, err = v.recordAt(segment, position); err != nil && !g.dense() {
				rec = noRecord // the id itself may be what is damaged
			}
			return err
		})
		if errors.Is(err, ErrClosed) {
			return err
		}
		if err := cmp.Or(visit(rec, err), v.meter.ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}

func verifyRecords(v *verifier, segment int, f *openFile) error {
	g := v.segments[segment]
	records := spill[record]{scratch: vfs.TemporaryScratch}
	defer records.close()
	checkPadding := !f.Adopted
	err := eachEntry(v, segment, func(rec record, entryErr error) error {
		if entryErr != nil {
			checkPadding = false // the entry's record would look like dirty padding
		} else if rec.place != tombstone {
			return records.add(rec)
		}
		return nil
	})
	if err == nil {
		err = v.Note(noRecord, checkSize(f, g.DataBytes))
	}
	if err == nil {
		err = records.sort(v.meter.ctx, inFileOrder)
	}
	if err != nil {
		return err
	}
	return checkData(v, g, &records, checkPadding)
}

func checkSize(f *openFile, want int64) error {
	if err := f.checkPresent(); err != nil {
		return err
	}
	info, err := f.handle.Stat()
	switch {
	case errors.Is(err, os.ErrClosed):
		return errStoreClosed
	case err != nil:
		return err
	case info.Size() < want, info.Size() > want && !f.Adopted:
		return f.damaged("the file has %d bytes, expected %d", info.Size(), want)
	}
	return nil
}

// checkData reads a data file's records, which are in file order, and the padding between them.
func checkData(v *verifier, g *segment, records *spill[record], checkPadding bool) error {
	f := fetcher{meter: &v.meter}
	if err := v.View(func() error { f.ahead = newReadAhead(g.data); return nil }); err != nil {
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
		return f.add(g.data, start, size, func(data []byte, err error) error {
			if errors.Is(err, ErrCorrupt) {
				return nil // checkSize has listed it
			}
			if err == nil && !allZero(data) {
				err = g.data.damaged("the padding at byte %d is not zero; no document is affected", start)
			}
			return v.Note(noRecord, err)
		})
	}
	err := records.each(v.meter.ctx, func(rec record) error {
		offset, size := rec.place.offset(), v.RecordBytes(rec.place.count())
		if err := padTo(offset); err != nil {
			return err
		}
		end = max(end, offset+int64(size))
		return f.add(g.data, offset, size, func(data []byte, err error) error {
			return v.Note(rec, g.data.verify(data, rec.checksum, err))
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
