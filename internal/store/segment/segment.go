// Package segment reads and writes the immutable files of one segment: its records, its table of
// locations and its names. It opens the files of other components too, but does not look into them.
package segment

import (
	"errors"
	"slices"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/codec"
	"github.com/gdsembed/gdsembed/internal/store/damage"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
)

// Segment is a segment of one snapshot, with its open files.
type Segment struct {
	manifest.Segment
	Files Files
	// These are zero in a segment without entries.
	Data         *File
	Table, names table
}

// OpenSegment opens a segment of the store that m describes. It shares what files it can with
// earlier, which may be nil. A missing data file is no error, since the other segments can be read.
func (o Opener) OpenSegment(m manifest.Manifest, meta manifest.Segment, earlier *Segment) (_ *Segment, err error) {
	g := &Segment{Segment: meta}
	var known Files
	if earlier != nil {
		known = earlier.Files
	}
	if g.Files, err = o.OpenAll(meta.Files, known); err != nil || meta.Entries == 0 {
		return g, err
	}
	g.Data = g.Files.Of(manifest.DataComponent)
	g.Table, err = openTable(g.Files.Of(manifest.TableComponent), tableLayout(m.UUID, meta))
	if err == nil && m.Named {
		g.names, err = openTable(g.Files.Of(manifest.NamesComponent), namesLayout(m.UUID, meta))
	}
	if err != nil {
		return nil, errors.Join(err, g.Files.Release())
	}
	return g, nil
}

// SameRecords reports whether two snapshots' segments have the very same records, table and names.
func (g *Segment) SameRecords(other *Segment) bool {
	return g.Data == other.Data && g.Table.file == other.Table.file && g.names.file == other.names.file
}

// SameFiles reports whether two snapshots' segments share all of their files.
func (g *Segment) SameFiles(other *Segment) bool { return slices.Equal(g.Files, other.Files) }

// DiskBytes returns the size of the segment's files.
func (g *Segment) DiskBytes() int64 {
	size := g.DataBytes
	for _, f := range g.Files {
		size += int64(len(f.Mapped))
	}
	return size
}

// Holds reports whether an entry that passed its check also describes a possible record.
func (g *Segment) Holds(c *codec.Codec, p Place) bool {
	size := c.RecordBytes(p.Count())
	return size <= base.MaxRecordBytes && p.Offset()%RecordAlign == 0 && p.Offset()+int64(size) <= g.DataBytes
}

// Name returns the name at a position of the location table, or "" in a store of numeric ids.
func (g *Segment) Name(position int) (string, error) {
	if g.names.file == nil {
		return "", nil
	}
	e, err := g.names.At(position)
	if err != nil {
		return "", err
	}
	if end := e.Place.Offset() + int64(e.Place.Count()); end <= int64(len(g.names.text)) {
		if text := g.names.text[e.Place.Offset():end]; damage.Checksum(text) == e.Checksum {
			return string(text), nil
		}
	}
	return "", g.names.file.Damaged("name %d fails its checksum", position)
}

// Resolve returns the id that this segment gives a name, or -1.
func (g *Segment) Resolve(name string) (int64, error) {
	if g.Entries == 0 {
		return -1, nil
	}
	want := damage.Checksum([]byte(name))
	next, err := g.names.Seek(nameKey(want, 0))
	for ; err == nil && next < g.names.Length; next++ {
		e, err := g.names.At(next)
		hash, position := splitNameKey(e.Key)
		if err != nil || hash != want {
			return -1, err
		}
		if position >= g.names.Length {
			return -1, g.names.DamagedEntry(next)
		}
		if found, err := g.Name(position); err != nil {
			return -1, err
		} else if found == name {
			return g.Table.IDAt(position)
		}
	}
	return -1, err
}
