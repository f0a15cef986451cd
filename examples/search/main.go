// Search makes a small store, searches it, and prints the hits.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/index"
)

// A model would give these vectors. Each document has a vector for each of its tokens, here of width 2.
var documents = map[int64][][]float32{
	7: {{1, 0}},
	8: {{0, 2}, {1, 1}},
	9: {{-1, -1}},
}

func main() {
	dir, err := os.MkdirTemp("", "store")
	if err != nil {
		log.Fatal(err)
	}
	if err := errors.Join(run(context.Background(), dir), os.RemoveAll(dir)); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, dir string) error {
	if err := create(ctx, dir); err != nil {
		return err
	}
	engine, err := gds.Open(dir, gds.Options{})
	if err != nil {
		return err
	}
	query := gds.Query{BOW: [][]float32{{1, 0}, {0, 1}}}
	hits, err := engine.Search(ctx, query, gds.SearchOptions{TopK: 2})
	for _, hit := range hits {
		fmt.Println(hit.ID, hit.Score)
	}
	return errors.Join(err, engine.Close())
}

func create(ctx context.Context, dir string) error {
	writer, err := index.Create(dir, index.Shape{BOW: 2}, index.WriteOptions{})
	if err != nil {
		return err
	}
	for id, tokens := range documents {
		doc, err := index.NewDocument(id, nil, tokens)
		if err == nil {
			err = writer.Put(doc)
		}
		if err != nil {
			return errors.Join(err, writer.Abort())
		}
	}
	return writer.Commit(ctx)
}
