package metafile

import (
	"cmp"
	"context"
	"encoding/binary"

	"github.com/gdsembed/gdsembed/internal/store/segment"
	"github.com/gdsembed/gdsembed/internal/store/spill"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

// batchesAtOnce is the most batches that are processed while more objects are added.
const batchesAtOnce = 2

// Builder writes one file, whose objects may come in any order. Its heap does not grow with their number.
// It is for one goroutine at a time.
type Builder struct {
	scratch func() (*vfs.File, error)
	file    *segment.GrowingFile
	out     output
	count   uint32
	filling *batch
	working []*batch // oldest first

	entries spill.List[entry]
	runs    spill.List[byte]
	runEnds []int
}

// NewBuilder returns a builder of a new segment's file of a component.
func NewBuilder(seg *segment.Builder, component string) *Builder {
	b := &Builder{scratch: seg.Dir.Scratch, file: seg.GrowingFile(component), filling: new(batch)}
	b.out.w, b.entries.Scratch, b.runs.Scratch = b.file, b.scratch, b.scratch
	return b
}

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

// keep waits for a batch, writes its blocks, and moves its other results to temporary files.
func (b *Builder) keep(processed *batch) error {
	if processed.done != nil {
		<-processed.done
	}
	for i := range processed.entries {
		processed.entries[i].place += uint64(b.out.footer.Sizes[blocksSection]) << 16
	}
	b.runEnds = append(b.runEnds, b.runs.Length+len(processed.run))
	return cmp.Or(b.entries.Add(processed.entries...), b.out.write(processed.blocks), b.runs.Add(processed.run...))
}

// Rows visits the id of each row of a file, in ascending order.
type Rows func(visit func(id int64) error) error

// Finish completes the file, and adds it to the segment. A builder that is nil or has no objects writes no file.
// If rows is nil, the file has a row for each object, and lists their ids. Otherwise rows must include every id
// that was added, and the file lists no ids. Finish runs under vfs.Guard.
func (b *Builder) Finish(ctx context.Context, rows Rows) error {
	if b == nil || b.count == 0 {
		return nil
	}
	b.filling.process()
	for _, processed := range append(b.working, b.filling) {
		if err := b.keep(processed); err != nil {
			return err
		}
	}
	if err := cmp.Or(b.out.endSection(), b.entries.Sort(ctx, func(x, y entry) int { return cmp.Compare(x.id, y.id) })); err != nil {
		return err
	}
	rowOf := spill.List[uint32]{Scratch: b.scratch}
	defer rowOf.Close()
	count, err := b.writeRows(ctx, &b.out, rows, &rowOf)
	if err != nil {
		return err
	}
	if err := b.writeIndex(ctx, &b.out, count, &rowOf); err != nil {
		return err
	}
	check, err := b.out.finish()
	if err != nil {
		return err
	}
	return b.file.Finish(check)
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

// Close waits for the builder's goroutines, and closes its files.
func (b *Builder) Close() {
	for _, processed := range b.working {
		<-processed.done
	}
	b.entries.Close()
	b.file.Close()
	b.runs.Close()
	b.working, b.filling = nil, nil
}
