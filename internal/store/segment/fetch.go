package segment

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
)

const (
	fetchBytes   = 1 << 20 // read before anything is handed on
	fetchSpans   = 4096
	fetchGap     = 2 * BlockBytes // read through, to join two spans
	fetchReaders = 8
)

// Fetcher reads many spans of data files and hands them on in the order they were asked for. Spans in file
// order become large reads, and scattered spans are read several at a time.
type Fetcher struct {
	Meter  *Meter
	Ahead  *ReadAhead // if set, all spans are in its file, and in order
	spans  []span
	reads  []fetchRead
	buffer []byte
	size   int // of buffer that the reads need
}

type span struct {
	offset int64
	size   int
	read   int
	use    func(data []byte, err error) error
}

type fetchRead struct {
	file        *File
	offset      int64
	start, size int // in the buffer
	err         error
}

// Add asks for a span. use gets its bytes, valid for that call, or the error of reading them.
func (f *Fetcher) Add(file *File, offset int64, size int, use func(data []byte, err error) error) error {
	if !f.joins(file, offset) {
		f.reads = append(f.reads, fetchRead{file: file, offset: offset, start: RoundUp(f.size, RecordAlign)})
	}
	read := &f.reads[len(f.reads)-1]
	read.size = max(read.size, int(offset-read.offset)+size)
	f.size = read.start + read.size
	f.spans = append(f.spans, span{offset, size, len(f.reads) - 1, use})
	if f.size < fetchBytes && len(f.spans) < fetchSpans {
		return nil
	}
	return f.Flush()
}

func (f *Fetcher) joins(file *File, offset int64) bool {
	if len(f.reads) == 0 {
		return false
	}
	last := f.reads[len(f.reads)-1]
	return last.file == file && offset >= last.offset && offset <= last.offset+int64(last.size)+fetchGap
}

// Flush reads and hands on every span that is waiting.
func (f *Fetcher) Flush() error {
	f.buffer = slices.Grow(f.buffer[:0], f.size)[:f.size]
	var next atomic.Int64
	var readers sync.WaitGroup
	for range min(fetchReaders, len(f.reads)) {
		readers.Go(func() {
			for i := next.Add(1); i <= int64(len(f.reads)); i = next.Add(1) {
				read := &f.reads[i-1]
				into := f.buffer[read.start:][:read.size]
				if len(f.reads) > 1 || !f.Ahead.read(into, read.offset) {
					read.err = read.file.Read(into, read.offset)
				}
			}
		})
	}
	readers.Wait()
	var total int64
	for _, s := range f.spans {
		read := f.reads[s.read]
		data := f.buffer[read.start+int(s.offset-read.offset):][:s.size]
		if read.err != nil { // the fault may lie outside this span
			read.err = read.file.Read(data, s.offset)
		}
		if err := s.use(data, read.err); err != nil {
			return err
		}
		total += int64(s.size)
	}
	f.spans, f.reads, f.size = f.spans[:0], f.reads[:0], 0
	return f.Meter.Add(total)
}

// Meter follows long work: it reports progress and notices cancellation.
type Meter struct {
	Ctx         context.Context
	Report      func(done, total int64) // may be nil
	Done, Total int64
}

// Add counts finished bytes, and returns the context's error.
func (m *Meter) Add(bytes int64) error {
	m.Done += bytes
	if m.Report != nil {
		m.Report(m.Done, m.Total)
	}
	return m.Ctx.Err()
}
