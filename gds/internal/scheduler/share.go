package scheduler

import "github.com/gdsembed/gdsembed/internal/directio"

const shareBits = 13

// shareTable remembers which read last covered a block, so that a request for the same bytes can
// join a read in flight. It is only a hint: entries overwrite each other and are never removed,
// and find checks what it finds. Buffered reads are left out, as the page cache shares those.
type shareTable [1 << shareBits]struct {
	batch *batch
	read  int
}

func shareIndex(w *Want) uint64 {
	const golden = 0x9E3779B97F4A7C15
	return uint64(w.Offset/directio.Block) * golden >> (64 - shareBits)
}

func (t *shareTable) offer(w *Want, b *batch, read int) {
	if w.File.Direct {
		entry := &t[shareIndex(w)]
		entry.batch, entry.read = b, read
	}
}

func (t *shareTable) find(w *Want) (*batch, int) {
	if !w.File.Direct {
		return nil, 0
	}
	entry := t[shareIndex(w)]
	if entry.batch == nil || !entry.batch.shared || entry.read >= len(entry.batch.reads) {
		return nil, 0
	}
	read := &entry.batch.reads[entry.read]
	if read.File != w.File || w.Offset < read.Offset || w.Offset+int64(w.Size) > read.Offset+int64(read.Size) {
		return nil, 0
	}
	return entry.batch, entry.read
}
