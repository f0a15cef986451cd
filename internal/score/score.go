// Package score scores documents against queries where they lie, on either device.
package score

import (
	"embed"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/internal/codec"
	"github.com/gdsembed/gdsembed/internal/half"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/internal/kernel"
	"github.com/gdsembed/gdsembed/internal/maxsim"
)

// modules has the kernels of each encoding, for compute capabilities 7.5 and 8.0.
//
//go:embed ptx
var modules embed.FS

const (
	warpThreads = 32 // each pair gets a block of one warp
	tableRows   = 1 << 14
)

// Pair is one document to score against one query, and then its result.
type Pair struct {
	CLS, BOW int64 // byte offsets of the document's parts in their buffers
	Tokens   int32
	Query    int32 // position in the Queries
	Tag      int32 // the caller's own

	Dot, MaxSim float32
}

// row is the Row struct of score.cu.
type row struct {
	cls, bow       int64
	query          uint32
	tokens, groups uint16
	dot, sum       float32
}

// Scorer scores documents of one codec. One goroutine may use it at a time. A pair's result does
// not depend on the other pairs, nor on where the document lies.
type Scorer struct {
	dev       *device.Device
	codec     *codec.Codec
	alignment int64 // a document's tokens must start at a multiple of it
	gpu       *kernel.Runner[row]
	scratch   maxsim.Scratch
}

// New returns a scorer.
func New(dev *device.Device, c *codec.Codec) (*Scorer, error) {
	return newScorer(dev, c, dev.Capability())
}

func newScorer(dev *device.Device, c *codec.Codec, capability int) (*Scorer, error) {
	s := &Scorer{dev: dev, codec: c, alignment: half.Bytes}
	if !dev.IsGPU() {
		return s, nil
	}
	name := "score_any"
	if c.CLS%8 == 0 && c.Width%8 == 0 {
		for _, widest := range []int{128, 64, 32} {
			if c.Width <= widest {
				name, s.alignment = fmt.Sprint("score_", widest), wordBytes
			}
		}
	}
	ptx, err := modules.ReadFile(fmt.Sprintf("ptx/%dbit-sm%d.ptx", c.Bits, min(capability, 80)))
	if err != nil {
		return nil, err
	}
	if s.gpu, err = kernel.New[row](dev, string(ptx), name, warpThreads, tableRows); err != nil {
		return nil, err
	}
	return s, nil
}

// Close frees the scorer's GPU resources.
func (s *Scorer) Close() error { return s.gpu.Close() }

// Score fills in the pairs' results. For whole records, cls and bow are the same buffer.
//
// Score also calls the function alongside. On a GPU it does so while the kernel works. On the host it does
// so first, which brings the records into the processor's cache. If alongside fails, the results are
// undefined.
func (s *Scorer) Score(queries *Queries, cls, bow device.Buffer, pairs []Pair, alongside func() error) error {
	if err := errors.Join(s.dev.Check(cls), s.dev.Check(bow)); err != nil {
		return err
	}
	if err := s.checkPairs(cls, bow, pairs); err != nil {
		return err
	}
	if s.gpu == nil || len(pairs) == 0 {
		if err := alongside(); err != nil {
			return err
		}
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
			r.cls, r.bow, r.query, r.tokens, r.groups = p.CLS, p.BOW, query.word, uint16(p.Tokens), query.groups
		}
		if err := s.launch(len(part), queries, cls, bow); err != nil {
			return err
		}
		if err := errors.Join(alongside(), s.gpu.Stream.Wait()); err != nil {
			return err
		}
		alongside = func() error { return nil }
		for i := range part {
			part[i].Dot, part[i].MaxSim = table[i].dot, table[i].sum
		}
	}
	return nil
}

// checkPairs refuses documents that the kernel would read outside their buffers. The kernel reads whole
// units of s.alignment bytes.
func (s *Scorer) checkPairs(cls, bow device.Buffer, pairs []Pair) error {
	lastCLS, tokenBytes := cls.Size()-int64(s.codec.CLSBytes()), int64(s.codec.TokenBytes())
	clsStart, bowStart, misalignment := int64(cls.Ptr()), int64(bow.Ptr()), s.alignment-1
	for i := range pairs {
		p := &pairs[i]
		end := p.BOW + (tokenBytes*int64(p.Tokens)+misalignment)&^misalignment
		inside := p.CLS|p.BOW >= 0 && uint32(p.Tokens) <= math.MaxUint16 && p.CLS <= lastCLS && end <= bow.Size()
		aligned := (bowStart+p.BOW)&misalignment == 0 && (clsStart+p.CLS)%half.Bytes == 0
		if !inside || !aligned {
			return invalid.Errorf("a document of %d tokens at byte %d is misaligned or outside its buffer", p.Tokens, p.BOW)
		}
	}
	return nil
}

func (s *Scorer) launch(rows int, queries *Queries, cls, bow device.Buffer) error {
	c := s.codec
	return s.gpu.Start(0, rows, kernel.Address(queries.buffer), kernel.Address(cls), kernel.Address(bow),
		uint64(c.CLS), uint64(c.Width), uint64(c.CodeBytes))
}

func (s *Scorer) onHost(queries *Queries, cls, bow []byte, pairs []Pair) {
	for i := range pairs {
		p, query := &pairs[i], queries.host[pairs[i].Query]
		p.Dot = query.Dot(cls[p.CLS:][:s.codec.CLSBytes()])
		p.MaxSim = query.MaxSim(bow[p.BOW:][:int(p.Tokens)*s.codec.TokenBytes()], &s.scratch)
	}
}
