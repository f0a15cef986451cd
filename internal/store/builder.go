package store

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"io"
	"slices"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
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

// builder writes the files of one new segment, from documents in any order.
type builder struct {
	dir    *vfs.Dir
	suffix string
	store  uuid.UUID
	named  bool
	meta   segmentMeta
	files  []string // that it may write, without the suffix

	data      packer // unused for an adopted file
	entries   spill[pending]
	text      spill[byte]
	documents uint32
	tokens    int64
	unsorted  bool // whether the ids have ever failed to ascend
}

// newBuilder starts a segment of the store that m describes. Its files' names end in suffix.
func newBuilder(dir *vfs.Dir, m manifest, meta segmentMeta, suffix string) (_ *builder, err error) {
	b := &builder{dir: dir, suffix: suffix, store: m.UUID, named: m.Named, meta: meta, files: m.filesOf(meta)}
	b.entries.scratch, b.text.scratch = dir.Scratch, dir.Scratch
	b.data.tight = m.Encoding != nil
	if meta.Adopted == "" {
		b.data.file, err = dir.Create(meta.file(dataSuffix) + suffix)
	}
	return b, err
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

// finish completes and syncs the files of a segment that has at least one entry. It runs under guard.
func (b *builder) finish(ctx context.Context) (_ segmentMeta, err error) {
	b.meta.Entries, b.meta.NameBytes = int64(b.entries.length), int64(b.text.length)
	if b.unsorted {
		if err := b.sortEntries(ctx); err != nil {
			return b.meta, err
		}
	}
	if b.named {
		if err := b.writeNames(ctx); err != nil {
			return b.meta, err
		}
	}
	err = writeFile(b.dir, b.meta.file(tableSuffix)+b.suffix, func(w io.Writer) error {
		return tableLayout(b.store, b.meta).write(w, func(visit func(entry) error) error {
			return b.entries.each(ctx, func(p pending) error { return visit(p.entry()) })
		})
	})
	if err != nil || b.data.file == nil {
		return b.meta, err
	}
	if b.meta.DataBytes, err = b.data.finish(); err != nil {
		return b.meta, err
	}
	return b.meta, b.data.file.Sync()
}

// sortEntries orders the entries by id, and refuses an id that occurs twice.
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

// writeNames writes the names file, and refuses a name that occurs twice.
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
	return writeFile(b.dir, b.meta.file(namesSuffix)+b.suffix, func(w io.Writer) error {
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
		b.data.file.Close() // finish has synced whatever matters
	}
}

// discard removes the files of a segment that will not be used, to free their space at once.
// A later sweep removes whatever it fails to.
func (b *builder) discard() {
	for _, name := range b.files {
		_ = b.dir.Remove(name + b.suffix)
	}
}

// writeFile creates, fills and syncs a file.
func writeFile(dir *vfs.Dir, name string, fill func(io.Writer) error) error {
	file, err := dir.Create(name)
	if err != nil {
		return err
	}
	defer file.Close()
	w := bufio.NewWriterSize(file, 64<<10)
	if err := fill(w); err != nil {
		return err
	}
	if err := w.Flush(); err != nil {
		return err
	}
	return file.Sync()
}
