package fetch

import (
	"context"
	"errors"
	"fmt"

	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/gds/internal/cache"
	"github.com/gdsembed/gdsembed/gds/internal/scheduler"
	"github.com/gdsembed/gdsembed/gds/internal/workers"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/parse"
)

// Work is counted in bytes of fp16 that are copied, or scored against 32 query tokens. A piece has about
// 0.1 ms of work on the host, or enough work to fill a GPU. It always has at least one use of one
// document.
const (
	hostPieceWork = 256 << 10
	gpuPieceWork  = 128 << 20
	useWork       = 256     // the cost of using even an empty document
	maxPieceUses  = 1 << 14 // the rows of one launch
)

// Sink receives fetched documents, and splits or scores them.
type Sink interface {
	// Prepare runs before any Take, while the disk works. Once Prepared, it does nothing.
	Prepare(r *Request) error
	Prepared() bool
	// Uses is how many separate pieces of work a document needs, such as one for each query.
	Uses(doc int) int
	// UsedOnce reports whether Uses is 1 for every document, which saves asking for each.
	UsedOnce() bool
	// Weight is the work of one use, as a multiple of the document's size.
	Weight() int64
	// Take does a piece's work. It must call Piece.Verify, and keep no result unless that succeeds.
	// Several may run at once.
	Take(w *Workspace, p *Piece) error
}

// Piece is one worker's task. It has either several records with all their uses, or one record with some
// of its uses. The records are on the device already.
type Piece struct {
	*delivery
	records          []scheduler.Record
	firstUse, endUse int // endUse is 0 for all
}

// doc is the position in the selection of one of the piece's records.
func (p *Piece) doc(r scheduler.Record) int { return p.first + int(r.Doc) }

func (p *Piece) tokens(r scheduler.Record) int32 { return p.locations[r.Doc].Tokens }

// uses is how many of a record's uses the piece has.
func (p *Piece) uses(r scheduler.Record) int {
	if p.endUse > 0 {
		return p.endUse - p.firstUse
	}
	return p.sink.Uses(p.doc(r))
}

// delivery cuts the records that have arrived, or that the cache holds, into pieces.
type delivery struct {
	*Selection
	sink   Sink
	source device.Buffer
	cached bool
	budget int64 // the most work in one piece

	rest    []scheduler.Record
	nextUse int // the first use of rest[0] that no piece has yet
}

func (s *Selection) deliver(sink Sink, records []scheduler.Record, cached bool) error {
	if len(records) == 0 {
		return nil
	}
	d := &delivery{Selection: s, sink: sink, source: s.Arena, cached: cached, budget: s.pieceWork(), rest: records}
	if cached {
		d.source = s.Cache.Memory()
	}
	return workers.Run(s.Workers, d)
}

func (p *Pipeline) pieceWork() int64 {
	if p.Device.IsGPU() {
		return gpuPieceWork
	}
	return hostPieceWork
}

// workRate is the work of using a document once: a fixed part, and a part for each token.
type workRate struct{ fixed, perToken int64 }

func newWorkRate(shape index.Shape, weight int64) workRate {
	empty := int64(shape.RecordBytes(0))
	return workRate{(empty + useWork) * weight, (int64(shape.RecordBytes(1)) - empty) * weight}
}

func (r workRate) of(tokens int32) int64 { return r.fixed + r.perToken*int64(tokens) }

// Next takes as many whole records as fit a piece. If the first record has too many uses to fit, Next
// takes only some of its uses.
func (d *delivery) Next() (Piece, bool) {
	rate := newWorkRate(d.Snapshot.Info.Shape, d.sink.Weight())
	if whole := d.wholeRecords(rate); whole > 0 {
		piece := Piece{delivery: d, records: d.rest[:whole]}
		d.rest = d.rest[whole:]
		return piece, len(d.rest) > 0
	}
	doc := d.rest[0].Doc
	fitting := min(max(d.budget/rate.of(d.locations[doc].Tokens), 1), maxPieceUses)
	uses := d.sink.Uses(d.first + int(doc))
	piece := Piece{delivery: d, records: d.rest[:1], firstUse: d.nextUse, endUse: min(d.nextUse+int(fitting), uses)}
	d.nextUse = piece.endUse
	if piece.endUse == uses {
		d.rest, d.nextUse = d.rest[1:], 0
	}
	return piece, len(d.rest) > 0
}

// wholeRecords counts how many of the next records fit one piece with all their uses.
func (d *delivery) wholeRecords(rate workRate) int {
	if d.nextUse > 0 {
		return 0
	}
	workLeft, usesLeft, once, locations := d.budget, maxPieceUses, d.sink.UsedOnce(), d.locations
	for i, r := range d.rest {
		uses := 1
		if !once {
			uses = d.sink.Uses(d.first + int(r.Doc))
		}
		workLeft -= int64(uses) * rate.of(locations[r.Doc].Tokens)
		usesLeft -= uses
		if workLeft < 0 || usesLeft < 0 {
			return i
		}
	}
	return len(d.rest)
}

// Do gives a piece to the sink.
func (d *delivery) Do(w *Workspace, piece Piece) error {
	if err := context.Cause(d.Ctx); err != nil {
		return err
	}
	w.piece = piece
	defer func() { w.piece = Piece{} }()
	if d.cached {
		return d.Cache.ReadValues(func() error { return d.sink.Take(w, &w.piece) })
	}
	return d.sink.Take(w, &w.piece)
}

// Verify checks records that came from the disk, and in the same pass copies them to the cache and splits
// them into matrices, unless matrices is nil. Cached records were verified on their way in, and a record
// in several pieces is verified in the first of them.
func (p *Piece) Verify(w *Workspace, matrices *Matrices) error {
	fresh := !p.cached && p.firstUse == 0
	verify, admit := fresh && p.Pipeline.Verify, fresh && p.Cache.Enabled()
	if !verify && !admit && matrices == nil {
		return nil
	}
	job := &w.job
	*job = parse.Job{Source: p.source, Records: resize(job.Records, len(p.records)), Verify: verify}
	for i, r := range p.records {
		at := p.locations[r.Doc]
		job.Records[i] = parse.Record{Offset: r.At, CopyTo: -1, Tokens: at.Tokens, Checksum: at.Checksum}
	}
	if matrices != nil {
		matrices.place(job, p)
	}
	if admit {
		p.admit(w)
	}
	err := w.split(p.Snapshot.Codec, job)
	if admit {
		p.Cache.Release(w.slots, err == nil)
	}
	if damage, ok := errors.AsType[*parse.ChecksumError](err); ok {
		cause := fmt.Errorf("%w: checksum %08x, expected %08x", index.ErrCorrupt, damage.Got, damage.Want)
		return p.readError(p.records[damage.Record].Doc, cause)
	}
	return err
}

// admit reserves room in the cache for the records that it will take, and adds that to the job.
func (p *Piece) admit(w *Workspace) {
	w.wanted, w.slots = resize(w.wanted, len(p.records)), resize(w.slots, len(p.records))
	for i, r := range p.records {
		w.wanted[i] = cache.Wanted{ID: p.ids[p.doc(r)], Size: p.recordBytes(p.tokens(r)), Tokens: p.tokens(r)}
	}
	p.Cache.Reserve(w.wanted, w.slots, p.options.Admission)
	w.job.Copy = p.Cache.Memory()
	for i, slot := range w.slots {
		if slot.Pinned() {
			w.job.Records[i].CopyTo = slot.Offset
		}
	}
}

// Discard is the sink of a fetch that only fills the cache.
type Discard struct{ oneUse }

// Weight implements Sink.
func (Discard) Weight() int64 { return 1 }

// Take implements Sink.
func (Discard) Take(w *Workspace, p *Piece) error { return p.Verify(w, nil) }

// oneUse is part of the sinks that use each document once and prepare nothing.
type oneUse struct{}

func (oneUse) Prepare(*Request) error { return nil }
func (oneUse) Prepared() bool         { return true }
func (oneUse) Uses(int) int           { return 1 }
func (oneUse) UsedOnce() bool         { return true }
