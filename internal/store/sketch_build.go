package store

import (
	"cmp"
	"context"
	"hash/crc32"
	"io"
	"slices"
	"time"

	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/internal/sketch"
	"github.com/gdsembed/gdsembed/internal/store/commit"
	"github.com/gdsembed/gdsembed/internal/store/component"
	"github.com/gdsembed/gdsembed/internal/store/damage"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
	"github.com/gdsembed/gdsembed/internal/store/segment"
	"github.com/gdsembed/gdsembed/internal/store/stack"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

const (
	// About heldOutDocuments are left out of the training, but no more than the share heldOutMost.
	heldOutDocuments = 256
	heldOutMost      = 1. / 8
	// catchUps is how often a build sketches what has been committed meanwhile, before it takes the
	// lock for the rest.
	catchUps = 2
)

// sketchBuild gives a store a new sketch, and rewrites no record. It runs as a compaction does, beside
// readers and writers, and its files have the number that the compaction has claimed.
type sketchBuild struct {
	*commit.Background
	BuildOptions
	meta     manifest.Sketch
	book     *sketch.Codebook
	segments map[uint64]*sketchedSegment // by number
	out      segment.Output              // lists the centroids' file
}

type sketchedSegment struct {
	out segment.Output
	fit sketch.Fit
}

// BuildSketch gives the store in dir a new sketch, in one commit.
func BuildSketch(ctx context.Context, dir string, opts BuildOptions) error {
	return BuildSketchIn(ctx, vfs.FS{}, dir, opts)
}

// BuildSketchIn is BuildSketch in a given file system.
func BuildSketchIn(ctx context.Context, fs vfs.FS, dir string, opts BuildOptions) error {
	return commit.RunBackground(ctx, fs, dir, opts.Wait, nil, func(c *commit.Background) error {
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
	heldOut, err := b.train(ctx)
	if err != nil {
		return latest, err
	}
	if err := b.sketchSegments(ctx, b.Source, b.Assigning); err != nil {
		return latest, err
	}
	if err := b.measure(heldOut); err != nil {
		return latest, err
	}
	for range catchUps {
		store, err := (&Store{b.Source}).Latest()
		if err != nil {
			return latest, err
		}
		latest = store.Manifest
		if err := cmp.Or(b.sketchSegments(ctx, store.Stack, nil), store.Close()); err != nil {
			return latest, err
		}
	}
	return latest, nil
}

func (b *sketchBuild) input(ctx context.Context, s *stack.Stack) component.SketchInput {
	return component.SketchInput{Ctx: ctx, Codec: s.Codec(), Workers: b.Workers, NewMatcher: b.NewMatcher}
}

// train finds and writes the centroids, and returns the ids of the documents that it left out.
func (b *sketchBuild) train(ctx context.Context) (heldOut []int64, err error) {
	m := b.Source.Manifest
	if most := sketch.MaxCentroids(m.Shape.BOW); b.Centroids < 0 || b.Centroids > most {
		return nil, invalid.Errorf("%d centroids are asked for, and tokens of width %d can have up to %d", b.Centroids, m.Shape.BOW, most)
	}
	in := b.input(ctx, b.Source)
	heldOutChance := min(heldOutDocuments/float64(m.Documents), heldOutMost)
	corpus := sketch.Corpus{CLS: m.Shape.CLS, Width: m.Shape.BOW, Documents: m.Documents, Tokens: m.Tokens}
	corpus.Sample = func(chance float64, seed uint64) sketch.Batches {
		return in.Batches(sampleOf(b.Source, func(key uint64) bool { return draw(key, 0) >= heldOutChance && draw(key, seed+1) < chance }))
	}
	b.book, err = sketch.Train(ctx, corpus, cmp.Or(b.Centroids, sketch.DefaultCentroids(m.Tokens, m.Shape.BOW)), b.Training)
	if err != nil {
		return nil, err
	}
	unseen := sampleOf(b.Source, func(key uint64) bool { return draw(key, 0) < heldOutChance })
	distance, err := b.book.Error(ctx, in.Batches(func(visit func(stack.StoredRecord) error) error {
		return unseen(func(r stack.StoredRecord) error {
			heldOut = append(heldOut, int64(r.Key))
			return visit(r)
		})
	}))
	if err != nil {
		return nil, err
	}
	b.meta.Centroids, b.meta.Built = b.book.Centroids(), manifest.SketchTotals{Documents: m.Documents, Tokens: m.Tokens, Distance: distance}
	return heldOut, b.out.AddFile(manifest.CentroidsComponent, []uint64{b.Number}, func(w io.Writer) (uint32, error) {
		sum := crc32.New(damage.Castagnoli)
		err := b.book.Write(io.MultiWriter(w, sum))
		return sum.Sum32(), err
	})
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
		fit, err := component.WriteSketch(ctx, &sketched.out, g.Number, b.Number, b.book, documents, func(done int64) {
			if progress != nil {
				progress(before+done, total)
			}
		})
		if err != nil {
			return err
		}
		sketched.fit = fit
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
	m.Sketch, m.Segments, m.Files = new(b.meta), slices.Clone(m.Segments), replace(m.Files, b.out.Files)
	for i := range m.Segments {
		meta := &m.Segments[i]
		sketched := cmp.Or(b.segments[meta.Number], &sketchedSegment{}) // a segment without entries has no sketch
		meta.Files = replace(meta.Files, sketched.out.Files)
		if i >= len(b.Source.Segments) {
			m.Sketch.Added.Add(meta.Entries, sketched.fit.Tokens, sketched.fit.Distances)
		}
	}
}

// measure lets the caller try the new sketch before any search can use it.
func (b *sketchBuild) measure(heldOut []int64) error {
	m := b.Source.Manifest
	b.apply(&m)
	trial, err := component.Open(&b.Tx.Dir.Folder, m, b.Source)
	if err != nil {
		return err
	}
	defer trial.Close()
	b.meta.Measurement, err = b.Measure(&Store{trial}, heldOut)
	return err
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

// Measurement is what trying a new sketch found. The manifest keeps it.
type Measurement = manifest.Measurement

// BuildOptions configure BuildSketch. Every function but NewMatcher must be set.
type BuildOptions struct {
	Centroids int // 0 suits the store's size
	Workers   int // 0 is as many as there are processors
	// Wait limits the wait for a transaction, a compaction or another build. 0 sets no limit.
	Wait time.Duration
	// NewMatcher is passed on as the field of [sketch.Batches].
	NewMatcher func(*sketch.Codebook) (sketch.Matcher, error)
	// Training and Assigning are told of the progress of their stages.
	Training, Assigning func(done, total int64)
	// Measure tries the new sketch, in a snapshot of the input. Training did not see the
	// documents in heldOut.
	Measure func(trial *Store, heldOut []int64) (Measurement, error)
}
