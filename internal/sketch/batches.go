package sketch

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"runtime"
	"sync"
	"slices"

	"github.com/x448/float16"
	"golang.org/x/sync/errgroup"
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

func (b Batches) workers() int { return min(cmp.Or(b.Workers, runtime.GOMAXPROCS(0)), maxWorkers) }

// inParts divides the numbers below count into so many ranges, and works on all of them at once.
func inParts(parts, count int, work func(first, end int)) {
	var running sync.WaitGroup
	for part := range parts {
		running.Go(func() { work(part*count/parts, (part+1)*count/parts) })
	}
	running.Wait()
}

// Matcher finds a codebook's nearest centroids on a GPU, with the very results that the host gives.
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
		return nil
	}
	w.matches = slices.Grow(w.matches[:0], w.tokens.count())[:w.tokens.count()]
	return matcher.Match(w.tokens.rows(), w.matches)
}

// process reads batches and runs work on several at once. It then runs use on each, in their
// order, so that the result does not depend on the number of processors.
func process(ctx context.Context, batches Batches, work, use func(*worker) error) error {
	workers := make([]*worker, batches.workers())
	var group errgroup.Group
	defer func() { _ = group.Wait() }() // the first error is the one to report
	started := 0
	finish := func() error {
		err := group.Wait()
		for i := 0; i < started && err == nil; i++ {
			err = use(workers[i])
		}
		started = 0
		return err
	}
	for read, err := range batches.All {
		if err == nil {
			err = ctx.Err()
		}
		if err == nil && started == len(workers) {
			err = finish()
		}
		if err != nil {
			return err
		}
		if workers[started] == nil {
			workers[started] = new(worker)
		}
		w := workers[started]
		started++
		group.Go(func() (err error) {
			w.documents, err = read()
			if err != nil {
				return err
			}
			return work(w)
		})
	}
	return finish()
}
