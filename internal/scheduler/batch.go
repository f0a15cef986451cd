package scheduler

import (
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/gdsembed/gdsembed/internal/extent"
	"github.com/gdsembed/gdsembed/internal/transport"
)

const (
	batchReads   = 128
	batchBytes   = 2 << 20 // a single larger record is a batch by itself
	batchRecords = 1024
	maxBatches   = 1024
	readBits     = 8 // a tag is the batch's number and then the read's

	// mergedBytes ends a run of neighbours. Longer reads are no faster, and their records wait.
	mergedBytes = 256 << 10
	// bufferedGap caps the gap for reads from the page cache, where a read costs about as much
	// as copying so many bytes.
	bufferedGap = 2 << 10
	// bufferedAlignment puts buffered reads on cache lines of the arena.
	bufferedAlignment = 64
	noRead            = -1
)

type limits struct {
	reads int
	bytes int64
}

// batch is a set of reads into one slot of the arena.
type batch struct {
	number uint32
	level  int
	reads  []transport.Read
	slot   extent.Handle
	parts  []part // one for each request with records in it
	open   bool   // in flight, so that more parts may join
	users  int

	// These belong to its lane.
	results   []transport.Completion
	remaining int
	retries   int
	sent      time.Time
}

type part struct {
	request *Request
	records []Record
	deliver bool
}

// form gives r's next records to reads that are in flight already or to a new batch, which it
// returns if there is anything in it. The first record fits the arena.
func (s *Scheduler) form(r *Request, limit limits) *batch {
	if r.next == 0 {
		r.Started = time.Now()
	}
	b := s.newBatch(r.level())
	var used int64
	for records := 0; r.next < len(r.Wants) && records < batchRecords; r.next, records = r.next+1, records+1 {
		w := &r.Wants[r.next]
		if w.Size == 0 {
			b.add(r, w, noRead)
			continue
		}
		if other, read := s.shares.find(w); other != nil {
			other.add(r, w, read)
			r.Shared++
			continue
		}
		if records > 0 && used == 0 && w.Size > int32(limit.bytes)-2*transport.Block {
			break // only a turn's first record is known to fit
		}
		next, ok := b.cover(w, used, s.config.Gap, limit)
		if !ok {
			break
		}
		used = next
		b.add(r, w, len(b.reads)-1)
		s.shares.offer(w, b, len(b.reads)-1)
	}
	if len(b.parts) == 0 {
		s.leave(b)
		return nil
	}
	if used > 0 {
		var base int64
		b.slot, base, _ = s.arena.Alloc(roundUp(used, transport.Block))
		b.moveTo(base)
	}
	b.open = true
	s.reads[b.level] += len(b.reads)
	if b.level == background {
		s.backgroundBatches++
	}
	r.Reads += int64(len(b.reads))
	for _, read := range b.reads {
		r.Bytes += int64(read.Size)
	}
	return b
}

func (s *Scheduler) newBatch(level int) *batch {
	if len(s.spare) == 0 {
		s.batches[s.busy] = &batch{number: uint32(s.busy)}
		s.spare = append(s.spare, s.batches[s.busy])
	}
	b := s.spare[len(s.spare)-1]
	s.spare = s.spare[:len(s.spare)-1]
	s.busy++
	b.level, b.slot, b.users, b.reads, b.parts = level, 0, 1, b.reads[:0], b.parts[:0]
	return b
}

// cover makes the batch's last read cover w, by lengthening it or by adding one, and returns how
// much of the slot is then in use. The first read may pass the limit.
func (b *batch) cover(w *Want, used, gap int64, limit limits) (int64, bool) {
	start, end := w.span()
	alignment := int64(transport.Block)
	if !w.File.Direct {
		alignment, gap = bufferedAlignment, min(gap, bufferedGap)
	}
	n := len(b.reads)
	if n > 0 {
		last := &b.reads[n-1]
		extra := end - (last.Offset + int64(last.Size))
		if last.File == w.File && start >= last.Offset {
			if extra <= 0 {
				return used, true
			}
			if extra-(end-start) <= gap && end-last.Offset <= mergedBytes && used+extra <= limit.bytes {
				last.Size += int32(extra)
				return used + extra, true
			}
		}
		if used = roundUp(used, alignment); n == limit.reads || used+end-start > limit.bytes {
			return 0, false
		}
	}
	// Filled in place, which is several times faster than a copy, and the scheduler is locked.
	b.reads = slices.Grow(b.reads, 1)[:n+1]
	read := &b.reads[n]
	read.File, read.Offset, read.At, read.Size, read.Tag = w.File, start, used, int32(end-start), b.number<<readBits|uint32(n)
	return used + end - start, true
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

// check returns the first of a part's records that did not arrive whole. A read may stop short
// beyond its last record, as it does where a file ends within a block.
func (b *batch) check(p *part, abandoned error) error {
	for _, record := range p.records {
		if record.read == noRead {
			continue
		}
		result, start := b.results[record.read], record.At-b.reads[record.read].At
		switch arrived := int64(result.Bytes) - start; {
		case result.Err != nil:
			return &Error{record.Doc, result.Err}
		case arrived >= int64(record.size):
		case abandoned != nil:
			return &Error{record.Doc, abandoned}
		default:
			return &Error{record.Doc, fmt.Errorf("short read, %d of %d bytes: %w", max(arrived, 0), record.size, io.ErrUnexpectedEOF)}
		}
	}
	return nil
}
