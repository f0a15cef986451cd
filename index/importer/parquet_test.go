package importer_test

import (
	"bytes"
	"cmp"
	"os"
	"testing"

	"github.com/gdsembed/gdsembed/index/importer"
	"github.com/gdsembed/gdsembed/internal/view"
)

const parquetDir = "testdata/parquet/"

func TestParquetFormats(t *testing.T) {
	for name, ids := range map[string]idStyle{
		"list-snappy": numbered, "list-v2-gzip": numbered, "list-split": numbered,
		"large-brotli": named, "large-delta": named,
		"fixed-lz4": numbered, "fixed-pages": numbered, "polars": named,
	} {
		t.Run(name, func(t *testing.T) {
			wantReference(t, must(importer.OpenParquet(importer.Parquet{Path: parquetDir + name + ".parquet"})), both, ids)
		})
	}
}

func TestParquetShards(t *testing.T) {
	scratch(t)
	check(t, os.CopyFS("shards", os.DirFS(parquetDir+"shards")))
	p := importer.Parquet{Path: "shards", CLSColumn: "dense", BOWColumn: "tokens", IDColumn: "key"}
	wantReference(t, must(importer.OpenParquet(p)), both, numbered)
	wantReference(t, must(importer.OpenParquet(importer.Parquet{Path: "shards", BOWColumn: "tokens", IDColumn: importer.None})), onlyBOW, counted)

	check(t, os.Remove("shards/train-00002-of-00003.parquet"))
	_, err := importer.OpenParquet(p)
	wantError(t, err, "a shard is missing", "expected 3")
}

func TestParquetFaults(t *testing.T) {
	scratch(t)
	const bad = parquetDir + "bad.parquet"
	whole := string(must(os.ReadFile(parquetDir + "fixed-lz4.parquet")))
	flipped := []byte(whole)
	flipped[bytes.Index(flipped, view.Bytes(halves(2.75, 4.875)))] ^= 1 // the first CLS values
	for want, p := range map[string]importer.Parquet{
		`its columns are "dense" (list of float32), "tokens" (list of list of float32), "key" (int64)`: {Path: parquetDir + "shards", BOWColumn: "x"},

		`no column is called "x"`:                                 {Path: bad, BOWColumn: "x"},
		"expected CLS as a list of floats":                        {Path: bad, CLSColumn: "good"},
		"expected ids as integers, strings":                       {Path: parquetDir + "list-snappy.parquet", IDColumn: "meta"},
		`row 1: column "null": found a null`:                      {Path: bad, BOWColumn: "null"},
		`row 1: column "hole": found a null`:                      {Path: bad, BOWColumn: "hole"},
		`row 1: column "ragged": a vector has 2 numbers`:          {Path: bad, BOWColumn: "ragged"},
		`row 1: column "wider": a vector has 2 numbers; expected`: {Path: bad, BOWColumn: "wider"},
		`row 1: column "nan": vector 1: component 0 is NaN`:       {Path: bad, BOWColumn: "nan"},
		`row 1: column "no_id": the value is null`:                {Path: bad, BOWColumn: "good", IDColumn: "no_id"},
		"cut.parquet: the file is truncated":                      {Path: writeFile(t, "cut.parquet", whole[:len(whole)/2])},
		"fails its checksum":                                      {Path: writeFile(t, "crc.parquet", string(flipped))},
		"this is a NumPy array":                                   {Path: clsFile},
		"not a plain Parquet file":                                {Path: writeFile(t, "other", "PARE....")},
	} {
		t.Run(want, func(t *testing.T) {
			p.IDColumn = cmp.Or(p.IDColumn, importer.None)
			_, err := drain(importer.OpenParquet(p))
			wantError(t, err, want)
		})
	}
}
