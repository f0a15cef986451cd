package gpusketch

import (
	"errors"
	"slices"

	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/internal/kernel"
	"github.com/gdsembed/gdsembed/internal/sketch"
	"github.com/gdsembed/gdsembed/internal/view"
)

const (
	// documentThreads is how many threads estimate one document's score.
	documentThreads = 8
	// GroupDocuments is how many estimates have one peak.
	GroupDocuments = threads / documentThreads
	// MostListed is the most ordinals that one call of Among takes.
	MostListed = 1 << 12
	// mostEstimates is the most that one launch gives.
	mostEstimates = 1 << 17
	// pieceBytes is how much of the codes one launch matches with one panel, which is about 0.1 ms.
	pieceBytes = 32 << 20
)

// estimator is a stream, with pinned memory that its kernels read and write in place.
type estimator struct {
	scoreCentroids, estimate   device.Kernel
	stream                     *device.Stream
	ordinals, estimates, peaks device.Buffer
}

func newEstimator(dev *device.Device) (_ *estimator, err error) {
	e := new(estimator)
	if e.scoreCentroids, err = dev.Load(ptx, "score_centroids"); err != nil {
		return nil, err
	}
	if e.estimate, err = dev.Load(ptx, "estimate"); err != nil {
		return nil, err
	}
	if e.stream, err = dev.NewStream(); err != nil {
		return nil, err
	}
	if e.ordinals, err = dev.AllocPinned(int64(MostListed * view.Size[int64]())); err != nil {
		return nil, errors.Join(err, e.close())
	}
	if e.estimates, err = dev.AllocPinned(int64(mostEstimates * view.Size[float32]())); err != nil {
		return nil, errors.Join(err, e.close())
	}
	if e.peaks, err = dev.AllocPinned(e.estimates.Size() / GroupDocuments); err != nil {
		return nil, errors.Join(err, e.close())
	}
	return e, nil
}

func (e *estimator) close() error {
	return errors.Join(e.stream.Close(), e.ordinals.Free(), e.estimates.Free(), e.peaks.Free())
}

// Query gives one query's estimates, which are those of [sketch.Query.Estimate]. One goroutine may use
// it at a time.
type Query struct {
	resident      *Resident
	panels        int
	image, scores device.Buffer
	scored        bool // the first estimates wait for the centroids' scores, which saves a wait
}

// queryHead is the Query struct of sketch.cu.
type queryHead struct {
	panels, clsWords, clsMagnitudes int32
	clsStep, step, empty            float32
	_                               [2]int32
}

// NewQuery puts a query on the GPU, until its Close.
func (r *Resident) NewQuery(rounded *sketch.Rounded) (_ *Query, err error) {
	q, cls, tokens := &Query{resident: r, panels: rounded.Panels()}, rounded.CLS, rounded.Tokens()
	head := []queryHead{{
		panels: int32(q.panels), clsWords: int32(len(cls.Words)), clsMagnitudes: int32(cls.Magnitudes),
		clsStep: cls.Step, step: rounded.Step, empty: rounded.Empty,
	}}
	parts := [][]byte{view.Bytes(head), view.Bytes(cls.Words)}
	for first := 0; first < len(tokens.Terms); first += sketch.Lanes {
		end := min(first+sketch.Lanes, len(tokens.Terms))
		// A lane without a token has the factor 0, and so adds nothing to an estimate.
		factors, words := make([]float32, sketch.Lanes), make([]uint64, sketch.Lanes*wordsEach(tokens))
		copy(factors, rounded.Factors[first:end])
		transpose(words, sketch.Lanes, 0, sketch.Rows{Width: tokens.Width, Values: tokens.Values[first*tokens.Width:], Terms: tokens.Terms[first:end]})
		parts = append(parts, view.Bytes(factors), view.Bytes(words))
	}
	if q.image, err = r.keeper.gpu.upload(slices.Concat(parts...)); err != nil {
		return nil, err
	}
	if q.scores, err = r.keeper.gpu.Alloc(int64(q.panels * r.centroids * sketch.Lanes)); err != nil {
		return nil, errors.Join(err, q.Close())
	}
	return q, nil
}

// Close frees the query's memory. Nil has none.
func (q *Query) Close() error {
	if q == nil {
		return nil
	}
	return errors.Join(q.image.Free(), q.scores.Free())
}

// PieceDocuments is how many documents to estimate at a time, so that other requests get their turns.
func (q *Query) PieceDocuments() int {
	const enoughToFillTheGPU = 1 << 12
	bytesEach := q.resident.bytes/max(q.resident.documents, 1) + 1
	return min(max(pieceBytes/(bytesEach*max(q.panels, 1)), enoughToFillTheGPU), mostEstimates)
}

// Use is given estimates, and the greatest of each group of them. Both last for that call.
type Use func(estimates, peaks []float32) error

// Range estimates the scores of up to PieceDocuments consecutive ordinals.
func (q *Query) Range(first, count int, use Use) error {
	return q.resident.keeper.withEstimator(func(e *estimator) error { return q.estimate(e, 0, first, count, use) })
}

// Among is Range for some ordinals, each of which the sketch has.
func (q *Query) Among(ordinals []int64, use Use) error {
	return q.resident.keeper.withEstimator(func(e *estimator) error {
		if err := e.ordinals.Upload(view.Bytes(ordinals)); err != nil {
			return err
		}
		return q.estimate(e, kernel.Address(e.ordinals), 0, len(ordinals), use)
	})
}

func (q *Query) estimate(e *estimator, ordinals uint64, first, count int, use Use) (err error) {
	if count == 0 {
		return nil
	}
	r, groups := q.resident, blocksFor(documentThreads*count)
	codebook, query, scores := kernel.Address(r.codebook), kernel.Address(q.image), kernel.Address(q.scores)
	if !q.scored && q.panels > 0 {
		err = e.stream.Launch(e.scoreCentroids, q.panels*blocksFor(r.centroids), threads, codebook, query, scores)
	}
	if err == nil {
		err = e.stream.Launch(e.estimate, groups, threads, codebook, query, scores,
			kernel.Address(r.table), uint64(r.blocks), ordinals, uint64(first), uint64(count), kernel.Address(e.estimates), kernel.Address(e.peaks))
	}
	// Even after a failure, whatever is queued must end before the caller lets go of its memory.
	if err = errors.Join(err, e.stream.Wait()); err != nil {
		return err
	}
	q.scored = true
	return use(view.As[float32](e.estimates.Bytes())[:count], view.As[float32](e.peaks.Bytes())[:groups])
}
