package importer_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/gdsembed/gdsembed/index/importer"
)

// These are files as other tools save them.

func openTable(name string, p importer.Parquet) (*importer.Source, error) {
	if strings.Contains(name, "arrow") {
		return importer.OpenArrow(importer.Arrow(p))
	}
	return importer.OpenParquet(p)
}

// outcome spells out a source's ids and tokens, and then its warnings or its error.
func outcome(src *importer.Source, err error) (text string) {
	docs, err := drain(src, err)
	if err != nil {
		return "error: " + err.Error()
	}
	for _, doc := range docs {
		text += fmt.Sprint(doc.Name, doc.BOW, " ")
	}
	for _, warning := range src.Warnings() {
		text += "warning: " + warning.Error()
	}
	return text
}

// wantOutcome compares the whole, apart from what "…" stands for.
func wantOutcome(t *testing.T, input any, got, want string) {
	t.Helper()
	pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(want), "…", ".*") + " ?$"
	if !regexp.MustCompile(pattern).MatchString(got) || strings.Contains(got, "warning") != strings.Contains(want, "warning") {
		t.Errorf("%+v:\ngot  %s\nwant %s", input, got, want)
	}
}

func TestPaddingOnTheLeft(t *testing.T) {
	const in, none, tokens = archives + "left.npz:", importer.None, "0[4] 1[5 6 7 8] 2[] 3[15 16]"
	for paths, want := range map[importer.Arrays]string{
		{BOW: in + "raw"}: tokens,
		{BOW: in + "zeros", Mask: none, Lengths: none}:                tokens,
		{BOW: in + "zeros", Mask: none, Lengths: in + "lengths"}:      tokens,
		{BOW: in + "both", Lengths: in + "lengths"}:                   tokens,
		{BOW: in + "raw", Mask: in + "mask"}:                          tokens,
		{BOW: in + "raw", Mask: in + "ints", Lengths: in + "lengths"}: tokens,
		{BOW: in + "raw", Mask: none, Lengths: in + "lengths"}:        "0[1] … warning: …--mask",
		{BOW: in + "both", Mask: none, Lengths: none}:                 tokens,
		{BOW: in + "both", Mask: in + "mask"}:                         "error: …expected numbers of shape [4 5]…",
		{BOW: bowFile, Mask: in + "mask"}:                             "error: …a mask is for BOW that is padded…",

		{BOW: in + "raw", Mask: writeArray(t, t.TempDir()+"/m.npy", slices.Repeat([]int32{7}, 16), 4, 4)}: "error: …the mask has 7…",
		{BOW: in + "raw", Mask: in + "mask", Lengths: writeFile(t, t.TempDir()+"/n", "1 4 0 3")}:          "error: …row 3: the mask keeps 2 tokens, and the lengths say 3…",
	} {
		wantOutcome(t, paths, outcome(importer.OpenArrays(paths)), want)
	}
}

func TestAMatrixUnderEachKey(t *testing.T) {
	for paths, ids := range map[importer.Arrays]idStyle{
		{BOW: archives + "keyed.npz"}:                              named,
		{BOW: archives + "unnamed.npz", IDs: npyDir + "ids.npy"}:   numbered,
		{BOW: archives + "slashes.npz:/emb/bow", Lengths: lengths}: counted,
	} {
		wantReference(t, must(importer.OpenArrays(paths)), onlyBOW, ids)
	}
	wantOutcome(t, "safetensors", outcome(importer.OpenArrays(importer.Arrays{BOW: archives + "keyed.safetensors"})),
		outcome(importer.OpenArrays(importer.Arrays{BOW: bowFile, Lengths: lengths})))
	_, err := importer.OpenArrays(importer.Arrays{BOW: archives + "keyed.npz", IDs: npyDir + "ids.npy"})
	wantError(t, err, "its keys are the ids")
}

func TestPandasHeaderOfLengths(t *testing.T) {
	scratch(t)
	bow, series := writeArray(t, "bow.npy", halves(1, 2, 3), 3, 1), writeFile(t, "series.csv", "0\n1\n2\n")
	meta := writeFile(t, "meta.csv", ",id,length\n0,a,1\n1,b,2\n")
	for paths, want := range map[importer.Arrays]string{
		{Lengths: series}: `error: …could be pandas' header…`,
		{Lengths: series, IDs: writeFile(t, "series-ids.csv", "0\na\nb\n")}:  "a[1] b[2 3]",
		{Lengths: writeFile(t, "series.txt", "0\n1\n2\n")}:                   `error: …could be pandas' header…`,
		{Lengths: series, IDs: writeFile(t, "two.txt", "a\nb\n")}:            "a[1] b[2 3]",
		{Lengths: series, IDs: writeFile(t, "three.txt", "a\nb\nc\n")}:       "a[] b[1] c[2 3]",
		{Lengths: series, CLS: writeArray(t, "cls.npy", halves(1, 2), 2, 1)}: "0[1] 1[2 3]",
		{Lengths: meta, IDs: meta}:                                           "a[1] b[2 3]",
	} {
		paths.BOW = bow
		wantOutcome(t, paths, outcome(importer.OpenArrays(paths)), want)
	}
}

func TestTablesOfOtherTools(t *testing.T) {
	for _, name := range []string{"arrow/batches.arrow", "arrow/lz4.arrows", "arrow/polars.arrow", "arrow/saved", "parquet/duckdb.parquet"} {
		t.Run(name, func(t *testing.T) {
			wantReference(t, must(openTable(name, importer.Parquet{Path: "testdata/" + name})), both, named)
		})
	}
	const zeros = "00000000-0000-0000-0000-00000000000"
	for p, want := range map[importer.Parquet]string{
		{Path: "range-index.parquet"}:                         "10[] 8[…] 6[…] 4[…] 2[] 0[…] -2[…]",
		{Path: "tensor.parquet"}:                              zeros + "1[0 1 2 3 4 5] " + zeros + "2[6 7 8 9 10 11]",
		{Path: "shards"}:                                      `error: …"key" could hold the ids…--id-column…`,
		{Path: "shards", CLSColumn: "dense", IDColumn: "key"}: "70[] 3[1.4375 …",
	} {
		p.Path = parquetDir + p.Path
		wantOutcome(t, p, outcome(importer.OpenParquet(p)), want)
	}
}

func TestFoldersOfTables(t *testing.T) {
	const whole = "70[] 3[…] 12[…] 0[…] 1099511627776[] 5[…] 9[…]"
	for names, want := range map[string]string{
		"a.parquet b.PQ":    whole,
		"000000_0 000001_0": whole,
		"lang=de/x.parquet lang=en/year=1/x.parquet": whole,
		"part-0.parquet part-2.parquet _SUCCESS":     whole,
		"part-0.parquet part-2.parquet":              "error: shard 1 is missing…",
		"test-0-of-1.parquet train-0-of-1.parquet":   "error: …more than one series…",
		"test/x.parquet train/x.parquet":             "error: …subfolders…",
		"a.parquet b.parquet _delta_log/0.json":      "error: …Delta table…",
	} {
		dir := t.TempDir()
		for i, name := range strings.Fields(names) {
			data, _ := os.ReadFile(fmt.Sprintf("%sshards/train-%05d-of-00003.parquet", parquetDir, 2*i)) // a third file is empty
			writeFile(t, filepath.Join(dir, name), string(data))
		}
		wantOutcome(t, names, outcome(importer.OpenParquet(importer.Parquet{Path: dir, IDColumn: "key"})), want)
		if strings.HasPrefix(names, "a.parquet b.PQ") {
			wantOutcome(t, names, outcome(importer.OpenParquet(importer.Parquet{Path: dir, IDColumn: importer.None})), "error: …only if their rows have ids…")
		}
	}
}

func TestOtherFormatsAreNamed(t *testing.T) {
	scratch(t)
	writeFile(t, "db/docs.lance/_versions/1", "")
	for path, want := range map[string]string{
		writeFile(t, "a.h5", "\x89HDF\r\n\x1a\n0"): "HDF5", writeFile(t, "a.jsonl", `{"id": 1}`): "JSON records",
		writeFile(t, "a.npy.gz", "\x1f\x8b\x08"): "gunzip", writeFile(t, "a.index", "IxFI"): "FAISS",
		"db": "LanceDB", "db/docs.lance": "Lance table", "testdata/plaid/2bit": "--plaid", "testdata/arrow/lz4.arrows": "--arrow",
	} {
		_, err := importer.OpenArrays(importer.Arrays{BOW: path})
		wantError(t, err, want)
		_, err = importer.OpenParquet(importer.Parquet{Path: path})
		wantError(t, err, want)
	}
}
