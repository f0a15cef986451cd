package index

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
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
}

// segment is a segment's open files.
type segment struct {
	segmentMeta
	table, names table
	data         dataFile
}

func openSegment(dir string, m manifest, meta segmentMeta) (_ *segment, err error) {
	g := &segment{segmentMeta: meta}
	g.table, err = openTable(meta.path(dir, tableSuffix), tableLayout(m.UUID, meta))
	if err == nil && m.Named {
		g.names, err = openTable(meta.path(dir, namesSuffix), namesLayout(m.UUID, meta))
	}
	if err == nil {
		g.data.path = meta.dataPath(dir)
		g.data.file, _, err = openRegular(g.data.path)
		if errors.Is(err, os.ErrNotExist) {
			err = nil // the other segments can still be read
		}
	}
	if err != nil {
		g.close()
		return nil, err
	}
	return g, nil
}

func (m segmentMeta) dataPath(dir string) string {
	switch {
	case m.Adopted == "":
		return m.path(dir, dataSuffix)
	case filepath.IsAbs(m.Adopted):
		return m.Adopted
	}
	return filepath.Join(dir, m.Adopted)
}

func (g *segment) close() error {
	err := errors.Join(g.table.file.close(), g.names.file.close())
	if g.data.file != nil {
		err = errors.Join(err, g.data.file.Close())
	}
	return err
}

// holds reports whether an entry that passed its check also describes a possible record.
func (g *segment) holds(shape Shape, p place) bool {
	size := shape.RecordBytes(p.count())
	return size <= MaxRecordBytes && p.offset()%recordAlign == 0 && p.offset()+int64(size) <= g.DataBytes
}

// dataFile is a file of records.
type dataFile struct {
	path string
	file *os.File // nil if the file is missing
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
	return fmt.Errorf("document %s: %w", label(id, name), err)
}
