package segment

import (
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

const (
	// openBlocks is how far back a record may go to fill a hole. More would pack little tighter,
	// and would scatter neighbours that one read could fetch together.
	openBlocks = 16
	// maxTightRatio is the most that a tight file takes, as a multiple of its records.
	maxTightRatio = 1.16

	// chunkBytes is the size of a write. A gentle write holds up a reader's requests only briefly.
	chunkBytes       = 2 << 20
	gentleChunkBytes = 256 << 10
)

// packer writes a data file. A record touches no more blocks than its size needs, and small records
// share blocks by best fit. Every byte outside a record is zero.
type packer struct {
	file   *vfs.File
	gentle bool // write in small chunks and wait for each, to leave the disk to readers
	// tight lets a record touch one block more where the padding would otherwise pass its share. An
	// encoding is chosen for its size, and its records are so short that padding could add a third.
	tight       bool
	beforeWrite func() // may be nil

	recordBytes int64  // in all the records so far
	written     int64  // bytes in the file
	tail        []byte // the whole blocks that follow them
	used        []int  // for each block of tail, where its free space starts
}

// reserve returns the offset and the bytes of a new record, which are valid until the next call.
func (p *packer) reserve(size int) (int64, []byte, error) {
	if size == 0 {
		return 0, nil, nil
	}
	chunk := chunkBytes
	if p.gentle {
		chunk = gentleChunkBytes
	}
	if closed := len(p.used) - openBlocks; closed*BlockBytes >= chunk {
		if err := p.flush(closed); err != nil {
			return 0, nil, err
		}
	}
	start := p.fit(size)
	end := start + RoundUp(size, RecordAlign)
	p.recordBytes += int64(size)
	if p.written+int64(end) > manifest.MaxFileBytes {
		return 0, nil, invalid.Errorf("a data file is limited to 256 TiB; commit the documents in parts")
	}
	for len(p.tail) < end {
		p.tail = append(p.tail, make([]byte, BlockBytes)...)
		p.used = append(p.used, 0)
	}
	for block := start / BlockBytes; block*BlockBytes < end; block++ {
		p.used[block] = min(BlockBytes, end-block*BlockBytes)
	}
	return p.written + int64(start), p.tail[start : start+size], nil
}

// fit chooses where in the tail a record starts.
func (p *packer) fit(size int) int {
	first := len(p.used) - openBlocks
	if size > BlockBytes {
		first = len(p.used) - 1 // only the last block has room after it
	}
	slack := RoundUp(size, BlockBytes) - size
	start, fullest := len(p.tail), 0
	for block := max(0, first); block < len(p.used); block++ {
		if used := p.used[block]; used <= slack && used >= fullest {
			start, fullest = block*BlockBytes+used, used
		}
	}
	if last := len(p.used) - 1; p.tight && start == len(p.tail) && last >= 0 && p.paddingIsHigh() {
		return last*BlockBytes + p.used[last]
	}
	return start
}

func (p *packer) paddingIsHigh() bool {
	return float64(p.written+int64(len(p.tail))) > maxTightRatio*float64(p.recordBytes)+BlockBytes
}

// flush writes the first blocks of the tail. Sending them to the disk at once overlaps the disk
// with the producer, and spares readers the burst that one final sync would cause.
func (p *packer) flush(blocks int) error {
	if p.beforeWrite != nil {
		p.beforeWrite()
	}
	size := blocks * BlockBytes
	if _, err := p.file.Write(p.tail[:size]); err != nil {
		return err
	}
	if blocks < len(p.used) { // the last chunk is left to the sync
		if err := p.file.WriteBack(p.written, int64(size), p.gentle); err != nil {
			return err
		}
	}
	p.written += int64(size)
	p.tail = p.tail[:copy(p.tail, p.tail[size:])]
	p.used = p.used[:copy(p.used, p.used[blocks:])]
	return nil
}

// finish writes what remains and returns the file's size.
func (p *packer) finish() (int64, error) {
	err := p.flush(len(p.used))
	return p.written, err
}
