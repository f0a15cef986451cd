package sketch

import (
	"cmp"
	"context"
	"iter"
	"runtime"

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
}

// worker is the memory for one batch.
type worker struct {
	assigner
	documents []Document
	tokens    vectors
	matches   []match // of the tokens
	lengths   []float32
	entries   []Entry
}

// match finds the centroids of the batch's tokens.
func (w *worker) match(b *Codebook) {
	w.tokens.reset(len(b.centre))
	buffer := make([]float32, len(b.centre))
	for _, doc := range w.documents {
		w.tokens.addTokens(doc.BOW, b.width, b.centre, buffer)
	}
	w.matches = w.assign(b, &w.tokens)
}

// process reads batches and runs work on several at once. It then runs use on each, in their
// order, so that the result does not depend on the number of processors.
func process(ctx context.Context, batches Batches, work func(*worker), use func(*worker) error) error {
	workers := make([]*worker, min(cmp.Or(batches.Workers, runtime.GOMAXPROCS(0)), maxWorkers))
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
			if err == nil {
				work(w)
			}
			return err
		})
	}
	return finish()
}
