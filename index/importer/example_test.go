package importer_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/index/importer"
)

func ExamplePack() {
	src, err := importer.OpenArrays(importer.Arrays{
		CLS:     "testdata/archives/stored.npz:cls",
		BOW:     "testdata/archives/stored.npz:bow",
		Lengths: "testdata/archives/stored.npz:lengths",
	})
	if err != nil {
		log.Fatal(err)
	}
	defer src.Close()

	parent, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(parent)
	dir := filepath.Join(parent, "store")
	if err := importer.Pack(context.Background(), dir, src, importer.Options{}); err != nil {
		log.Fatal(err)
	}

	store, err := index.Open(dir)
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()
	fmt.Println(store.Info().Documents, "documents,", store.Info().Tokens, "tokens")
	// Output: 7 documents, 12 tokens
}

func ExampleSource_Documents() {
	src, err := importer.OpenParquet(importer.Parquet{Path: "testdata/parquet/polars.parquet"})
	if err != nil {
		log.Fatal(err)
	}
	defer src.Close()
	for doc, err := range src.Documents() {
		if err != nil {
			log.Fatal(err)
		}
		if tokens := len(doc.BOW) / src.Shape().BOW; tokens > 2 {
			fmt.Println(doc.Name, "has", tokens, "tokens")
		}
	}
	// Output:
	// café has 4 tokens
	// 5 has 3 tokens
}
