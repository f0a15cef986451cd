// Package score scores documents against queries where they lie, on either device.
package score

import (
	_ "embed"
	"errors"
	"fmt"
	"slices"

	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/internal/kernel"
	"github.com/gdsembed/gdsembed/internal/maxsim"
)

//go:embed score.ptx
var ptx string

const (
	threads   = 64 // 32 × WARPS in score.cu
	tableRows = 1 << 14
)

// Pair is one document to score against one query, and then its result.
type Pair struct {
	CLS, BOW int64 // byte offsets of the document's parts in their buffers
	Tokens   int32
	Query    int32 // position in the Queries

	Dot, MaxSim float32
}

// row is the Row struct of score.cu.
type row struct {
	cls, bow, query int64
	tokens, groups  int32
	dot, sum        float32
}

// Scorer scores documents of one shape. One goroutine may use it at a time. A pair's result does
// not depend on the other pairs, nor on where the document lies.
type Scorer struct {
	dev                *device.Device
	clsWidth, bowWidth int64
	alignment          int64 // that the kernel needs of a document's tokens
	gpu                *kernel.Runner[row]
	scratch            maxsim.Scratch
}

// New returns a scorer for documents with these widths.
func New(dev *device.Device, clsWidth, bowWidth int) (*Scorer, error) {
	s := &Scorer{dev: dev, clsWidth: int64(clsWidth), bowWidth: int64(bowWidth), alignment: 2}
	if !dev.IsGPU() {
		return s, nil
	}
	name := "score_any"
	if clsWidth%8 == 0 && bowWidth%8 == 0 {
		for _, widest := range []int{128, 64, 32} {
			if bowWidth <= widest {
				name, s.alignment = fmt.Sprint("score_", widest), 16
			}
		}
	}
	var err error
	if s.gpu, err = kernel.New[row](dev, ptx, name, threads, tableRows); err != nil {
		return nil, err
	}
	return s, nil
}

// Close frees the scorer's GPU resources.
func (s *Scorer) Close() error { return s.gpu.Close() }

// Score fills in the pairs' results. For whole records, cls and bow are the same buffer.
func (s *Scorer) Score(queries *Queries, cls, bow device.Buffer, pairs []Pair) error {
	if err := errors.Join(s.dev.Check(cls), s.dev.Check(bow)); err != nil {
		return err
	}
	lastCLS, bowSize, clsStart, bowStart := cls.Size()-2*s.clsWidth, bow.Size(), int64(cls.Ptr()), int64(bow.Ptr())
	for i := range pairs {
		p := &pairs[i]
		if p.CLS|p.BOW|int64(p.Tokens) < 0 || p.CLS > lastCLS || p.BOW+s.tokenBytes(p) > bowSize || (bowStart+p.BOW)&(s.alignment-1)|(clsStart+p.CLS)&1 != 0 {
			return fmt.Errorf("a document of %d tokens at byte %d is misaligned or outside its buffer", p.Tokens, p.BOW)
		}
	}
	if s.gpu == nil {
		s.onHost(queries, cls.Bytes(), bow.Bytes(), pairs)
		return nil
	}
	table, err := s.gpu.Table()
	if err != nil {
		return err
	}
	for part := range slices.Chunk(pairs, len(table)) {
		for i := range part {
			// Field by field: building a row and copying it takes several times as long.
			p, r, query := &part[i], &table[i], &queries.placed[part[i].Query]
			r.cls, r.bow, r.query, r.tokens, r.groups = p.CLS, p.BOW, query.offset, p.Tokens, query.groups
		}
		if err := s.launch(len(part), queries, cls, bow); err != nil {
			return err
		}
		if err := s.gpu.Stream.Wait(); err != nil {
			return err
		}
		for i := range part {
			part[i].Dot, part[i].MaxSim = table[i].dot, table[i].sum
		}
	}
	return nil
}

func (s *Scorer) launch(rows int, queries *Queries, cls, bow device.Buffer) error {
	return s.gpu.Start(0, rows, kernel.Address(queries.buffer), kernel.Address(cls), kernel.Address(bow), uint64(s.clsWidth), uint64(s.bowWidth))
}

func (s *Scorer) onHost(queries *Queries, cls, bow []byte, pairs []Pair) {
	for i := range pairs {
		p, query := &pairs[i], queries.host[pairs[i].Query]
		p.Dot = query.Dot(cls[p.CLS:][:2*s.clsWidth])
		p.MaxSim = query.MaxSim(bow[p.BOW:][:s.tokenBytes(p)], &s.scratch)
	}
}

func (s *Scorer) tokenBytes(p *Pair) int64 { return 2 * s.bowWidth * int64(p.Tokens) }
