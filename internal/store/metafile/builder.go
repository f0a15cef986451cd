package metafile

import (
	"cmp"
	"context"
	"encoding/binary"
	"io"

	"github.com/gdsembed/gdsembed/internal/store/spill"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

// batchesAtOnce is the most batches that are processed while more objects are added.
const batchesAtOnce = 4

// Builder collects the objects of one file, in any order. Its heap does not grow with their number.
// It is for one goroutine at a time.
type Builder struct {
	scratch func() (*vfs.File, error)
	count   uint32
	filling *batch
	working []*batch // oldest first

	entries      spill.List[entry]
	blocks, runs spill.List[byte]
	runEnds      []int
}

// NewBuilder returns a builder that gets its temporary files from scratch.
func NewBuilder(scratch func() (*vfs.File, error)) *Builder {
	b := &Builder{scratch: scratch, filling: new(batch)}
	b.entries.Scratch, b.blocks.Scratch, b.runs.Scratch = scratch, scratch, scratch
	return b
}

// Empty reports whether nothing was added. A nil builder is empty.
func (b *Builder) Empty() bool { return b == nil || b.count == 0 }

// Add adds a document's object, which is the output of [metadata.Object.AppendCompact]. Each id is added once.
func (b *Builder) Add(id int64, object []byte) error {
	current := b.filling
	current.objects = append(append(current.objects, object...), '\n')
	current.entries = append(current.entries, entry{id: id, arrival: b.count})
	b.count++
	if len(current.objects) < spill.HeapBytes {
		return nil
	}
	current.done = make(chan struct{})
	go func() {
		defer close(current.done)
		current.process()
	}()
	b.working, b.filling = append(b.working, current), new(batch)
	if len(b.working) <= batchesAtOnce {
		b.filling.objects = make([]byte, 0, cap(current.objects))
		return nil
	}
	oldest := b.working[0]
	b.working = b.working[1:]
	err := b.keep(oldest)
	*b.filling = batch{objects: oldest.objects[:0], entries: oldest.entries[:0], blocks: oldest.blocks[:0], run: oldest.run[:0]}
	return err
}

// keep waits for a batch, and moves its results to the temporary files.
func (b *Builder) keep(processed *batch) error {
	if processed.done != nil {
		<-processed.done
	}
	for i := range processed.entries {
		processed.entries[i].place += uint64(b.blocks.Length) << 16
	}
	b.runEnds = append(b.runEnds, b.runs.Length+len(processed.run))
	return cmp.Or(b.entries.Add(processed.entries...), b.blocks.Add(processed.blocks...), b.runs.Add(processed.run...))
}

// Rows visits the id of each row of a file, in ascending order.
type Rows func(visit func(id int64) error) error

// Write writes the file, and returns its Check. If rows is nil, the file has a row for each object, and lists
// their ids. Otherwise rows must include every id that was added, and the file lists no ids. Write runs under vfs.Guard.
func (b *Builder) Write(ctx context.Context, w io.Writer, rows Rows) (check uint32, err error) {
	b.filling.process()
	for _, processed := range append(b.working, b.filling) {
		if err := b.keep(processed); err != nil {
			return 0, err
		}
	}
	if err := b.entries.Sort(ctx, func(x, y entry) int { return cmp.Compare(x.id, y.id) }); err != nil {
		return 0, err
	}
	out := &output{w: w}
	if err := out.copySection(ctx, &b.blocks); err != nil {
		return 0, err
	}
	rowOf := spill.List[uint32]{Scratch: b.scratch}
	defer rowOf.Close()
	count, err := b.writeRows(ctx, out, rows, &rowOf)
	if err != nil {
		return 0, err
	}
	if err := b.writeIndex(ctx, out, count, &rowOf); err != nil {
		return 0, err
	}
	return out.finish()
}

// writeRows writes the places and the ids, and fills rowOf with the row of each arrival.
func (b *Builder) writeRows(ctx context.Context, out *output, rows Rows, rowOf *spill.List[uint32]) (count int, err error) {
	if err := b.entries.Each(ctx, func(entry) error { return rowOf.Add(0) }); err != nil {
		return 0, err
	}
	entries, entriesErr := b.entries.Slice()
	rowAt, rowsErr := rowOf.Slice()
	if err := cmp.Or(entriesErr, rowsErr); err != nil {
		return 0, err
	}
	ownIDs := rows == nil
	if ownIDs {
		rows = func(visit func(int64) error) error {
			return b.entries.Each(ctx, func(e entry) error { return visit(e.id) })
		}
	}
	var word [8]byte
	err = rows(func(id int64) error {
		place := uint64(noObject)
		if len(entries) > 0 && entries[0].id == id {
			place, rowAt[entries[0].arrival], entries = entries[0].place, uint32(count), entries[1:]
		}
		count++
		return out.write(binary.LittleEndian.AppendUint64(word[:0], place))
	})
	if err = cmp.Or(err, out.endSection()); err == nil && ownIDs {
		err = rows(func(id int64) error { return out.write(binary.LittleEndian.AppendUint64(word[:0], uint64(id))) })
	}
	return count, cmp.Or(err, out.endSection())
}

// Close waits for the builder's goroutines, and frees its temporary files.
func (b *Builder) Close() {
	for _, processed := range b.working {
		<-processed.done
	}
	b.entries.Close()
	b.blocks.Close()
	b.runs.Close()
	b.working, b.filling = nil, nil
}
