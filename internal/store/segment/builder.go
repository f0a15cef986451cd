package segment

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/internal/store/damage"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
	"github.com/gdsembed/gdsembed/internal/store/spill"
	"github.com/google/uuid"
)

// pending is an entry that waits for its table to be written.
type pending struct {
	id       int64
	place    Place
	name     Place // in builder.text
	checksum uint32
	ordinal  uint32 // how many documents were added before it
}

func (p pending) entry() Entry { return Entry{uint64(p.id), p.place, p.checksum} }

// Builder collects the documents and deletions of one new segment, in any order. The records go
// straight to the data file. After Seal, the components write the segment's files.
type Builder struct {
	Output
	store   uuid.UUID
	Meta    manifest.Segment
	Records *File // the data file, for reading

	data      packer // unused for an adopted file
	entries   spill.List[pending]
	text      spill.List[byte]
	Documents uint32
	Tokens    int64
	unsorted  bool // whether the ids have ever failed to ascend
}

// NewBuilder starts a segment of the store that m describes. If adopted is not nil, that file holds
// the segment's records. Otherwise the builder writes them.
func NewBuilder(out Output, m manifest.Manifest, number, newest uint64, adopted *File) (_ *Builder, err error) {
	b := &Builder{Output: out, store: m.UUID, Records: adopted, Meta: manifest.Segment{Number: number, Newest: newest, LastID: -1}}
	b.entries.Scratch, b.text.Scratch = b.Dir.Scratch, b.Dir.Scratch
	if adopted != nil {
		return b, nil
	}
	name := manifest.FileName(manifest.DataComponent, number) + b.Suffix
	b.created, b.data.tight = []string{name}, m.Encoding != nil
	if b.data.file, err = b.Dir.Create(name); err != nil {
		return nil, err
	}
	b.Records = DataFileOf(b.data.file.OS())
	return b, nil
}

// WriteGently makes the builder leave the disk to readers, and call pause before each write.
func (b *Builder) WriteGently(pause func()) { b.data.gentle, b.data.beforeWrite = true, pause }

// Length is the number of documents and deletions so far.
func (b *Builder) Length() int { return b.entries.Length }

// Each visits the documents and deletions. After Seal they come in the order of the table.
func (b *Builder) Each(ctx context.Context, visit func(Entry) error) error {
	return b.entries.Each(ctx, func(p pending) error { return visit(p.entry()) })
}

// Result returns the manifest's entry for the finished segment, or no entry if it has no files.
func (b *Builder) Result() []manifest.Segment {
	if len(b.Files) == 0 {
		return nil
	}
	meta := b.Meta
	meta.Files = b.Files
	return []manifest.Segment{meta}
}

// Put has fill write a document's record, of size bytes, and adds its entry.
func (b *Builder) Put(id int64, name string, tokens, size int, fill func(record []byte)) error {
	offset, record, err := b.data.reserve(size)
	if err != nil {
		return err
	}
	fill(record)
	return b.Add(id, name, PlaceOf(offset, tokens), damage.Checksum(record))
}

// Add adds the entry of a record that is in the data file already, or a Tombstone.
func (b *Builder) Add(id int64, name string, at Place, sum uint32) error {
	if b.entries.Length == base.MaxDocuments {
		return ErrTooManyDocuments
	}
	if b.entries.Length == 0 {
		b.Meta.FirstID, b.Meta.LastID = id, id
	} else if id <= b.Meta.LastID {
		b.unsorted = true
	}
	b.Meta.FirstID, b.Meta.LastID = min(b.Meta.FirstID, id), max(b.Meta.LastID, id)
	p := pending{id, at, PlaceOf(int64(b.text.Length), len(name)), sum, b.Documents}
	if at != Tombstone {
		b.Documents++
		b.Tokens += int64(at.Count())
	}
	if err := b.text.Add([]byte(name)...); err != nil {
		return err
	}
	return b.entries.Add(p)
}

// ErrTooManyDocuments refuses a segment or a store past the limit.
var ErrTooManyDocuments = invalid.Errorf("a store is limited to %d documents; split the corpus", base.MaxDocuments)

// Seal ends the adding, sorts the entries by id, and refuses an id that occurs twice. It and the
// methods that write files run under vfs.Guard.
func (b *Builder) Seal(ctx context.Context) error {
	b.Meta.Entries, b.Meta.NameBytes = int64(b.entries.Length), int64(b.text.Length)
	if !b.unsorted {
		return nil
	}
	return b.sortEntries(ctx)
}

// FinishRecords completes and syncs the data file, or lists the adopted one.
func (b *Builder) FinishRecords() (err error) {
	if b.data.file == nil {
		b.Files = append(b.Files, manifest.File{Component: manifest.DataComponent, Name: b.Records.Path, Adopted: true})
		return nil
	}
	if b.Meta.DataBytes, err = b.data.finish(); err != nil {
		return err
	}
	b.Files = append(b.Files, manifest.File{Component: manifest.DataComponent, Name: manifest.FileName(manifest.DataComponent, b.Meta.Number)})
	return b.data.file.Sync()
}

// WriteTable writes the location table of a sealed segment.
func (b *Builder) WriteTable(ctx context.Context) error {
	return b.addOwnFile(manifest.TableComponent, func(w io.Writer) error {
		return tableLayout(b.store, b.Meta).write(w, func(visit func(Entry) error) error { return b.Each(ctx, visit) })
	})
}

// addOwnFile writes a file that checks itself, and so needs no Check in the manifest.
func (b *Builder) addOwnFile(component string, fill func(io.Writer) error) error {
	return b.AddFile(component, []uint64{b.Meta.Number}, func(w io.Writer) (uint32, error) { return 0, fill(w) })
}

func (b *Builder) sortEntries(ctx context.Context) error {
	err := b.entries.Sort(ctx, func(x, y pending) int {
		return cmp.Or(cmp.Compare(x.id, y.id), cmp.Compare(x.ordinal, y.ordinal))
	})
	if err != nil {
		return err
	}
	text, err := b.text.Slice()
	if err != nil {
		return err
	}
	last := pending{id: -1}
	return b.entries.Each(ctx, func(p pending) error {
		if p.id == last.id {
			return conflict(text, last, p)
		}
		last = p
		return nil
	})
}

func (p pending) nameIn(text []byte) []byte { return text[p.name.Offset():][:p.name.Count()] }

func conflict(text []byte, x, y pending) error {
	name := cmp.Or(string(x.nameIn(text)), string(y.nameIn(text)))
	if x.place == Tombstone || y.place == Tombstone {
		return invalid.Errorf("document %s is both put and deleted in one transaction; Put alone replaces it", base.Label(x.id, name))
	}
	return &DuplicateError{ID: x.id, Name: name, First: int64(min(x.ordinal, y.ordinal)), Second: int64(max(x.ordinal, y.ordinal))}
}

// WriteNames writes the names file of a sealed segment, and refuses a name that occurs twice.
func (b *Builder) WriteNames(ctx context.Context) error {
	text, err := b.text.Slice()
	if err != nil {
		return err
	}
	list := spill.List[uint64]{Scratch: b.Dir.Scratch}
	defer list.Close()
	err = b.entries.Each(ctx, func(p pending) error { return list.Add(nameKey(damage.Checksum(p.nameIn(text)), list.Length)) })
	if err != nil {
		return err
	}
	if err := list.Sort(ctx, cmp.Compare); err != nil {
		return err
	}
	keys, err := list.Slice()
	if err != nil {
		return err
	}
	if err := b.checkNames(keys, text); err != nil {
		return err
	}
	return b.addOwnFile(manifest.NamesComponent, func(w io.Writer) error {
		err := namesLayout(b.store, b.Meta).write(w, func(visit func(Entry) error) error {
			position := -1
			return b.entries.Each(ctx, func(p pending) error {
				position++
				return visit(Entry{keys[position], p.name, damage.Checksum(p.nameIn(text))})
			})
		})
		if err == nil {
			_, err = w.Write(text)
		}
		return err
	})
}

// checkNames looks for equal names in each run of sorted keys that share a hash.
func (b *Builder) checkNames(keys []uint64, text []byte) error {
	entries, err := b.entries.Slice()
	if err != nil {
		return err
	}
	var run []pending
	for group := range spill.Runs(keys, func(key uint64) uint64 { return key >> 32 }) {
		if len(group) == 1 {
			continue
		}
		run = run[:0]
		for _, key := range group {
			_, position := splitNameKey(key)
			p := entries[position]
			if p.place == Tombstone {
				continue
			}
			if i := slices.IndexFunc(run, func(q pending) bool { return bytes.Equal(p.nameIn(text), q.nameIn(text)) }); i >= 0 {
				return conflict(text, run[i], p)
			}
			run = append(run, p)
		}
	}
	return nil
}

// Close frees the builder's memory and descriptors. Its files stay.
func (b *Builder) Close() {
	b.entries.Close()
	b.text.Close()
	if b.data.file != nil {
		b.data.file.Close() // finishRecords has synced whatever matters
	}
}

// DuplicateError is returned by Commit and Adopt when a document is given twice. It wraps ErrInvalid.
type DuplicateError struct {
	ID            int64
	Name          string // empty unless the store has string ids
	First, Second int64  // which two Puts gave it, counting from 0
}

func (e *DuplicateError) Error() string {
	return fmt.Sprintf("duplicate id %s: rows %d and %d (counting from 0) both have it; give each document once",
		base.Label(e.ID, e.Name), e.First, e.Second)
}

func (e *DuplicateError) Unwrap() error { return base.ErrInvalid }
