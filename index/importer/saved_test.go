package importer_test

import (
	"archive/zip"
	"bytes"
	"fmt"
	"os"
	"testing"

	"github.com/gdsembed/gdsembed/index/importer"
)

// These tests give the importer only the vectors. It must find what was saved with them.

// array is a test file's contents. Vectors have width 1, so that outcome spells each token as one number.
type array func(t *testing.T, path string)

func floats(shape []int, values ...float32) array {
	return func(t *testing.T, path string) { writeArray(t, path, halves(values...), shape[0], shape[1:]...) }
}

func ints(shape []int, values ...int64) array {
	return func(t *testing.T, path string) { writeArray(t, path, values, shape[0], shape[1:]...) }
}

func text(content string) array {
	return func(t *testing.T, path string) { writeFile(t, path, content) }
}

// npz takes names and arrays in turn.
func npz(members ...any) array {
	return func(t *testing.T, path string) {
		var data bytes.Buffer
		archive, part := zip.NewWriter(&data), t.TempDir()+"/part"
		for i := 0; i < len(members); i += 2 {
			members[i+1].(array)(t, part)
			must(must(archive.Create(fmt.Sprint(members[i], ".npy"))).Write(must(os.ReadFile(part))))
		}
		check(t, archive.Close())
		writeFile(t, path, data.String())
	}
}

type files map[string]array

type savedCase struct {
	files files
	paths importer.Arrays
	want  string
}

func runSaved(t *testing.T, cases map[string]savedCase) {
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			for path, write := range c.files {
				write(t, path)
			}
			wantOutcome(t, c.paths, outcome(importer.OpenArrays(c.paths)), c.want)
		})
	}
}

func bowAt(path string) importer.Arrays { return importer.Arrays{BOW: path} }

var (
	padded   = floats([]int{2, 2, 1}, 1, 9, 2, 3) // the 9 is padding
	mask     = ints([]int{2, 2}, 1, 0, 1, 1)
	fullMask = ints([]int{2, 2}, 1, 1, 1, 1)
)

const trimmed, untrimmed = "0[1] 1[2 3]", "0[1 9] 1[2 3]"

func TestMasksAndLengthsSavedWithTheVectors(t *testing.T) {
	runSaved(t, map[string]savedCase{
		"in the folder":     {files{"d/bow.npy": padded, "d/attention_mask.npy": mask}, bowAt("d"), trimmed},
		"beside the file":   {files{"doc_emb.npy": padded, "doc_mask.npy": mask, "query_mask.npy": fullMask}, bowAt("doc_emb.npy"), trimmed},
		"in the archive":    {files{"a.npz": npz("embeddings", padded, "attention_mask", mask)}, bowAt("a.npz:embeddings"), trimmed},
		"PyLate's two":      {files{"a.npz": npz("emb", padded, "attention_mask", fullMask, "masks", mask)}, bowAt("a.npz:emb"), trimmed},
		"with a third axis": {files{"x.npy": padded, "mask.npy": ints([]int{2, 2, 1}, 1, 0, 1, 1)}, bowAt("x.npy"), trimmed},
		"shards":            {files{"d/0.npy": padded, "d/1.npy": padded, "d/0_mask.npy": mask, "d/1_mask.npy": fullMask}, bowAt("d"), trimmed + " 2[1 9] 3[2 3]"},
		"one of the shards": {files{"emb_0.npy": padded, "emb_1.npy": padded, "mask_0.npy": fullMask, "mask_1.npy": mask}, bowAt("emb_1.npy"), trimmed},
		"turned off":        {files{"x.npy": padded, "mask.npy": mask}, importer.Arrays{BOW: "x.npy", Mask: importer.None}, untrimmed},
		"of other vectors":  {files{"x.npy": padded, "mask.npy": ints([]int{1, 2}, 1, 0)}, bowAt("x.npy"), untrimmed},
		"of a wrong shape":  {files{"d/x.npy": padded, "d/mask.npy": ints([]int{1, 2}, 1, 0)}, bowAt("d"), "error: …--mask none…"},
		"maybe inverted":    {files{"x.npy": padded, "padding_mask.npy": mask}, bowAt("x.npy"), "error: padding_mask.npy may belong to x.npy…--mask none"},
		"padded lengths":    {files{"a.npz": npz("emb", padded, "lengths", ints([]int{2}, 1, 2))}, bowAt("a.npz:emb"), trimmed + " warning: …--mask"},
		"packed lengths":    {files{"d/bow.npy": floats([]int{3, 1}, 1, 2, 3), "d/lengths.txt": text("1\n2\n")}, bowAt("d"), trimmed},
	})
}

func TestIDsSavedWithTheVectors(t *testing.T) {
	ids := ints([]int{2}, 7, 3)
	const want = "7[1 9] 3[2 3]"
	runSaved(t, map[string]savedCase{
		"in the archive":  {files{"a.npz": npz("emb", padded, "doc_ids", ids, "input_ids", mask)}, bowAt("a.npz:emb"), want},
		"in the folder":   {files{"d/emb.npy": padded, "d/docids.txt": text("7\n3\n"), "d/input_ids.npy": mask}, bowAt("d"), want},
		"with CLS":        {files{"a.npz": npz("cls", floats([]int{2, 1}, 1, 2), "ids", ids)}, importer.Arrays{CLS: "a.npz:cls"}, "7[] 3[]"},
		"turned off":      {files{"a.npz": npz("emb", padded, "ids", ids)}, importer.Arrays{BOW: "a.npz:emb", IDs: importer.None}, untrimmed},
		"a loose list":    {files{"x.npy": padded, "ids.txt": text("7\n3\n")}, bowAt("x.npy"), untrimmed},
		"two lists":       {files{"a.npz": npz("emb", padded, "qids", ids, "pids", ids)}, bowAt("a.npz:emb"), "error: …both…--ids none…"},
		"too few":         {files{"a.npz": npz("emb", padded, "ids", ints([]int{1}, 7))}, bowAt("a.npz:emb"), "error: …has 1 ids…--ids none…"},
		"pandas' header":  {files{"x.npy": padded, "i.csv": text("0\n7\n3\n")}, importer.Arrays{BOW: "x.npy", IDs: "i.csv"}, want},
		"an id that is 0": {files{"x.npy": padded, "i.csv": text("0\n7\n")}, importer.Arrays{BOW: "x.npy", IDs: "i.csv"}, "0[1 9] 7[2 3]"},
	})
}

func TestLengthsAmongZeros(t *testing.T) {
	row := func(length, want string, values ...float32) savedCase {
		return savedCase{files{"x.npy": floats([]int{1, len(values), 1}, values...), "n": text(length)}, importer.Arrays{BOW: "x.npy", Lengths: "n"}, want}
	}
	runSaved(t, map[string]savedCase{
		"zeroed punctuation":  row("3", "0[1 2 3]", 1, 0, 2, 3, 0),
		"and no padding":      row("3", "0[1 2 3]", 1, 0, 2, 3),
		"counted punctuation": row("4", "0[1 0 2 3]", 1, 0, 2, 3, 0),
		"too short a length":  row("2", "error: …3 of its vectors are not zeros…--mask…", 1, 0, 2, 3, 0),
		"between the two":     row("3", "error: …--mask…", 1, 0, 0, 2, 0),
		"left padding":        row("2", "error: …padded on the left…--mask…", 9, 9, 1, 2),
	})
}

func TestAMatrixForEachDocument(t *testing.T) {
	one, two, batched := floats([]int{1, 1}, 1), floats([]int{2, 1}, 2, 3), floats([]int{1, 3, 1}, 2, 3, 0)
	long := floats([]int{5000, 1}, make([]float32, 5000)...)
	runSaved(t, map[string]savedCase{
		"named files":      {files{"d/a.pdf.npy": one, "d/b c.npy": batched, "d/README.md": text("")}, bowAt("d"), "a.pdf[1] b c[2 3]"},
		"numbers and gaps": {files{"d/7.npy": one, "d/30.npy": two}, bowAt("d"), "7[1] 30[2 3]"},
		"a pattern":        {files{"d/doc1.npy": one, "d/doc2.npy": two}, bowAt("d/*.npy"), "doc1[1] doc2[2 3]"},
		"with a list":      {files{"d/0.npy": one, "d/1.npy": two, "d/ids.txt": text("a\nb\n")}, bowAt("d"), "a[1] b[2 3]"},
		"no order for ids": {files{"d/a.npy": one, "d/b.npy": two, "i": text("1\n2\n")}, importer.Arrays{BOW: "d", IDs: "i"}, "error: …their names are the ids…"},
		"a damaged file":   {files{"d/a.npy": one, "d/b.npy": text("")}, bowAt("d"), "error: d/b.npy: the file is empty"},
		"archives":         {files{"d/a.npz": npz("emb", two, "mask", ints([]int{2}, 1, 0)), "d/b.npz": npz("emb", one, "mask", ints([]int{1}, 1))}, bowAt("d:emb"), "a[2] b[1]"},
		"named as shards":  {files{"d/part-0.npy": one, "d/part-1.npy": two}, bowAt("d"), "error: …--lengths none…"},
		"long as shards":   {files{"d/0.npy": one, "d/1.npy": long}, bowAt("d"), "error: …--lengths none…"},
		"settled":          {files{"d/part-0.npy": one, "d/part-1.npy": two}, importer.Arrays{BOW: "d", Lengths: importer.None}, "part-0[1] part-1[2 3]"},
		"batches of one":   {files{"a.npz": npz("x", floats([]int{1, 1, 1}, 1), "y", batched)}, bowAt("a.npz"), "x[1] y[2 3]"},
	})
}

func TestTablesWithMasksIDsAndOddTokens(t *testing.T) {
	const ab, uuid = "a[1] b[2 3]", "00000000-0000-0000-0000-00000000000"
	for p, want := range map[importer.Parquet]string{
		{Path: "mask"}: ab,
		{Path: "mask", MaskColumn: importer.None}:  "a[1 9] b[2 3]",
		{Path: "mask", MaskColumn: "flags"}:        ab,
		{Path: "mask", MaskColumn: "long"}:         "error: …its mask has 4 entries…",
		{Path: "mask", BOWColumn: "unpadded"}:      ab,
		{Path: "zero-padded"}:                      ab,
		{Path: "odd-mask"}:                         "error: …--mask-column none…",
		{Path: "batch-of-one"}:                     ab,
		{Path: "batch-of-one", CLSColumn: "dense"}: ab,
		{Path: "tensor-of-one"}:                    ab,
		{Path: "batch-of-two"}:                     "error: …the row holds 2 matrices…",
		{Path: "int8"}:                             "error: …--bow-column none…",
		{Path: "int8", BOWColumn: importer.None}:   "a[] b[]",
		{Path: "named-index"}:                      ab,
		{Path: "default-index"}:                    trimmed,
		{Path: "filtered-index"}:                   "error: …--id-column none…",
		{Path: "sliced-index"}:                     "error: …--id-column none…",
		{Path: "url"}:                              ab,
		{Path: "url", IDColumn: importer.None}:     trimmed,
		{Path: "two-texts"}:                        `error: …both "url" and "title"…`,
		{Path: "polars-uuid"}:                      uuid + "1[1] " + uuid + "2[2 3]",
		{Path: "fixed-uuid"}:                       uuid + "1[1] " + uuid + "2[2 3]",
	} {
		p.Path = "testdata/saved/" + p.Path + ".parquet"
		wantOutcome(t, p, outcome(importer.OpenParquet(p)), want)
	}
}

func TestADatasetDictOfOneSplit(t *testing.T) {
	scratch(t)
	check(t, os.CopyFS("dict/train", os.DirFS("testdata/arrow/saved")))
	writeFile(t, "dict/dataset_dict.json", `{"splits": ["train"]}`)
	wantReference(t, must(importer.OpenArrow(importer.Arrow{Path: "dict"})), both, named)
	writeFile(t, "dict/dataset_dict.json", `{"splits": ["train", "test"]}`)
	_, err := importer.OpenArrow(importer.Arrow{Path: "dict"})
	wantError(t, err, "several splits")
}
