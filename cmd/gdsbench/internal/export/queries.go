package export

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/index/importer"
	"github.com/x448/float16"
)

// Queries are queries with their ids, in the order of their files.
type Queries struct {
	IDs     []string
	Vectors []gds.Query
	rows    map[string]int
}

// Find returns the query with an id, and whether there is one.
func (q *Queries) Find(id string) (gds.Query, bool) {
	row, ok := q.rows[id]
	if !ok {
		return gds.Query{}, false
	}
	return q.Vectors[row], true
}

// QueryOf returns a document's vectors as a query.
func QueryOf(doc index.Document, shape index.Shape) gds.Query {
	return gds.Query{CLS: floats(doc.CLS), BOW: slices.Collect(slices.Chunk(floats(doc.BOW), max(shape.BOW, 1)))}
}

// ReadQueries reads a folder with the files of an export as queries. Without cls.npy and bow.npy, dir may be
// anything that pack takes as --bow.
func ReadQueries(dir string, warn func(error)) (*Queries, error) {
	has := func(name string) bool {
		_, err := os.Lstat(filepath.Join(dir, name))
		return err == nil
	}
	// Given the folder itself, the importer finds the mask, the lengths and the ids in it.
	var files importer.Arrays
	if has(CLS) {
		files.CLS = dir
	}
	if has(BOW) || !has(CLS) {
		files.BOW = dir
	}
	if has(IDs) {
		files.IDs = filepath.Join(dir, IDs)
	}
	source, err := importer.OpenArrays(files)
	if err != nil {
		return nil, fmt.Errorf("reading the queries, a folder with files such as %s, %s and %s: %w", CLS, BOW, IDs, err)
	}
	defer source.Close()
	queries := &Queries{rows: map[string]int{}}
	for doc, err := range source.Documents() {
		if err != nil {
			return nil, err
		}
		if _, twice := queries.rows[doc.Name]; twice {
			return nil, fmt.Errorf("%s has query %.100q twice", dir, doc.Name)
		}
		queries.rows[doc.Name] = len(queries.IDs)
		queries.IDs, queries.Vectors = append(queries.IDs, doc.Name), append(queries.Vectors, QueryOf(doc, source.Shape()))
	}
	for _, warning := range source.Warnings() {
		warn(fmt.Errorf("%s: %w", dir, warning))
	}
	return queries, nil
}

func floats(halves []float16.Float16) (values []float32) {
	for _, half := range halves {
		values = append(values, half.Float32())
	}
	return values
}
