package gds_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/index"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// openExample serves three documents, each with one or two token vectors of width 2.
func openExample() (engine *gds.Engine, remove func()) {
	dir := must(os.MkdirTemp("", "store"))
	writer := must(index.Create(dir, index.Shape{BOW: 2}, index.WriteOptions{}))
	for id, tokens := range [][][]float32{{{1, 0}}, {{0, 2}, {1, 1}}, {{-1, -1}}} {
		check(writer.Put(must(index.NewDocument(int64(id), nil, tokens))))
	}
	check(writer.Commit(context.Background()))
	engine = must(gds.Open(dir, gds.Options{}))
	return engine, func() {
		check(engine.Close())
		check(os.RemoveAll(dir))
	}
}

func ExampleEngine_Read() {
	engine, remove := openExample()
	defer remove()

	batch := must(engine.Read(context.Background(), []int64{1, 0}))
	// batch.BOW.Ptr() is the matrix on the device, for any other GPU library.
	fmt.Println(batch.Lengths, batch.BOW.Size(), "bytes")
	check(batch.Release())
	// Output: [2 1] 12 bytes
}

func ExampleEngine_Rerank() {
	engine, remove := openExample()
	defer remove()

	query := gds.Query{BOW: [][]float32{{1, 0}, {0, 1}}}
	for _, hit := range must(engine.Rerank(context.Background(), query, []int64{0, 1, 2, -1}, gds.RerankOptions{TopK: 2})) {
		fmt.Println(hit.ID, hit.Score)
	}
	// Output:
	// 1 3
	// 0 1
}

func ExampleEngine_Prefetch() {
	engine, remove := openExample()
	defer remove()
	ctx := context.Background()

	prefetch := must(engine.Prefetch(ctx, gds.Query{BOW: [][]float32{{1, 0}, {0, 1}}}, gds.RerankOptions{}))
	defer prefetch.Cancel()
	check(prefetch.Add([]int64{0, 2})) // an early guess, while the first stage goes on
	hits, _, err := prefetch.Finish(ctx, []int64{0, 1})
	check(err)
	for _, hit := range hits {
		fmt.Println(hit.ID, hit.Score)
	}
	// Output:
	// 1 3
	// 0 1
}
