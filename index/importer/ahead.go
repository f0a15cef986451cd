package importer

import (
	"iter"
	"sync"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/seq"
)

// Metadata is read ahead in batches of about aheadBytes, of which at most aheadBatches wait.
const (
	aheadBytes   = 128 << 10
	aheadBatches = 16
)

// readAhead parses metadata on another goroutine while the caller writes the documents.
func readAhead(objects iter.Seq2[base.Metadata, error]) iter.Seq2[base.Metadata, error] {
	if objects == nil {
		return nil
	}
	return seq.From(func(visit func(base.Metadata) error) error {
		batches, unwanted := make(chan []base.Metadata, aheadBatches), make(chan struct{})
		var failure error
		var reader sync.WaitGroup
		reader.Go(func() {
			defer close(batches)
			failure = sendBatches(objects, batches, unwanted)
		})
		defer reader.Wait() // so the files are closed when the loop has ended
		defer close(unwanted)
		for batch := range batches {
			for _, object := range batch {
				if err := visit(object); err != nil {
					return err
				}
			}
		}
		return failure
	})
}

func sendBatches(objects iter.Seq2[base.Metadata, error], batches chan<- []base.Metadata, unwanted <-chan struct{}) error {
	var batch []base.Metadata
	size := 0
	send := func() bool {
		select {
		case batches <- batch:
			batch, size = nil, 0
			return true
		case <-unwanted:
			return false
		}
	}
	defer send() // the objects before an error come first
	for object, err := range objects {
		if err != nil {
			return err
		}
		if batch, size = append(batch, object), size+len(object); size >= aheadBytes && !send() {
			break
		}
	}
	return nil
}
