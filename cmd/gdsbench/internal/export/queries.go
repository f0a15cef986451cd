package export

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/index/importer"
	"github.com/gdsembed/gdsembed/internal/view"
)

// Queries are queries with their ids, in the order of their files.
type Queries struct {
	IDs  []string
	Rows map[string]int // the position of each id

	items []gds.Vectors
}

// Select returns the vectors of some of the queries.
func (q *Queries) Select(ids []string) (selected gds.Vectors) {
	for _, id := range ids {
		selected.Append(q.items[q.Rows[id]])
	}
	return selected
}

// VectorsOf returns a copy of a document's vectors.
func VectorsOf(doc index.Document, shape index.Shape) gds.Vectors {
	v := gds.Vectors{
		CLS: gds.Matrix{Values: slices.Clone(view.Bytes(doc.CLS)), Width: shape.CLS, Half: true},
		BOW: gds.Matrix{Values: slices.Clone(view.Bytes(doc.BOW)), Width: shape.BOW, Half: true},
	}
	if shape.BOW > 0 {
		v.Lengths = []int32{int32(shape.Tokens(doc))}
	}
	return v
}

// likeTokens names a file of token vectors, which must not be passed over beside CLS vectors.
var likeTokens = regexp.MustCompile(`(?i)^(query_)?(bow|tokens|(token_)?emb)[a-z_]*\.(npy|npz|safetensors)$`)

// ReadQueries reads a folder with the files of an export as queries. Without cls.npy, dir may be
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
	entries, _ := os.ReadDir(dir) // the importer reports a failure
	if !has(CLS) || slices.ContainsFunc(entries, func(e os.DirEntry) bool { return likeTokens.MatchString(e.Name()) }) {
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
	queries := &Queries{Rows: map[string]int{}}
	for doc, err := range source.Documents() {
		if err != nil {
			return nil, err
		}
		if _, twice := queries.Rows[doc.Name]; twice {
			return nil, fmt.Errorf("%s has query %.100q twice", dir, doc.Name)
		}
		queries.Rows[doc.Name] = len(queries.IDs)
		queries.IDs, queries.items = append(queries.IDs, doc.Name), append(queries.items, VectorsOf(doc, source.Shape()))
	}
	for _, warning := range source.Warnings() {
		warn(fmt.Errorf("%s: %w", dir, warning))
	}
	return queries, nil
}
