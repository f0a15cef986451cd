//go:build cuda

package gpusketch

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gdsembed/gdsembed/device"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/internal/sketch"
	"github.com/gdsembed/gdsembed/internal/view"
)

var errDamaged = errors.New("damaged")

// poisoning is a GPU whose memory comes full of poison, and is no larger than was asked for.
func poisoning(t *testing.T) GPU {
	dev := dt.Open(t, dt.Last())
	return GPU{Device: dev, Alloc: func(size int64) (device.Buffer, error) {
		buffer, err := dev.Alloc(size)
		if err != nil {
			return buffer, err
		}
		return buffer, buffer.Upload(bytes.Repeat([]byte{dt.Poison}, int(size)))
	}}
}

func newKeeper(t *testing.T, gpu GPU) *Keeper {
	k := NewKeeper(gpu, slog.New(slog.DiscardHandler))
	t.Cleanup(func() { dt.Check(t, k.Close()) })
	return k
}

// shape describes some random documents, and the codebook that is trained on them.
type shape struct{ cls, width, centroids, documents, longest int }

var small = shape{cls: 8, width: 8, centroids: 20, documents: 50, longest: 5}

func shapes() []shape {
	all := []shape{
		{0, 1, 1, 3, 2}, {0, 5, 3, 40, 3}, {600, 0, 0, 100, 0}, {70, 33, 300, 150, 20}, {128, 128, 500, 33, 90}, {0, 1030, 40, 20, 9},
	}
	if !testing.Short() { // codes of three bytes, in two blocks
		all = append(all, shape{8, 16, 80_000, sketch.BlockDocuments + 500, 5})
	}
	return all
}

// randomDocuments has some without tokens, and some repeats, whose distances tie.
func (s shape) randomDocuments() []sketch.Document {
	r := rand.New(rand.NewPCG(1, 2))
	documents := make([]sketch.Document, s.documents)
	for i := range documents {
		documents[i] = sketch.Document{CLS: dt.RandomHalves(r, s.cls), BOW: dt.RandomHalves(r, s.width*r.IntN(s.longest+1))}
		if i%10 == 9 {
			documents[i] = documents[i/2]
		}
	}
	return documents
}

type newMatcher = func(*sketch.Codebook) (sketch.Matcher, error)

func batchesOf(documents []sketch.Document, matcher newMatcher) sketch.Batches {
	return sketch.Batches{NewMatcher: matcher, All: func(yield func(sketch.Batch, error) bool) {
		for batch := range slices.Chunk(documents, 4001) {
			if !yield(func() ([]sketch.Document, error) { return batch, nil }, nil) {
				return
			}
		}
	}}
}

func (s shape) train(t *testing.T, documents []sketch.Document, matcher newMatcher) *sketch.Codebook {
	corpus := sketch.Corpus{CLS: s.cls, Width: s.width, Documents: int64(s.documents), Tokens: int64(s.documents*s.longest/2 + 1)}
	corpus.Sample = func(float64, uint64) sketch.Batches { return batchesOf(documents, matcher) }
	book, err := sketch.Train(t.Context(), corpus, s.centroids, func(_, _ int64) {})
	dt.Check(t, err)
	return book
}

func write(t *testing.T, book *sketch.Codebook, documents []sketch.Document, matcher newMatcher) ([]byte, sketch.Fit) {
	var file bytes.Buffer
	fit, err := book.WriteFile(t.Context(), &file, 0, batchesOf(documents, matcher), func(int64) {})
	dt.Check(t, err)
	return file.Bytes(), fit
}

func parse(t *testing.T, data []byte, documents int) *sketch.File {
	file, err := sketch.ParseFile(data, 0, documents, func(string, ...any) error { return errDamaged })
	dt.Check(t, err)
	return file
}

// sourceOf has a segment for each list of documents.
func sourceOf(t *testing.T, book *sketch.Codebook, segments ...[]sketch.Document) Source {
	source := Source{Codebook: book, View: func(f func() error) error { return f() }}
	for _, documents := range segments {
		data, _ := write(t, book, documents, nil)
		source.Segments = append(source.Segments, parse(t, data, len(documents)))
	}
	return source
}

func TestTheGPUBuildsTheHostsSketch(t *testing.T) {
	gpu := poisoning(t)
	for _, s := range shapes() {
		documents := s.randomDocuments()
		var files [2]bytes.Buffer
		var fits [2]sketch.Fit
		for i, matcher := range []newMatcher{nil, gpu.NewMatcher} {
			book := s.train(t, documents, matcher)
			var segment []byte
			segment, fits[i] = write(t, book, documents, matcher)
			files[i].Write(segment)
			dt.Check(t, book.Write(&files[i]))
		}
		if !bytes.Equal(files[0].Bytes(), files[1].Bytes()) || fits[0] != fits[1] {
			t.Errorf("%+v: the files differ, or their fits: %v", s, fits)
		}
	}
}

// onHost returns a random query, and the estimates that the host gives every document of a source.
func (s shape) onHost(t *testing.T, source Source, tokens int, clsWeight float32) (q *sketch.Query, estimates []float32) {
	r := rand.New(rand.NewPCG(uint64(tokens), 3))
	cls := make([]float32, s.cls)
	for i := range cls {
		cls[i] = r.Float32() - 0.5
	}
	q = new(sketch.Query)
	q.Reset(source.Codebook, cls, dt.RandomHalves(r, tokens*s.width), clsWeight)
	for piece := range q.Pieces() {
		q.ScoreCentroids(piece)
	}
	for _, file := range source.Segments {
		for position := range file.Documents() {
			estimate, err := q.Estimate(file.Find(position))
			dt.Check(t, err)
			estimates = append(estimates, estimate)
		}
	}
	return q, estimates
}

// compare checks a resident's estimates, of two ranges and of a list, against the host's.
func (s shape) compare(t *testing.T, resident *Resident, source Source, tokens int, clsWeight float32) {
	host, want := s.onHost(t, source, tokens, clsWeight)
	q, err := resident.NewQuery(&host.Rounded)
	dt.Check(t, err)
	ordinals := make([]int64, min(len(want), MostListed))
	for i := range ordinals {
		ordinals[i] = rand.Int64N(int64(resident.documents))
		want = append(want, want[ordinals[i]])
	}
	var got []float32
	collect := func(estimates, peaks []float32) error {
		got = append(got, estimates...)
		for i, group := range slices.Collect(slices.Chunk(estimates, GroupDocuments)) {
			if peaks[i] != slices.Max(group) {
				return fmt.Errorf("the peak of %v is %v", group, peaks[i])
			}
		}
		for _, output := range [][]byte{view.Bytes(estimates), view.Bytes(peaks)} {
			copy(output, bytes.Repeat([]byte{dt.Poison}, len(output)))
		}
		return nil
	}
	half := resident.documents / 2
	dt.Check(t, errors.Join(q.Range(0, half, collect), q.Range(half, resident.documents-half, collect), q.Among(ordinals, collect), q.Close()))
	for i := range want {
		if got[i] != want[i] {
			t.Fatalf("%d query tokens, a CLS weight of %v: estimate %d is %v, want %v", tokens, clsWeight, i, got[i], want[i])
		}
	}
}

func mustPin(t *testing.T, k *Keeper, source Source) *Resident {
	resident, err := k.Pin(t.Context(), source)
	dt.Check(t, err)
	if resident == nil {
		t.Fatal("the sketch is not on the GPU")
	}
	return resident
}

func TestTheGPUGivesTheHostsEstimates(t *testing.T) {
	for _, s := range shapes() {
		t.Run(fmt.Sprint(s), func(t *testing.T) {
			documents := s.randomDocuments()
			source := sourceOf(t, s.train(t, documents, nil), documents[:1], documents, documents[1:3])
			if s.centroids > 1<<16 && source.Codebook.CodeBytes() != 3 {
				t.Fatalf("only %d centroids", source.Codebook.Centroids())
			}
			resident := mustPin(t, newKeeper(t, poisoning(t)), source)
			for tokens, clsWeight := range map[int]float32{0: 0.5, 1: 0, 5: 1, 32: 0.25, 70: 0} {
				s.compare(t, resident, source, tokens, clsWeight)
			}
			if s.width == 33 {
				s.compare(t, resident, source, 1024, 0.5)
			}
			dt.Check(t, resident.Release())
		})
	}
}

// counting is a GPU that counts its allocations, and lets a test fail them.
type counting struct {
	allocations int
	fail        error
}

func (c *counting) on(gpu GPU) GPU {
	return GPU{Device: gpu.Device, Alloc: func(size int64) (device.Buffer, error) {
		c.allocations++
		if c.fail != nil {
			return device.Buffer{}, c.fail
		}
		return gpu.Alloc(size)
	}}
}

func TestSnapshotsShareWhatTheyHaveInCommon(t *testing.T) {
	var c counting
	k, documents := newKeeper(t, c.on(poisoning(t))), small.randomDocuments()
	all := sourceOf(t, small.train(t, documents, nil), documents[:30], documents[30:40], documents[40:])
	older, newer := all, all
	older.Segments = all.Segments[:2]
	newer.Segments, newer.Version = []*sketch.File{all.Segments[0], all.Segments[2]}, 1
	var residents []*Resident
	sources := []Source{older, newer, newer, older, newer}
	for i, uploads := range []int{4, 2, 0, 2, 0} { // a new resident has a table, and the parts that the latest lacks
		c.allocations = 0
		residents = append(residents, mustPin(t, k, sources[i]))
		if c.allocations != uploads {
			t.Errorf("pin %d made %d uploads, want %d", i, c.allocations, uploads)
		}
	}
	for i, resident := range residents {
		small.compare(t, resident, sources[i], 3, 0.5)
		dt.Check(t, resident.Release())
	}
}

func TestAnUploadThatKeepsBeingCancelledStillEnds(t *testing.T) {
	k, documents := newKeeper(t, poisoning(t)), small.randomDocuments()
	source := sourceOf(t, small.train(t, documents, nil), documents[:30], documents[30:40], documents[40:])
	for try := range len(source.Segments) + 1 {
		ctx, cancel := context.WithCancel(t.Context())
		source.View = func(f func() error) error {
			cancel()
			return f()
		}
		resident, err := k.Pin(ctx, source)
		cancel()
		if try == len(source.Segments) {
			dt.Check(t, err)
			small.compare(t, resident, source, 3, 0.5)
			dt.Check(t, resident.Release())
		} else if !errors.Is(err, context.Canceled) {
			t.Fatalf("try %d: %v", try, err)
		}
	}
}

func TestASketchThatDoesNotFitIsLeftToTheHostUntilItIsRebuilt(t *testing.T) {
	var c counting
	gpu, documents := poisoning(t), small.randomDocuments()
	k, source := newKeeper(t, c.on(gpu)), sourceOf(t, small.train(t, documents, nil), documents)
	dt.Check(t, mustPin(t, k, source).Release())
	for _, c.fail = range []error{device.ErrOutOfMemory, nil} {
		source.Version++
		if resident, err := k.Pin(t.Context(), source); resident != nil || err != nil || gpu.Device.Allocated() > 0 {
			t.Fatalf("%v, %v, with %d bytes allocated", resident, err, gpu.Device.Allocated())
		}
	}
	dt.Check(t, mustPin(t, k, sourceOf(t, small.train(t, documents, nil), documents)).Release())
}

func TestDamageNeverReachesTheGPU(t *testing.T) {
	k, documents := newKeeper(t, poisoning(t)), small.randomDocuments()
	source := sourceOf(t, small.train(t, documents, nil))
	data, _ := write(t, source.Codebook, documents, nil)
	refused := 0
	for offset := 0; offset < len(data); offset += 13 {
		source.Segments = []*sketch.File{parse(t, data, len(documents))}
		source.Version++
		data[offset] ^= 4
		resident, err := k.Pin(t.Context(), source)
		data[offset] ^= 4
		if errors.Is(err, errDamaged) {
			refused++
			continue
		}
		dt.Check(t, err) // the damage is in the lists or the directory, which the GPU does without
		small.compare(t, resident, source, 3, 0.5)
		dt.Check(t, resident.Release())
	}
	if refused == 0 {
		t.Error("no damage was noticed")
	}
}
