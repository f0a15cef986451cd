package store

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/google/uuid"
)

// pending is an entry that waits for its table to be written.
type pending struct {
	id       int64
	place    place
	name     place // in builder.text
	checksum uint32
	ordinal  uint32 // how many documents were added before it
}

func (p pending) entry() entry { return entry{uint64(p.id), p.place, p.checksum} }

// builder collects the documents and deletions of one new segment, in any order. The records go
// straight to the data file. After seal, the components write the segment's files.
type builder struct {
	output
	store   uuid.UUID
	meta    segmentMeta
	records *openFile // the data file, for reading

	data      packer // unused for an adopted file
	entries   spill[pending]
	text      spill[byte]
	documents uint32
	tokens    int64
	unsorted  bool // whether the ids have ever failed to ascend
}

// newBuilder starts a segment of the store that m describes. If adopted is not nil, that file holds
// the segment's records. Otherwise the builder writes them.
func newBuilder(out output, m manifest, number, newest uint64, adopted *openFile) (_ *builder, err error) {
	b := &builder{output: out, store: m.UUID, records: adopted, meta: segmentMeta{Number: number, Newest: newest, LastID: -1}}
	b.entries.scratch, b.text.scratch = b.dir.Scratch, b.dir.Scratch
	if adopted != nil {
		return b, nil
	}
	name := fileName(dataComponent, number) + b.suffix
	b.created, b.data.tight = []string{name}, m.Encoding != nil
	if b.data.file, err = b.dir.Create(name); err != nil {
		return nil, err
	}
	b.records = dataFileOf(b.data.file.OS())
	return b, nil
}

// writeGently makes the builder leave the disk to readers, and call pause before each write.
func (b *builder) writeGently(pause func()) { b.data.gentle, b.data.beforeWrite = true, pause }

// length is the number of documents and deletions so far.
func (b *builder) length() int { return b.entries.length }

// each visits the documents and deletions. After seal they come in the order of the table.
func (b *builder) each(ctx context.Context, visit func(entry) error) error {
	return b.entries.each(ctx, func(p pending) error { return visit(p.entry()) })
}

// result returns the manifest's entry for the finished segment, or no entry if it has no files.
func (b *builder) result() []segmentMeta {
	if len(b.files) == 0 {
		return nil
	}
	meta := b.meta
	meta.Files = b.files
	return []segmentMeta{meta}
}

// put has fill write a document's record, of size bytes, and adds its entry.
func (b *builder) put(id int64, name string, tokens, size int, fill func(record []byte)) error {
	offset, record, err := b.data.reserve(size)
	if err != nil {
		return err
	}
	fill(record)
	return b.add(id, name, placeOf(offset, tokens), checksum(record))
}

func (b *builder) add(id int64, name string, at place, sum uint32) error {
	if b.entries.length == MaxDocuments {
		return errTooManyDocuments
	}
	if b.entries.length == 0 {
		b.meta.FirstID, b.meta.LastID = id, id
	} else if id <= b.meta.LastID {
		b.unsorted = true
	}
	b.meta.FirstID, b.meta.LastID = min(b.meta.FirstID, id), max(b.meta.LastID, id)
	p := pending{id, at, placeOf(int64(b.text.length), len(name)), sum, b.documents}
	if at != tombstone {
		b.documents++
		b.tokens += int64(at.count())
	}
	if err := b.text.add([]byte(name)...); err != nil {
		return err
	}
	return b.entries.add(p)
}

var errTooManyDocuments = invalid.Errorf("a store is limited to %d documents; split the corpus", MaxDocuments)

// seal ends the adding, sorts the entries by id, and refuses an id that occurs twice. It and the
// methods that write files run under vfs.Guard.
func (b *builder) seal(ctx context.Context) error {
	b.meta.Entries, b.meta.NameBytes = int64(b.entries.length), int64(b.text.length)
	if !b.unsorted {
		return nil
	}
	return b.sortEntries(ctx)
}

// finishRecords completes and syncs the data file, or lists the adopted one.
func (b *builder) finishRecords() (err error) {
	if b.data.file == nil {
		b.files = append(b.files, fileMeta{Component: dataComponent, Name: b.records.path, Adopted: true})
		return nil
	}
	if b.meta.DataBytes, err = b.data.finish(); err != nil {
		return err
	}
	b.files = append(b.files, fileMeta{Component: dataComponent, Name: fileName(dataComponent, b.meta.Number)})
	return b.data.file.Sync()
}

// writeTable writes the location table of a sealed segment.
func (b *builder) writeTable(ctx context.Context) error {
	return b.addOwnFile(tableComponent, func(w io.Writer) error {
		return tableLayout(b.store, b.meta).write(w, func(visit func(entry) error) error { return b.each(ctx, visit) })
	})
}

// addOwnFile writes a file that checks itself, and so needs no Check in the manifest.
func (b *builder) addOwnFile(component string, fill func(io.Writer) error) error {
	return b.addFile(component, []uint64{b.meta.Number}, func(w io.Writer) (uint32, error) { return 0, fill(w) })
}

func (b *builder) sortEntries(ctx context.Context) error {
	err := b.entries.sort(ctx, func(x, y pending) int {
		return cmp.Or(cmp.Compare(x.id, y.id), cmp.Compare(x.ordinal, y.ordinal))
	})
	if err != nil {
		return err
	}
	text, err := b.text.slice()
	if err != nil {
		return err
	}
	last := pending{id: -1}
	return b.entries.each(ctx, func(p pending) error {
		if p.id == last.id {
			return conflict(text, last, p)
		}
		last = p
		return nil
	})
}

func (p pending) nameIn(text []byte) []byte { return text[p.name.offset():][:p.name.count()] }

func conflict(text []byte, x, y pending) error {
	name := cmp.Or(string(x.nameIn(text)), string(y.nameIn(text)))
	if x.place == tombstone || y.place == tombstone {
		return invalid.Errorf("document %s is both put and deleted in one transaction; Put alone replaces it", base.Label(x.id, name))
	}
	return &DuplicateError{ID: x.id, Name: name, First: int64(min(x.ordinal, y.ordinal)), Second: int64(max(x.ordinal, y.ordinal))}
}

// writeNames writes the names file of a sealed segment, and refuses a name that occurs twice.
func (b *builder) writeNames(ctx context.Context) error {
	text, err := b.text.slice()
	if err != nil {
		return err
	}
	list := spill[uint64]{scratch: b.dir.Scratch}
	defer list.close()
	err = b.entries.each(ctx, func(p pending) error { return list.add(nameKey(checksum(p.nameIn(text)), list.length)) })
	if err != nil {
		return err
	}
	if err := list.sort(ctx, cmp.Compare); err != nil {
		return err
	}
	keys, err := list.slice()
	if err != nil {
		return err
	}
	if err := b.checkNames(keys, text); err != nil {
		return err
	}
	return b.addOwnFile(namesComponent, func(w io.Writer) error {
		err := namesLayout(b.store, b.meta).write(w, func(visit func(entry) error) error {
			position := -1
			return b.entries.each(ctx, func(p pending) error {
				position++
				return visit(entry{keys[position], p.name, checksum(p.nameIn(text))})
			})
		})
		if err == nil {
			_, err = w.Write(text)
		}
		return err
	})
}

// checkNames looks for equal names in each run of sorted keys that share a hash.
func (b *builder) checkNames(keys []uint64, text []byte) error {
	entries, err := b.entries.slice()
	if err != nil {
		return err
	}
	var run []pending
	for group := range runs(keys, func(key uint64) uint64 { return key >> 32 }) {
		if len(group) == 1 {
			continue
		}
		run = run[:0]
		for _, key := range group {
			_, position := splitNameKey(key)
			p := entries[position]
			if p.place == tombstone {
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

func (b *builder) close() {
	b.entries.close()
	b.text.close()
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

func (e *DuplicateError) Unwrap() error { return ErrInvalid }
