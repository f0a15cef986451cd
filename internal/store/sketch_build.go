package store

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/internal/sketch"
	"github.com/gdsembed/gdsembed/internal/store/commit"
	"github.com/gdsembed/gdsembed/internal/store/component"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
	"github.com/gdsembed/gdsembed/internal/store/segment"
	"github.com/gdsembed/gdsembed/internal/store/stack"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

const (
	// About heldOutDocuments are left out of the training, but no more than the share heldOutMost.
	heldOutDocuments = 256
	heldOutMost      = 1. / 8
	// A build sketches what has been committed meanwhile until at most lockedBytes of records are left to
	// do under the lock. After mostCatchUps it takes the lock anyway, or writers could outrun it for good.
	lockedBytes  = 1 << 20
	mostCatchUps = 32
)

// sketchBuild gives a store a new sketch, and rewrites no record. It runs as a compaction does, beside
// readers and writers, and its files have the number that the compaction has claimed.
type sketchBuild struct {
	*commit.Background
	BuildOptions
	meta     manifest.Sketch
	writer   component.SketchWriter
	segments map[uint64]*sketchedSegment // by number
	out      segment.Output              // lists the centroids' file
}

type sketchedSegment struct {
	out segment.Output
	fit sketch.Fit
}

// ErrNotDue is what a build with IfDue returns when no sketch is due, as when another process has just built it.
var ErrNotDue = errors.New("no sketch is due")

// BuildSketch gives the store in dir a new sketch, in one commit.
func BuildSketch(ctx context.Context, fs vfs.FS, dir string, opts BuildOptions) error {
	return commit.RunBackground(ctx, fs, dir, opts.Wait, nil, func(c *commit.Background) error {
		if m := c.Source.Manifest; opts.IfDue {
			if !sketchIsDue(m) {
				return ErrNotDue
			}
			opts.SketchOptions = *cmp.Or(m.SketchOptions, new(SketchOptions))
		}
		if err := c.Tx.Dir.StartGrowing(); err != nil {
			return err
		}
		b := sketchBuild{Background: c, BuildOptions: opts, meta: manifest.Sketch{Number: c.Number}, segments: map[uint64]*sketchedSegment{}, out: segment.Output{Dir: c.Tx.Dir}}
		latest, err := b.prepare(ctx)
		if err != nil {
			b.discard()
			return err
		}
		committing := false
		err = c.CommitWith(ctx, func() error {
			committing = true // from here on, the sweep that follows removes what the manifest does not list
			return b.commit(ctx, latest)
		})
		if !committing {
			b.discard()
		}
		return err
	})
}

// discard removes the files at once. A later sweep removes whatever it fails to.
func (b *sketchBuild) discard() {
	b.out.Discard()
	for _, sketched := range b.segments {
		sketched.out.Discard()
	}
}

// prepare does all that needs no lock, and returns the latest commit that it has seen.
func (b *sketchBuild) prepare(ctx context.Context) (latest manifest.Manifest, err error) {
	if err := b.train(ctx); err != nil {
		return latest, err
	}
	if err := b.sketchSegments(ctx, b.Source, b.Assigning); err != nil {
		return latest, err
	}
	for range mostCatchUps {
		store, err := (&Store{b.Source}).Latest()
		if err != nil {
			return latest, err
		}
		latest = store.Manifest
		var behind int64
		for _, meta := range latest.Segments {
			if b.segments[meta.Number] == nil {
				behind += meta.DataBytes
			}
		}
		if err := cmp.Or(b.sketchSegments(ctx, store.Stack, nil), store.Close()); err != nil || behind <= lockedBytes {
			return latest, err
		}
	}
	return latest, nil
}

func (b *sketchBuild) input(ctx context.Context, s *stack.Stack) component.SketchInput {
	return component.SketchInput{Ctx: ctx, Codec: s.Codec(), Workers: b.Workers, NewMatcher: b.NewMatcher}
}

// train finds and writes the centroids. The documents that it leaves out show how well they fit.
func (b *sketchBuild) train(ctx context.Context) error {
	m := b.Source.Manifest
	if most := sketch.MaxCentroids(m.Shape.BOW); b.Centroids < 0 || b.Centroids > most {
		return invalid.Errorf("%d centroids are asked for, and tokens of width %d can have up to %d", b.Centroids, m.Shape.BOW, most)
	}
	in := b.input(ctx, b.Source)
	heldOutChance := min(heldOutDocuments/float64(m.Documents), heldOutMost)
	corpus := sketch.Corpus{CLS: m.Shape.CLS, Width: m.Shape.BOW, Documents: m.Documents, Tokens: m.Tokens}
	corpus.Sample = func(chance float64, seed uint64) sketch.Batches {
		return in.Batches(sampleOf(b.Source, func(key uint64) bool { return draw(key, 0) >= heldOutChance && draw(key, seed+1) < chance }))
	}
	book, err := sketch.Train(ctx, corpus, cmp.Or(b.Centroids, sketch.DefaultCentroids(m.Tokens, m.Shape.BOW)), b.Training)
	if err != nil {
		return err
	}
	distance, err := book.Error(ctx, in.Batches(sampleOf(b.Source, func(key uint64) bool { return draw(key, 0) < heldOutChance })))
	if err != nil {
		return err
	}
	book.SetSpread(distance)
	b.meta.Centroids, b.meta.Residuals = book.Centroids(), !b.NoResiduals
	b.meta.Built = manifest.SketchTotals{Documents: m.Documents, Tokens: m.Tokens, Distance: distance}
	b.writer = component.SketchWriter{Number: b.Number, Book: book, Residuals: !b.NoResiduals && component.GainsFromResiduals(b.Source.Codec())}
	return component.WriteCentroids(&b.out, book, b.Number)
}

// draw returns a number from 0 up to 1 that looks random, and is fixed by a key and a seed.
func draw(key, seed uint64) float64 {
	return float64(segment.Mix(segment.Mix(segment.Mix(key+1)+seed))>>11) / (1 << 53)
}

// sampleOf returns a walk over the live records that are chosen by a key, which no two share.
func sampleOf(s *stack.Stack, chosen func(key uint64) bool) func(visit func(stack.StoredRecord) error) error {
	return func(visit func(stack.StoredRecord) error) error {
		var key uint64
		for seg, g := range s.Segments {
			for position := range g.Table.Length {
				key++
				if !chosen(key) {
					continue
				}
				r, err := s.StoredAt(seg, position)
				if err == nil && r.Place != segment.Tombstone {
					err = visit(r)
				}
				if err != nil {
					return err
				}
			}
		}
		return nil
	}
}

// sketchSegments writes the sketches that a snapshot's segments lack. progress may be nil.
func (b *sketchBuild) sketchSegments(ctx context.Context, s *stack.Stack, progress func(done, total int64)) error {
	var before, total int64
	for _, g := range s.Segments {
		total += g.Entries
	}
	for seg, g := range s.Segments {
		if b.segments[g.Number] != nil || g.Entries == 0 {
			continue
		}
		documents := b.input(ctx, s).Batches(func(visit func(stack.StoredRecord) error) error {
			for position := range g.Table.Length {
				r, err := s.StoredAt(seg, position)
				if err == nil {
					err = visit(r)
				}
				if err != nil {
					return err
				}
			}
			return nil
		})
		sketched := &sketchedSegment{out: segment.Output{Dir: b.Tx.Dir}}
		b.segments[g.Number] = sketched
		fit, err := b.writer.Write(ctx, &sketched.out, g.Number, documents, func(done int64) {
			if progress != nil {
				progress(before+done, total)
			}
		})
		if err != nil {
			return err
		}
		sketched.fit = sketch.Fit{Tokens: fit.Tokens, Distances: fit.Distances, Loose: fit.Loose}
		before += g.Entries
	}
	return nil
}

// apply puts the new sketch's files into a manifest, in place of the old sketch's.
func (b *sketchBuild) apply(m *manifest.Manifest) {
	replace := func(old, added manifest.Files) manifest.Files {
		obsolete := func(f manifest.File) bool { return component.Find(f.Component).FromCentroids }
		return append(slices.DeleteFunc(slices.Clone(old), obsolete), added...)
	}
	m.SketchOptions = new(b.SketchOptions)
	m.Sketch, m.Segments, m.Files = new(b.meta), slices.Clone(m.Segments), replace(m.Files, b.out.Files)
	for i := range m.Segments {
		meta := &m.Segments[i]
		sketched := cmp.Or(b.segments[meta.Number], &sketchedSegment{}) // a segment without entries has no sketch
		meta.Files = replace(meta.Files, sketched.out.Files)
		if i >= len(b.Source.Segments) {
			m.Sketch.Added.Add(meta.Entries, sketched.fit.Loose, sketched.fit.Tokens, sketched.fit.Distances)
		}
	}
}

// commit runs under the lock. seen is the latest commit whose segments have been sketched.
func (b *sketchBuild) commit(ctx context.Context, seen manifest.Manifest) error {
	t := b.Tx
	if !b.InputIsIntact(0) || t.Base.Manifest.CheckFollows(seen, t.Target) != nil {
		return t.ErrReplaced()
	}
	if err := b.sketchSegments(ctx, t.Base, nil); err != nil {
		return err
	}
	b.apply(&t.Manifest)
	return t.Publish(ctx)
}

// SketchOptions are the choices that the store keeps for every retraining.
type SketchOptions = manifest.SketchOptions

// BuildOptions configure BuildSketch. Training and Assigning must be set.
type BuildOptions struct {
	SketchOptions
	// IfDue returns ErrNotDue unless Info.SketchDue is set, and takes the store's own SketchOptions.
	IfDue   bool
	Workers int // 0 is as many as there are processors
	// Wait limits the wait for a transaction, a compaction or another build. 0 sets no limit.
	Wait time.Duration
	// NewMatcher is passed on as the field of [sketch.Batches].
	NewMatcher func(*sketch.Codebook) (sketch.Matcher, error)
	// Training and Assigning are told of the progress of their stages.
	Training, Assigning func(done, total int64)
}
