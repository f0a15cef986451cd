package scheduler

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/gdsembed/gdsembed/gds/internal/extent"
	"github.com/gdsembed/gdsembed/gds/internal/transport"
	"github.com/gdsembed/gdsembed/internal/directio"
)

const (
	batchRecords = 1024
	maxBatches   = 1024

	// mergedBytes ends a run of neighbours. Longer reads are no faster, and their records wait.
	mergedBytes = 256 << 10
	// bufferedGap caps the gap for reads from the page cache, where one more read costs about as much as
	// copying 2 KiB.
	bufferedGap = 2 << 10
	// bufferedAlignment puts buffered reads on cache lines of the arena.
	bufferedAlignment = 64
	noRead            = -1
)

// batch is a set of reads into one slot of the arena.
type batch struct {
	number    uint32
	owner     *Request // the request whose turn made the batch
	reads     []transport.Read
	slot      extent.Handle
	slotBytes int64
	parts     []part // one for each request with records in it
	users     int    // its lane, and the parts that have arrived and are not used yet
	inFlight  bool
	shared    bool // whether other requests may join its reads
	stuck     bool

	// These belong to its lane.
	results      []result // one for each read
	pieces       []piece
	remaining    int // pieces that have not ended
	sent         time.Time
	abandoned    bool
	mayStillLand bool
}

type part struct {
	request *Request
	records []Record
}

// result says how many of a read's first bytes arrived, and why the rest did not.
type result struct {
	bytes int32
	err   error
}

// layout counts what a batch has used of its limits while it is being formed.
type layout struct {
	limits
	used      int64 // bytes of the slot
	readBytes int64
}

// form gives r's next records to reads that are in flight already or to a new batch, which it
// returns if there is anything in it. The first record fits the arena.
func (s *Scheduler) form(r *Request, limit limits) *batch {
	if r.next == 0 {
		r.started = time.Now()
	}
	b, at := s.newBatch(r), layout{limits: limit}
	for first := r.next; r.next < min(len(r.Wants), first+batchRecords); r.next++ {
		w := &r.Wants[r.next]
		if w.Size == 0 {
			b.add(r, w, noRead)
			continue
		}
		if other, read := s.shares.find(w); other != nil {
			other.add(r, w, read)
			r.report.Shared++
			continue
		}
		if !s.cover(b, &at, w, r.next == first) {
			break
		}
		b.add(r, w, len(b.reads)-1)
		s.shares.offer(w, b, len(b.reads)-1)
	}
	if len(b.parts) == 0 {
		s.leave(b)
		return nil
	}
	if at.used > 0 {
		var base int64
		b.slotBytes = roundUp(at.used, s.config.Alignment)
		b.slot, base, _ = s.arena.Alloc(b.slotBytes)
		s.freeBytes -= b.slotBytes
		b.moveTo(base)
	}
	b.inFlight, b.shared = true, true
	s.reads += len(b.reads)
	r.batchesInFlight++
	if r.Background {
		s.backgroundBatches++
	}
	r.report.Reads += int64(len(b.reads))
	r.report.Bytes += at.readBytes
	return b
}

func (s *Scheduler) newBatch(owner *Request) *batch {
	if len(s.spare) == 0 {
		s.batches[s.busy] = &batch{number: uint32(s.busy)}
		s.spare = append(s.spare, s.batches[s.busy])
	}
	b := s.spare[len(s.spare)-1]
	s.spare = s.spare[:len(s.spare)-1]
	s.busy++
	*b = batch{number: b.number, owner: owner, users: 1, reads: b.reads[:0], parts: b.parts[:0], results: b.results, pieces: b.pieces}
	return b
}

// cover makes the batch's last read cover w, by lengthening that read or by adding a read. It reports
// whether the limits allow that. A turn's first record is known to fit the arena, and may exceed the
// limits.
func (s *Scheduler) cover(b *batch, at *layout, w *Want, first bool) bool {
	start, end := w.span()
	alignment, gap := s.config.Alignment, s.config.Gap
	if !w.File.Direct {
		gap = min(gap, bufferedGap)
		if alignment == directio.Block { // a stricter one is the transport's own need
			alignment = bufferedAlignment
		}
	}
	n := len(b.reads)
	if n > 0 && b.reads[n-1].File == w.File && start >= b.reads[n-1].Offset {
		last := &b.reads[n-1]
		lastEnd := last.Offset + int64(last.Size)
		if end <= lastEnd {
			return true
		}
		extra := end - lastEnd
		if start-lastEnd <= gap && end-last.Offset <= mergedBytes && at.allows(at.used, extra) {
			last.Size += int32(extra)
			at.grow(at.used, extra)
			return true
		}
	}
	place := roundUp(at.used, alignment)
	if !first && (n == at.reads || !at.allows(place, end-start)) {
		return false
	}
	// Filled in place, which is several times faster than a copy, and the scheduler is locked.
	b.reads = slices.Grow(b.reads, 1)[:n+1]
	read := &b.reads[n]
	read.File, read.Offset, read.At, read.Size = w.File, start, place, int32(end-start)
	at.grow(place, end-start)
	return true
}

// allows reports whether the batch's limits permit reading bytes more, into the slot at offset place.
func (at *layout) allows(place, bytes int64) bool {
	return at.readBytes+bytes <= at.bytes && place+bytes <= at.room
}

func (at *layout) grow(place, bytes int64) {
	at.used = place + bytes
	at.readBytes += bytes
}

// add notes that r's record w arrives with one of the batch's reads.
func (b *batch) add(r *Request, w *Want, read int) {
	if n := len(b.parts); n == 0 || b.parts[n-1].request != r {
		b.parts = slices.Grow(b.parts, 1)[:n+1]
		b.parts[n] = part{request: r, records: b.parts[n].records[:0]}
		r.reading++
	}
	record := Record{Doc: w.Doc, size: w.Size, read: int32(read)}
	if read != noRead {
		record.At = b.reads[read].At + w.Offset - b.reads[read].Offset
	}
	p := &b.parts[len(b.parts)-1]
	p.records = append(p.records, record)
}

// moveTo turns places in the slot into places in the arena.
func (b *batch) moveTo(base int64) {
	for i := range b.reads {
		b.reads[i].At += base
	}
	for i := range b.parts[0].records {
		b.parts[0].records[i].At += base
	}
}

// endPiece notes where a piece's read stopped, if any of the piece has not arrived.
func (b *batch) endPiece(p *piece, err error) {
	outcome, arrived := &b.results[p.read], int32(p.At-b.reads[p.read].At)
	if p.Size > 0 && arrived < outcome.bytes {
		*outcome = result{arrived, err}
	}
}

// check returns the first of a part's records that did not arrive whole. A read may stop short
// beyond its last record, as it does where a file ends within a block.
func (b *batch) check(p *part, abandoned error) error {
	for _, record := range p.records {
		if record.read == noRead {
			continue
		}
		outcome := b.results[record.read]
		arrived := int64(outcome.bytes) - (record.At - b.reads[record.read].At)
		switch {
		case arrived >= int64(record.size):
		case outcome.err != nil || abandoned != nil:
			return &Error{record.Doc, cmp.Or(outcome.err, abandoned)}
		default:
			return &Error{record.Doc, fmt.Errorf("short read, %d of %d bytes: %w", max(arrived, 0), record.size, io.ErrUnexpectedEOF)}
		}
	}
	return nil
}
