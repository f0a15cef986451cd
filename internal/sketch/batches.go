package sketch

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"
	"sync"

	"github.com/gdsembed/gdsembed/internal/cpus"
	"github.com/x448/float16"
)

// BatchValues is the size of a batch that gives every cell enough tokens to fill its panels.
const BatchValues = 2 << 20

// maxWorkers bounds the batches in memory, at about 10 MiB each.
const maxWorkers = 16

// Document is a document's vectors, or else the entry that it has already. With neither, it stands
// for one that has been deleted.
type Document struct {
	CLS, BOW []float16.Float16
	Entry    *Entry
}

// Batch reads some documents. Several may do so at once.
type Batch func() ([]Document, error)

// Batches is a stream of documents.
type Batches struct {
	All iter.Seq2[Batch, error]
	// Workers is how many to work on at once. 0 is as many as there are processors.
	Workers int
	// NewMatcher, if set, takes the search for nearest centroids off the processors.
	NewMatcher func(*Codebook) (Matcher, error)
}

func (b Batches) workers() int { return min(cmp.Or(b.Workers, cpus.Available()), maxWorkers) }

type backgroundKey struct{}

// InBackground returns a context in which the given threads work on the batches. Writes and builds that share
// the threads leave the other processors to searches, however many of them run.
func InBackground(ctx context.Context, threads *cpus.Background) context.Context {
	return context.WithValue(ctx, backgroundKey{}, threads)
}

// runBatch runs work on the context's background threads, if it has any.
func runBatch(ctx context.Context, work func() error) error {
	if threads, isBackground := ctx.Value(backgroundKey{}).(*cpus.Background); isBackground {
		return threads.Run(ctx, work)
	}
	return work()
}

// inParts divides the numbers below count into the given number of ranges, and works on all of them at once.
func inParts(parts, count int, work func(first, end int)) {
	var running sync.WaitGroup
	for part := range parts {
		running.Go(func() { work(part*count/parts, (part+1)*count/parts) })
	}
	running.Wait()
}

// Matcher finds a codebook's nearest trained centroids on a GPU, with the very results that the host gives.
// It is safe for concurrent use.
type Matcher interface {
	Match(tokens Rows, into []Match) error
	Close() error
}

// worker is the memory for one batch.
type worker struct {
	assigner
	documents []Document
	tokens    vectors
	matches   []Match // of the tokens
	lengths   []float32
	entries   []Entry
	loose     [][2]int   // the tokens of each loose document, as a range
	done      chan error // of its work
}

// match is process for work that needs the centroids of the batches' tokens.
func (b *Codebook) match(ctx context.Context, batches Batches, work func(*worker), use func(*worker) error) (err error) {
	var matcher Matcher
	if batches.NewMatcher != nil && b.Centroids() > 0 {
		matcher, err = batches.NewMatcher(b)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, matcher.Close()) }()
	}
	return process(ctx, batches, func(w *worker) error {
		if err := w.match(b, matcher); err != nil {
			return err
		}
		work(w)
		w.documents = nil // they are most of a batch, which may now wait a while for its use
		return nil
	}, use)
}

// match finds the centroids of the batch's tokens. Without a matcher, it does so itself.
func (w *worker) match(b *Codebook, matcher Matcher) error {
	w.tokens.reset(len(b.centre))
	buffer := make([]float32, len(b.centre))
	for _, doc := range w.documents {
		w.tokens.addTokens(doc.BOW, b.width, b.centre, buffer)
	}
	if matcher == nil {
		w.matches = w.assign(b, &w.tokens)
		w.matchAdded(b, &w.tokens, w.matches)
		return nil
	}
	w.matches = slices.Grow(w.matches[:0], w.tokens.count())[:w.tokens.count()]
	return matcher.Match(w.tokens.rows(), w.matches)
}

// process reads batches and runs work on several at once. Meanwhile it runs use on those that are done,
// in their order, so that the result does not depend on the number of processors.
func process(ctx context.Context, batches Batches, work, use func(*worker) error) error {
	var busy []*worker // oldest first
	defer func() {
		for _, w := range busy {
			<-w.done // the first error is the one to report
		}
	}()
	finishOldest := func() (*worker, error) {
		w := busy[0]
		busy = busy[1:]
		if err := <-w.done; err != nil {
			return nil, err
		}
		return w, use(w)
	}
	for read, err := range batches.All {
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		var w *worker
		if len(busy) < batches.workers() {
			w = &worker{done: make(chan error, 1)}
		} else if w, err = finishOldest(); err != nil {
			return err
		}
		busy = append(busy, w)
		go func() {
			var err error
			if w.documents, err = read(); err == nil {
				err = runBatch(ctx, func() error { return work(w) })
			}
			w.done <- err
		}()
	}
	for len(busy) > 0 {
		if _, err := finishOldest(); err != nil {
			return err
		}
	}
	return nil
}
