package parse

import (
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/internal/invalid"
)

const (
	halfBytes = 2
	// recordAlignment lets a kernel load a record 16 bytes at a time.
	recordAlignment = 16
	maxWidth        = 1 << 13
	maxTokens       = 1<<16 - 1
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Record says where one record lies and where its parts go.
type Record struct {
	Offset   int64  // in Job.Source; a multiple of 16
	CLSRow   int64  // its row in Job.CLS
	BOWRow   int64  // its first row in Job.BOW
	CopyTo   int64  // where in Job.Copy the whole record goes: a multiple of 16, or -1 for nowhere
	Tokens   int32  // at most 65,535
	Checksum uint32 // CRC-32C of the record
}

// Job is a set of records, of any mix of sizes, and what to do with them. An empty CLS, BOW or
// Copy buffer is left out, so a job with none of them only verifies.
type Job struct {
	Source  device.Buffer
	Records []Record
	Verify  bool // check each record against its Checksum

	CLS  device.Buffer // rows of the CLS width
	BOW  device.Buffer // rows of the BOW width
	Copy device.Buffer // whole records, as a cache keeps them
	// PadTo is the number of BOW rows that each record gets. The rows beyond its tokens are zeroed. With a
	// PadTo of 0, a record has as many rows as tokens.
	PadTo int
}

// ChecksumError is returned by [Splitter.Split] for the first record that does not match its
// checksum. The job's outputs are then undefined.
type ChecksumError struct {
	Record    int // position in Job.Records
	Got, Want uint32
}

func (e *ChecksumError) Error() string {
	return fmt.Sprintf("record %d has checksum %08x, expected %08x", e.Record, e.Got, e.Want)
}

// Splitter verifies records of one shape and splits them into matrices.
type Splitter struct {
	dev                *device.Device
	clsBytes, rowBytes int64
	gpu                *gpuSplitter
}

// NewSplitter returns a splitter for records with these widths, each from 0 (absent) to 8,192.
func NewSplitter(dev *device.Device, clsWidth, bowWidth int) (*Splitter, error) {
	if min(clsWidth, bowWidth) < 0 || max(clsWidth, bowWidth) > maxWidth {
		return nil, invalid.Errorf("widths %d and %d are not both between 0 and %d", clsWidth, bowWidth, maxWidth)
	}
	s := &Splitter{dev: dev, clsBytes: int64(clsWidth) * halfBytes, rowBytes: int64(bowWidth) * halfBytes}
	if dev.IsGPU() {
		var err error
		if s.gpu, err = newGPUSplitter(dev); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// Split does a job. The places that its records go to must not overlap.
func (s *Splitter) Split(job *Job) error {
	if err := s.check(job); err != nil {
		return err
	}
	if s.gpu != nil {
		return s.gpu.split(job, s.clsBytes, s.rowBytes)
	}
	return s.splitOnHost(job)
}

// Close frees the splitter's GPU resources. Closing again does nothing.
func (s *Splitter) Close() error {
	if s.gpu == nil {
		return nil
	}
	return s.gpu.close()
}

func (s *Splitter) check(job *Job) error {
	if err := errors.Join(s.dev.Check(job.Source), s.dev.Check(job.CLS), s.dev.Check(job.BOW), s.dev.Check(job.Copy)); err != nil {
		return err
	}
	if job.PadTo < 0 || job.PadTo > maxTokens {
		return invalid.Errorf("cannot pad to %d rows: the limit is %d", job.PadTo, maxTokens)
	}
	if s.gpu != nil && ((job.Source.Ptr()|job.Copy.Ptr())%recordAlignment != 0 || (job.CLS.Ptr()|job.BOW.Ptr())%halfBytes != 0) {
		return invalid.Errorf("on a GPU, records must start on 16-byte boundaries and matrices on 2-byte ones")
	}
	clsRows, bowRows := rowsIn(job.CLS, s.clsBytes), rowsIn(job.BOW, s.rowBytes)
	for i, r := range job.Records {
		size := s.clsBytes + int64(r.Tokens)*s.rowBytes
		var problem string
		switch {
		case r.Tokens < 0 || r.Tokens > maxTokens || job.PadTo > 0 && int(r.Tokens) > job.PadTo:
			problem = "has too many tokens"
		case !holdsRecord(job.Source, r.Offset, size):
			problem = "is misaligned or outside the source"
		case job.Copy.Size() > 0 && r.CopyTo != -1 && !holdsRecord(job.Copy, r.CopyTo, size):
			problem = "is misaligned or outside the copy"
		case job.CLS.Size() > 0 && (r.CLSRow < 0 || r.CLSRow >= clsRows):
			problem = "is outside the CLS matrix"
		case job.BOW.Size() > 0 && (r.BOWRow < 0 || r.BOWRow > bowRows-int64(max(int(r.Tokens), job.PadTo))):
			problem = "is outside the BOW matrix"
		default:
			continue
		}
		return invalid.Errorf("record %d %s: %+v", i, problem, r)
	}
	return nil
}

func rowsIn(b device.Buffer, rowBytes int64) int64 {
	if rowBytes == 0 {
		return 0
	}
	return b.Size() / rowBytes
}

func holdsRecord(b device.Buffer, offset, size int64) bool {
	return offset >= 0 && offset%recordAlignment == 0 && offset <= b.Size()-size
}

// splitOnHost is the twin of split.cu.
func (s *Splitter) splitOnHost(job *Job) error {
	source, cls, bow, copies := job.Source.Bytes(), job.CLS.Bytes(), job.BOW.Bytes(), job.Copy.Bytes()
	for i, r := range job.Records {
		tokenBytes := int64(r.Tokens) * s.rowBytes
		record := source[r.Offset:][:s.clsBytes+tokenBytes]
		if job.Verify {
			if got := crc32.Checksum(record, castagnoli); got != r.Checksum {
				return &ChecksumError{Record: i, Got: got, Want: r.Checksum}
			}
		}
		if len(cls) > 0 {
			copy(cls[r.CLSRow*s.clsBytes:], record[:s.clsBytes])
		}
		if len(bow) > 0 {
			rows := bow[r.BOWRow*s.rowBytes:][:max(tokenBytes, int64(job.PadTo)*s.rowBytes)]
			clear(rows[copy(rows, record[s.clsBytes:]):])
		}
		if len(copies) > 0 && r.CopyTo != -1 {
			copy(copies[r.CopyTo:], record)
		}
	}
	return nil
}
