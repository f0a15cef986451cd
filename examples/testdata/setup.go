// This file is compiled together with the manual's Go examples. It has the variables that they take for granted.
package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"log"
	"math/rand/v2"
	"os"

	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/index"
)

const width, documents = 128, 20

var (
	ctx    = context.Background()
	err    error
	engine *gds.Engine

	cls     []float32 // the store has only tokens, as ColBERT's has
	tokens  = vectors(3)
	query   = gds.Query{CLS: cls, BOW: tokens}
	buffer  = bytesOf(vectors(8))
	queries = gds.Vectors{BOW: gds.Matrix{Values: buffer, Width: width}, Lengths: []int32{3, 5}}

	ids, earlyGuess, finalIDs = []int64{3, 1, 4}, []int64{1, 5}, []int64{1, 9}
	names, userGroups         = []string{"1", "2"}, []string{"staff"}
	passages                  = []index.Document{document(documents)}
	where                     = must(gds.FilterOf(map[string]any{"source": "handbook.pdf"}))
)

func use(...any) {}

func check(err error) {
	if err != nil {
		log.Panic(err) // the stack says which line of which page failed
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func vectors(count int) (rows [][]float32) {
	for range count {
		row := make([]float32, width)
		for i := range row {
			row[i] = rand.Float32() - 0.5
		}
		rows = append(rows, row)
	}
	return rows
}

func bytesOf(rows [][]float32) (data []byte) {
	for _, row := range rows {
		data = must(binary.Append(data, binary.LittleEndian, row))
	}
	return data
}

func document(id int64) index.Document {
	doc := must(index.NewDocument(id, cls, vectors(4)))
	doc.Metadata = `{"source": "handbook.pdf"}`
	return doc
}

// run runs an example in a new folder under the program's argument. Unless the example makes its own store, the
// folder has one, which engine serves.
func run(name string, example func(), makesStore bool) {
	check(os.Chdir(must(os.MkdirTemp(os.Args[1], ""))))
	if !makesStore {
		engine = must(gds.Open("store", gds.Options{Create: true}))
		defer func() { check(engine.Close()) }()
		var docs []index.Document
		for id := range int64(documents) {
			docs = append(docs, document(id))
		}
		check(engine.Put(ctx, docs))
	}
	example()
	fmt.Println("ran", name)
}
