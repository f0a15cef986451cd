package store

import (
	"errors"
	"slices"

	"github.com/gdsembed/gdsembed/internal/codec"
)

// segment is a segment of one snapshot, with its open files.
type segment struct {
	segmentMeta
	files openFiles
	// These are zero in a segment without entries.
	data         *openFile
	table, names table
}

// openSegment opens a segment of the store that m describes. It shares what files it can with
// earlier, which may be nil. A missing data file is no error, since the other segments can be read.
func (o opener) openSegment(m manifest, meta segmentMeta, earlier *segment) (_ *segment, err error) {
	g := &segment{segmentMeta: meta}
	var known openFiles
	if earlier != nil {
		known = earlier.files
	}
	if g.files, err = o.openAll(meta.Files, known); err != nil || meta.Entries == 0 {
		return g, err
	}
	g.data = g.files.of(dataComponent)
	g.table, err = openTable(g.files.of(tableComponent), tableLayout(m.UUID, meta))
	if err == nil && m.Named {
		g.names, err = openTable(g.files.of(namesComponent), namesLayout(m.UUID, meta))
	}
	if err != nil {
		return nil, errors.Join(err, g.files.release())
	}
	return g, nil
}

// sameRecords reports whether two snapshots' segments have the very same records, table and names.
func (g *segment) sameRecords(other *segment) bool {
	return g.data == other.data && g.table.file == other.table.file && g.names.file == other.names.file
}

// sameFiles reports whether two snapshots' segments share all of their files.
func (g *segment) sameFiles(other *segment) bool { return slices.Equal(g.files, other.files) }

// diskBytes returns the size of the segment's files.
func (g *segment) diskBytes() int64 {
	size := g.DataBytes
	for _, f := range g.files {
		size += int64(len(f.mapped))
	}
	return size
}

// holds reports whether an entry that passed its check also describes a possible record.
func (g *segment) holds(c *codec.Codec, p place) bool {
	size := c.RecordBytes(p.count())
	return size <= MaxRecordBytes && p.offset()%recordAlign == 0 && p.offset()+int64(size) <= g.DataBytes
}

// name returns the name at a position of the location table, or "" in a store of numeric ids.
func (g *segment) name(position int) (string, error) {
	if g.names.file == nil {
		return "", nil
	}
	e, err := g.names.at(position)
	if err != nil {
		return "", err
	}
	if end := e.place.offset() + int64(e.place.count()); end <= int64(len(g.names.text)) {
		if text := g.names.text[e.place.offset():end]; checksum(text) == e.checksum {
			return string(text), nil
		}
	}
	return "", g.names.file.damaged("name %d fails its checksum", position)
}

// resolve returns the id that this segment gives a name, or -1.
func (g *segment) resolve(name string) (int64, error) {
	want := checksum([]byte(name))
	next, err := g.names.seek(nameKey(want, 0))
	for ; err == nil && next < g.names.length; next++ {
		e, err := g.names.at(next)
		hash, position := splitNameKey(e.key)
		if err != nil || hash != want {
			return -1, err
		}
		if position >= g.names.length {
			return -1, g.names.damagedEntry(next)
		}
		if found, err := g.name(position); err != nil {
			return -1, err
		} else if found == name {
			return g.table.idAt(position)
		}
	}
	return -1, err
}
