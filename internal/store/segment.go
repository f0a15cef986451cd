package store

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/codec"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

// Segment describes one immutable data file of a store.
type Segment struct {
	// Number is never used for another segment of the same store.
	Number uint64 `json:"number"`
	// Newest is the latest generation whose writes the segment holds. A document is unchanged
	// since generation g if it is in a segment with Newest <= g.
	Newest uint64 `json:"newest"`
	// Path is the data file. A later commit may remove it: if it is gone, open the store again.
	Path string `json:"path"`
	// Adopted says that the file is someone else's, and is never changed or removed.
	Adopted bool `json:"adopted"`
	// Bytes is the size of the data file as it was committed. It is 0 for a segment of deletions.
	Bytes int64 `json:"bytes"`
	// Entries counts documents, including those that later segments replace, and deletions.
	Entries int64 `json:"entries"`
	// Damaged says that a merge met damage in the segment. Verify lists the documents; replace or
	// delete them, and compact.
	Damaged bool `json:"damaged,omitempty"`
}

// segment is a segment's open files. The snapshots that list it share it, so that a commit leaves
// its mappings, and the page tables behind them, in place.
type segment struct {
	segmentMeta
	table, names table
	data         dataFile
	users        atomic.Int64
}

func openSegment(folder *vfs.Folder, m manifest, meta segmentMeta) (_ *segment, err error) {
	g := &segment{segmentMeta: meta}
	g.users.Store(1)
	g.table, err = openTable(folder, meta.file(tableSuffix), tableLayout(m.UUID, meta))
	if err == nil && m.Named {
		g.names, err = openTable(folder, meta.file(namesSuffix), namesLayout(m.UUID, meta))
	}
	if err == nil {
		g.data.path = folder.Path(meta.dataFile())
		g.data.file, g.data.opened, err = regular(folder.Open(meta.dataFile()))
		if errors.Is(err, os.ErrNotExist) {
			err = nil // the other segments can still be read
		}
	}
	if err != nil {
		_ = g.release() // the first error is the one to report
		return nil, err
	}
	return g, nil
}

// unchanged reports whether meta describes this segment, and its names in folder still lead to the
// files that it opened. A restored copy can have the same number with other contents.
func (g *segment) unchanged(folder *vfs.Folder, meta segmentMeta) bool {
	meta.Damaged, meta.SketchSalt = g.Damaged, g.SketchSalt
	if meta != g.segmentMeta {
		return false
	}
	opened := []os.FileInfo{g.data.opened, g.table.opened, g.names.opened}
	for i, name := range meta.files(g.names.file != nil) {
		if !stillThere(folder, name, opened[i]) {
			return false
		}
	}
	return true
}

// stillThere reports whether a name leads to the file that was opened, or still to none if that is nil.
func stillThere(folder *vfs.Folder, name string, opened os.FileInfo) bool {
	now, err := folder.Stat(name)
	if opened == nil {
		return errors.Is(err, os.ErrNotExist)
	}
	return err == nil && os.SameFile(opened, now) && opened.ModTime().Equal(now.ModTime())
}

// release drops one reference. The last one closes the files.
func (g *segment) release() error {
	if g.users.Add(-1) > 0 {
		return nil
	}
	err := errors.Join(g.table.file.close(), g.names.file.close())
	if g.data.file != nil {
		err = errors.Join(err, g.data.file.Close())
	}
	return err
}

// holds reports whether an entry that passed its check also describes a possible record.
func (g *segment) holds(c *codec.Codec, p place) bool {
	size := c.RecordBytes(p.count())
	return size <= MaxRecordBytes && p.offset()%recordAlign == 0 && p.offset()+int64(size) <= g.DataBytes
}

// dataFile is a file of records.
type dataFile struct {
	path   string
	file   *os.File // nil if the file is missing
	opened os.FileInfo
}

func (d *dataFile) read(into []byte, offset int64) error {
	if len(into) == 0 {
		return nil
	}
	if d.file == nil {
		return missing(d.path, os.ErrNotExist)
	}
	_, err := d.file.ReadAt(into, offset)
	switch {
	case errors.Is(err, io.EOF):
		return damaged(d.path, "the file is cut short")
	case errors.Is(err, os.ErrClosed):
		return errStoreClosed
	}
	return err
}

// verify passes on the error of reading a record, or else checks the record.
func (d *dataFile) verify(record []byte, want uint32, readErr error) error {
	if readErr == nil && checksum(record) != want {
		return damaged(d.path, "checksum mismatch")
	}
	return readErr
}

func inDocument(id int64, name string, err error) error {
	return fmt.Errorf("document %s: %w", base.Label(id, name), err)
}
