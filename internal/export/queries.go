package export

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/index/importer"
	"github.com/x448/float16"
)

// ReadQueries reads a folder with the files of an export as queries, by their ids.
func ReadQueries(dir string) (map[string]gds.Query, error) {
	if _, err := os.ReadDir(dir); err != nil {
		return nil, err
	}
	ifPresent := func(name string) string {
		if _, err := os.Lstat(filepath.Join(dir, name)); err != nil {
			return ""
		}
		return filepath.Join(dir, name)
	}
	files := importer.Arrays{CLS: ifPresent(CLS), BOW: ifPresent(BOW), Lengths: ifPresent(Lengths), IDs: ifPresent(IDs)}
	if files.CLS == "" && files.BOW == "" {
		return nil, fmt.Errorf("%s has neither %s nor %s", dir, CLS, BOW)
	}
	if files.BOW == "" {
		files.Lengths = ""
	}
	source, err := importer.OpenArrays(files)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	queries := map[string]gds.Query{}
	for doc, err := range source.Documents() {
		if err != nil {
			return nil, err
		}
		if _, twice := queries[doc.Name]; twice {
			return nil, fmt.Errorf("%s has query %.100q twice", files.IDs, doc.Name)
		}
		queries[doc.Name] = gds.Query{CLS: floats(doc.CLS), BOW: slices.Collect(slices.Chunk(floats(doc.BOW), max(source.Shape().BOW, 1)))}
	}
	return queries, nil
}

func floats(halves []float16.Float16) (values []float32) {
	for _, half := range halves {
		values = append(values, half.Float32())
	}
	return values
}
