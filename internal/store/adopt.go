package store

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"unicode/utf8"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/half"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/internal/store/commit"
	"github.com/gdsembed/gdsembed/internal/store/component"
	"github.com/gdsembed/gdsembed/internal/store/damage"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
	"github.com/gdsembed/gdsembed/internal/store/segment"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

// AdoptOptions names the files of an ESPN index.
type AdoptOptions struct {
	// Data is the file of zero-padded records.
	Data string
	// Offsets is the JSON array of {"doc_id", "offset_size", "io_size"}: each record's id, byte
	// offset and padded size. The store has string ids unless every doc_id is a plain decimal.
	Offsets string
	// Shape gives the widths, which ESPN's files do not record.
	Shape base.Shape
	// Model, if set, names the model that made the vectors.
	Model string
	// Progress, if set, is called with the bytes of records read so far and in all.
	Progress func(done, total int64)
}

// adopter writes the table of an adopted file.
type adopter struct {
	AdoptOptions
	data    *segment.File
	size    int64
	tx      *commit.Transaction
	segment *segment.Builder
	meter   segment.Meter
}

// Adopt creates a store in dir that reads an ESPN data file where it lies.
func Adopt(ctx context.Context, fs vfs.FS, dir string, opts AdoptOptions) (err error) {
	a := adopter{AdoptOptions: opts, meter: segment.Meter{Ctx: ctx, Report: opts.Progress}}
	if err := opts.Shape.Validate(); err != nil {
		return err
	}
	path, err := filepath.Abs(opts.Data)
	if err != nil {
		return err
	}
	if !utf8.ValidString(path) {
		return invalid.Errorf("the path %q is not UTF-8; rename the file", path)
	}
	file, info, err := vfs.OpenRegular(path)
	if err != nil {
		return err
	}
	defer file.Close()
	a.data, a.size = segment.DataFileOf(file), info.Size()
	if a.tx, err = commit.Create(fs, dir, opts.Shape, commit.CreateOptions{Model: opts.Model}); err != nil {
		return err
	}
	defer func() { _ = a.tx.End() }() // a file that cannot be removed does not undo a commit
	if err := a.tx.Dir.StartGrowing(); err != nil {
		return err
	}
	if err := readOffsets(ctx, a.Offsets, a.survey); err != nil {
		return err
	}
	if a.segment, err = a.tx.NewSegment(a.tx.Manifest.Generation, a.data); err != nil {
		return err
	}
	defer a.segment.Close()
	a.segment.Meta.DataBytes = a.size
	if err := vfs.Guard(func() error { return a.writeTable(ctx) }); err != nil {
		return err
	}
	return a.tx.Publish(ctx)
}

// survey is the first pass over the offsets. It settles the kind of ids, and finds most mistakes
// before any data is read.
func (a *adopter) survey(e espnEntry) error {
	if _, ok := e.number(); !ok {
		a.tx.Manifest.Named = true
	}
	a.meter.Total += e.size
	return a.check(e)
}

func (a *adopter) check(e espnEntry) error {
	least := int64(a.Shape.RecordBytes(0))
	switch {
	case e.offset%segment.RecordAlign != 0:
		return invalid.Errorf("offset_size %d is not a multiple of %d; expected an offset in bytes", e.offset, segment.RecordAlign)
	case e.size < least || e.size > base.MaxRecordBytes:
		return invalid.Errorf("io_size is %d, expected from %d (the CLS vector) to %d bytes", e.size, least, base.MaxRecordBytes)
	case e.offset > min(a.size, manifest.MaxFileBytes)-e.size:
		return invalid.Errorf("%d bytes at offset %d pass the end of %s, which has %d; the file is truncated or the wrong one",
			e.size, e.offset, a.Data, a.size)
	}
	return nil
}

func (a *adopter) writeTable(ctx context.Context) error {
	f := segment.Fetcher{Meter: &a.meter}
	var readErr error // kept apart from readOffsets' errors, which name the wrong entry for it
	err := readOffsets(ctx, a.Offsets, func(e espnEntry) error {
		if err := a.check(e); err != nil {
			return err
		}
		readErr = f.Add(a.data, e.offset, int(e.size), func(padded []byte, err error) error {
			if err == nil {
				err = a.add(e, padded)
			}
			if err != nil {
				return fmt.Errorf("%s, offset %d: %w", a.Data, e.offset, err)
			}
			return nil
		})
		return readErr
	})
	if readErr != nil {
		return readErr
	}
	if err != nil {
		return err
	}
	if err := f.Flush(); err != nil {
		return err
	}
	if a.segment.Length() == 0 {
		return invalid.Errorf("%s lists no documents", a.Offsets)
	}
	a.tx.Manifest.Segments, err = a.tx.FinishSegment(ctx, component.Job{Builder: a.segment})
	if _, ok := errors.AsType[*segment.DuplicateError](err); ok {
		return fmt.Errorf("%s: %w", a.Offsets, err)
	}
	return err
}

func (a *adopter) add(e espnEntry, padded []byte) error {
	id, _ := e.number()
	name := ""
	if a.tx.Manifest.Named {
		name = e.id
	}
	tokens, row := 0, half.Bytes*a.Shape.BOW
	if row > 0 {
		tokens = (len(padded) - a.Shape.RecordBytes(0)) / row
	}
	if !segment.AllZero(padded[a.Shape.RecordBytes(tokens):]) {
		return invalid.Errorf("document %s does not end with a whole row for CLS width %d and BOW width %d; check the widths",
			base.Label(id, name), a.Shape.CLS, a.Shape.BOW)
	}
	for tokens > 0 && segment.AllZero(padded[a.Shape.RecordBytes(tokens-1):][:row]) {
		tokens--
	}
	record := padded[:a.Shape.RecordBytes(tokens)]
	doc := a.Shape.Document(id, name, record)
	if err := a.Shape.Check(doc); err != nil {
		return err
	}
	was, err := a.tx.Identify(doc)
	if err != nil {
		return err
	}
	a.tx.Admit(doc, was)
	return a.segment.Add(was.ID, name, segment.PlaceOf(e.offset, tokens), damage.Checksum(record))
}

// number returns the id as a number, if printing that gives the same text back.
func (e espnEntry) number() (int64, bool) {
	id, err := strconv.ParseInt(e.id, 10, 64)
	return id, err == nil && id >= 0 && strconv.FormatInt(id, 10) == e.id
}
