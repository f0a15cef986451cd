//go:build cuda

package gpusketch

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gdsembed/gdsembed/device"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/internal/sketch"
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
		{0, 40, 1100, 5000, 6},
	}
	if !testing.Short() { // codes of three bytes, in two blocks
		all = append(all, shape{8, 16, 80_000, sketch.BlockDocuments + 500, 7})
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
	spread, err := book.Error(t.Context(), batchesOf(documents, matcher))
	dt.Check(t, err)
	book.SetSpread(spread / 2) // so that many tokens are far, and some documents loose
	return book
}

func write(t *testing.T, book *sketch.Codebook, documents []sketch.Document, matcher newMatcher) (file, residuals []byte, fit sketch.Fit) {
	var files [2]bytes.Buffer
	fit, err := book.WriteFiles(t.Context(), sketch.Output{Sketch: &files[0], Residuals: &files[1]}, batchesOf(documents, matcher), func(int64) {})
	dt.Check(t, err)
	return files[0].Bytes(), files[1].Bytes(), fit
}

// addSegment parses a segment's files into a source.
func addSegment(t *testing.T, source *Source, data, residualData []byte, documents int) {
	damaged := func(string, ...any) error { return errDamaged }
	file, err := sketch.ParseFile(data, 0, documents, damaged)
	dt.Check(t, err)
	residuals, err := sketch.ParseResiduals(residualData, 0, file, damaged)
	dt.Check(t, err)
	source.Segments, source.Residuals = append(source.Segments, file), append(source.Residuals, residuals)
}

// sourceOf has a segment for each list of documents.
func sourceOf(t *testing.T, book *sketch.Codebook, segments ...[]sketch.Document) Source {
	source := Source{Codebook: book, View: func(f func() error) error { return f() }}
	for _, documents := range segments {
		data, residuals, _ := write(t, book, documents, nil)
		addSegment(t, &source, data, residuals, len(documents))
	}
	return source
}

func TestTheGPUBuildsTheHostsSketch(t *testing.T) {
	gpu := poisoning(t)
	for _, s := range shapes() {
		documents := s.randomDocuments()
		var files [2]bytes.Buffer
		var fits [2]float64
		for i, matcher := range []newMatcher{nil, gpu.NewMatcher} {
			book := s.train(t, documents, matcher)
			segment, residuals, fit := write(t, book, documents, matcher)
			files[i].Write(slices.Concat(segment, residuals))
			fits[i] = fit.Distances
			dt.Check(t, book.Write(&files[i]))
		}
		if !bytes.Equal(files[0].Bytes(), files[1].Bytes()) || fits[0] != fits[1] {
			t.Errorf("%+v: the files differ, or their fits: %v", s, fits)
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

// counting is a GPU that counts its allocations, and lets a test fail them.
type counting struct {
	allocations int
	fail        error
	failOnly    int // if not 0, the one allocation that fails
}

func (c *counting) on(gpu GPU) GPU {
	return GPU{Device: gpu.Device, Alloc: func(size int64) (device.Buffer, error) {
		c.allocations++
		if c.fail != nil && (c.failOnly == 0 || c.failOnly == c.allocations) {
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
	newer.Residuals = []*sketch.Residuals{all.Residuals[0], all.Residuals[2]}
	var residents []*Resident
	sources := []Source{older, newer, newer, older, newer}
	for i, uploads := range []int{6, 3, 0, 3, 0} { // a new resident has a table, and the parts that the latest lacks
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
	for try := range 2*len(source.Segments) + 1 { // each try uploads one block, or its residuals
		ctx, cancel := context.WithCancel(t.Context())
		source.View = func(f func() error) error {
			cancel()
			return f()
		}
		resident, err := k.Pin(ctx, source)
		cancel()
		if try == 2*len(source.Segments) {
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

func TestResidualsThatDoNotFitAreLeftOut(t *testing.T) {
	c := counting{fail: device.ErrOutOfMemory, failOnly: 5} // after the centroids, two blocks and one block's residuals
	k, documents := newKeeper(t, c.on(poisoning(t))), small.randomDocuments()
	source := sourceOf(t, small.train(t, documents, nil), documents[:30], documents[30:])
	for source.Version = range 2 {
		resident := mustPin(t, k, source)
		if resident.HasResiduals() || k.ShortOf() != ShortOfResiduals || len(resident.parts) != 3 {
			t.Fatalf("short of %q, with %d parts", k.ShortOf(), len(resident.parts))
		}
		small.compare(t, resident, source, 3, 0.5)
		dt.Check(t, resident.Release())
	}
}

func TestDamageNeverReachesTheGPU(t *testing.T) {
	k, documents := newKeeper(t, poisoning(t)), small.randomDocuments()
	empty := sourceOf(t, small.train(t, documents, nil))
	data, residuals, _ := write(t, empty.Codebook, documents, nil)
	const directoryBytes = 32 // which parsing has checked
	for _, file := range [][]byte{data[:len(data)-directoryBytes], residuals} {
		for offset := 0; offset < len(file); offset += 13 {
			empty.Version++
			source := empty
			addSegment(t, &source, data, residuals, len(documents))
			file[offset] ^= 4
			_, err := k.Pin(t.Context(), source)
			if file[offset] ^= 4; !errors.Is(err, errDamaged) {
				t.Fatalf("with byte %d of %d damaged: %v", offset, len(file), err)
			}
		}
	}
}
