package index_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/gdsembed/gdsembed/index"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// Write a store, and read a document back.
func Example() {
	dir, err := os.MkdirTemp("", "store")
	check(err)
	defer os.RemoveAll(dir)

	writer, err := index.Create(dir, index.Shape{CLS: 2, BOW: 3}, index.WriteOptions{})
	check(err)
	defer func() { check(writer.Abort()) }()
	doc, err := index.NewDocument(7, []float32{0.5, -1}, [][]float32{{1, 2, 3}, {4, 5, 6}})
	check(err)
	check(writer.Put(doc))
	check(writer.Commit(context.Background()))

	store, err := index.Open(dir)
	check(err)
	defer store.Close()
	doc, err = store.Get(7)
	check(err)
	fmt.Println(doc.CLS, doc.BOW)
	_, err = store.Get(8)
	fmt.Println(err)
	// Output:
	// [0.5 -1] [1 2 3 4 5 6]
	// no such document: 8
}

// Update a store of string ids while a reader keeps its snapshot.
func ExampleBegin() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "store")
	check(err)
	defer os.RemoveAll(dir)
	vector, err := index.Halves(nil, []float32{1, 0})
	check(err)
	writer, err := index.Create(dir, index.Shape{CLS: 2}, index.WriteOptions{Named: true})
	check(err)
	check(writer.Put(index.Document{Name: "MED-10", CLS: vector}))
	check(writer.Commit(ctx))
	before, err := index.Open(dir)
	check(err)
	defer before.Close()

	id, err := before.Resolve("MED-10")
	check(err)
	writer, err = index.Begin(dir)
	check(err)
	check(writer.Delete(id))
	check(writer.Put(index.Document{Name: "MED-14", CLS: vector}))
	check(writer.Commit(ctx))
	check(index.Compact(ctx, dir, index.CompactOptions{}))

	after, err := index.Open(dir)
	check(err)
	defer after.Close()
	for _, store := range []*index.Store{before, after} {
		for id, err := range store.IDs() {
			check(err)
			name, err := store.Name(id)
			check(err)
			fmt.Println("generation", store.Info().Generation, "has", name, "as id", id)
		}
	}
	// Output:
	// generation 1 has MED-10 as id 0
	// generation 3 has MED-14 as id 1
}
