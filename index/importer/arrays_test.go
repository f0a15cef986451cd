package importer_test

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/x448/float16"

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/index/importer"
)

const (
	npyDir   = "testdata/npy/"
	archives = "testdata/archives/"
	clsFile  = npyDir + "cls-le2.npy"
	bowFile  = npyDir + "bow-v1.npy"
	lengths  = npyDir + "lengths-i8.npy"
)

func TestArrayFormats(t *testing.T) {
	inside := func(file string) importer.Arrays {
		return importer.Arrays{CLS: file + ":cls", BOW: file + ":bow", Lengths: file + ":lengths", IDs: npyDir + "ids.npy"}
	}
	for name, c := range map[string]struct {
		paths importer.Arrays
		shape index.Shape
		ids   idStyle
	}{
		"version 1":     {importer.Arrays{CLS: clsFile, BOW: bowFile, Lengths: lengths, IDs: npyDir + "names.npy"}, both, named},
		"version 2":     {importer.Arrays{BOW: npyDir + "bow-v2.npy", Lengths: npyDir + "lengths-u1.npy"}, onlyBOW, counted},
		"version 3":     {importer.Arrays{BOW: npyDir + "bow-v3.npy", Lengths: npyDir + "lengths-i2.npy"}, onlyBOW, counted},
		"fp16 Fortran":  {importer.Arrays{BOW: npyDir + "bow-le2-fortran.npy", Lengths: npyDir + "lengths-f4.npy"}, onlyBOW, counted},
		"fp16 swapped":  {importer.Arrays{CLS: npyDir + "cls-be2.npy", BOW: npyDir + "bow-be2-fortran.npy", Lengths: lengths}, both, counted},
		"fp32":          {importer.Arrays{CLS: npyDir + "cls-le4.npy", BOW: npyDir + "bow-le4-fortran.npy", Lengths: npyDir + "lengths.txt"}, both, counted},
		"fp64 swapped":  {importer.Arrays{CLS: npyDir + "cls-be8.npy", BOW: npyDir + "bow-be8-fortran.npy", Lengths: lengths}, both, counted},
		"minus zeros":   {importer.Arrays{BOW: npyDir + "padded.npy", Lengths: lengths}, onlyBOW, counted},
		"padded F":      {importer.Arrays{CLS: clsFile, BOW: npyDir + "padded-fortran.npy"}, both, counted},
		"NaN padding":   {importer.Arrays{BOW: npyDir + "padded-with-nan.npy", Lengths: lengths}, onlyBOW, counted},
		"npz":           {inside(archives + "stored.npz"), both, numbered},
		"deflated npz":  {inside(archives + "deflated.npz"), both, numbered},
		"deflated F":    {importer.Arrays{BOW: archives + "deflated.npz:fortran", IDs: archives + "deflated.npz:ids"}, onlyBOW, numbered},
		"safetensors":   {inside(archives + "all.safetensors"), both, numbered},
		"its one array": {importer.Arrays{CLS: archives + "one.safetensors"}, onlyCLS, counted},
	} {
		t.Run(name, func(t *testing.T) { wantReference(t, must(importer.OpenArrays(c.paths)), c.shape, c.ids) })
	}
}

func TestRoundsAsNumPyDoes(t *testing.T) {
	got := must(drain(importer.OpenArrays(importer.Arrays{CLS: npyDir + "rounding.npz:wide"})))
	want := must(drain(importer.OpenArrays(importer.Arrays{CLS: npyDir + "rounding.npz:half"})))
	if len(got) != 8 || !slices.EqualFunc(got, want, same) {
		t.Errorf("got %v\nwant %v", got, want)
	}
}

// writeShards writes one document a shard, numbered from first.
func writeShards(t *testing.T, first int, cls, bow, lengths string) {
	for i, doc := range reference(t, both, counted) {
		writeArray(t, fmt.Sprintf(cls, first+i), doc.CLS, 1, 4)
		writeArray(t, fmt.Sprintf(bow, first+i), doc.BOW, len(doc.BOW)/3, 3)
		writeFile(t, fmt.Sprintf(lengths, first+i), string(must(json.Marshal([]int{len(doc.BOW) / 3}))))
	}
}

func TestShards(t *testing.T) {
	for name, c := range map[string]struct {
		first             int
		cls, bow, lengths string
		paths             importer.Arrays
	}{
		"ESPN":           {0, "CLS/%d.npy", "BOW/%d.npy", "BOW/%d.json", importer.Arrays{CLS: "CLS", BOW: "BOW"}},
		"lengths beside": {1, "CLS/%d.npy", "BOW/%d.npy", "BOW/%d.json", importer.Arrays{CLS: "CLS", BOW: "BOW", Lengths: "BOW"}},
		"ColBERT":        {0, "CLS/part-%05d.npy", "BOW/%d.npy", "BOW/doclens.%d.json", importer.Arrays{CLS: "CLS", BOW: "BOW"}},
		"one folder":     {0, "BOW/cls_fp16_%d.npy", "BOW/bow_v2_%d.npy", "BOW/doclens.%d.json", importer.Arrays{CLS: "BOW", BOW: "BOW", Lengths: "BOW"}},
		"9 before 10":    {6, "a%d.npy", "b%d.npy", "c%d.json", importer.Arrays{CLS: "a*.npy", BOW: "b*.npy", Lengths: "c*"}},
		"one list":       {0, "CLS/%d.npy", "BOW/%d.npy", "x/%d", importer.Arrays{CLS: clsFile, BOW: "BOW", Lengths: lengths}},
	} {
		t.Run(name, func(t *testing.T) {
			scratch(t)
			writeShards(t, c.first, c.cls, c.bow, c.lengths)
			for _, other := range []string{"metadata.json", "0.metadata.json", "0.codes.pt", "._0.npy", "README.md"} {
				writeFile(t, "BOW/"+other, "{}")
			}
			wantReference(t, must(importer.OpenArrays(c.paths)), both, counted)
		})
	}
}

func TestDocumentAcrossShards(t *testing.T) {
	scratch(t)
	var all []float16.Float16
	for _, doc := range reference(t, onlyBOW, counted) {
		all = append(all, doc.BOW...)
	}
	for i := range len(all) / 3 {
		writeArray(t, fmt.Sprintf("BOW/%d.npy", i), all[3*i:][:3], 1, 3)
	}
	wantReference(t, must(importer.OpenArrays(importer.Arrays{BOW: "BOW", Lengths: lengths})), onlyBOW, counted)
}

func TestShardFaults(t *testing.T) {
	for name, c := range map[string]struct {
		remove []string
		write  map[string]string
		want   []string
	}{
		"gap":        {remove: []string{"CLS/3.npy", "BOW/3.npy"}, want: []string{"shard 3 is missing", "CLS/2.npy"}},
		"late start": {remove: []string{"BOW/0.npy", "BOW/1.npy"}, want: []string{"missing before BOW/2.npy"}},
		"last":       {remove: []string{"BOW/6.npy"}, want: []string{"BOW has 6 documents", "expected 7"}},
		"sidecar":    {remove: []string{"BOW/4.json"}, want: []string{"BOW/4.json is missing"}},
		"cancelling": {write: map[string]string{"BOW/1.json": "[3]", "BOW/2.json": "[3]"}, want: []string{"BOW/1.json", "add up to 3; expected 2"}},
		"documents":  {write: map[string]string{"BOW/1.json": "[1, 1]"}, want: []string{"BOW/1.json has 2 documents; expected 1", "CLS/1.npy"}},
		"unnumbered": {write: map[string]string{"CLS/rest.npy": ""}, want: []string{"more than one series", "rest.npy"}},
		"same":       {write: map[string]string{"CLS/03.npy": ""}, want: []string{"CLS/03.npy", "CLS/3.npy"}},
	} {
		t.Run(name, func(t *testing.T) {
			scratch(t)
			writeShards(t, 0, "CLS/%d.npy", "BOW/%d.npy", "BOW/%d.json")
			for _, path := range c.remove {
				check(t, os.Remove(path))
			}
			for path, content := range c.write {
				writeFile(t, path, content)
			}
			_, err := importer.OpenArrays(importer.Arrays{CLS: "CLS", BOW: "BOW"})
			wantError(t, err, c.want...)
		})
	}
}

func TestRefusedAtOpen(t *testing.T) {
	scratch(t)
	whole := string(must(os.ReadFile(clsFile)))
	var torch bytes.Buffer
	archive := zip.NewWriter(&torch)
	must(archive.Create("model/data.pkl"))
	check(t, archive.Close())
	withLengths := func(name, text string) importer.Arrays {
		return importer.Arrays{BOW: bowFile, Lengths: writeFile(t, name, text)}
	}
	for want, paths := range map[string]importer.Arrays{
		"no vectors":                                      {},
		"nowhere.npy: no such file":                       {CLS: "nowhere.npy"},
		"cut.npy: the file is truncated at row 5":         {CLS: writeFile(t, "cut.npy", whole[:len(whole)-9])},
		"two.npy: 184 bytes follow":                       {CLS: writeFile(t, "two.npy", whole+whole)},
		"empty.npy: the file is empty":                    {CLS: writeFile(t, "empty.npy", "")},
		`torch.load("0.pt"`:                               {BOW: writeFile(t, "0.pt", torch.String())},
		"pickle.load(":                                    {CLS: archives + "list.pkl"},
		"allow_pickle=True":                               {BOW: archives + "objects.npy"},
		`FILE:NAME from ["bow" "cls" "ids" "lengths"]`:    {CLS: archives + "stored.npz"},
		`no array is called "x"`:                          {CLS: archives + "all.safetensors:x"},
		"--parquet":                                       {CLS: "testdata/parquet/polars.parquet"},
		"is int64 of shape [7]; expected floats":          {CLS: lengths},
		"shape [7 5 3]; expected floats, with CLS":        {CLS: npyDir + "padded.npy"},
		"width 8193; expected at most 8192":               {CLS: writeArray[float16.Float16](t, "wide.npy", nil, 0, 8193)},
		"--lengths":                                       {BOW: bowFile},
		"counts 12 tokens, but there is no BOW":           {CLS: clsFile, Lengths: lengths},
		"add up to 11; expected 12":                       withLengths("few.txt", "5 6"),
		`half.txt, line 2: the token count is "1.5"`:      withLengths("half.txt", "1\n1.5"),
		`minus.json, row 1: the token count is "-1"`:      withLengths("minus.json", "[13, -1]"),
		"expected a whole number from 0 to 65535":         withLengths("many.json", "[65536]"),
		"from 0 to 5, the padded length of":               {BOW: npyDir + "padded.npy", Lengths: writeFile(t, "long.txt", "0 0 0 0 0 0 6")},
		"ids.txt has 2 ids; expected 7":                   {CLS: clsFile, IDs: writeFile(t, "ids.txt", "1\n2\n")},
		"if its first line is a header":                   {CLS: clsFile, IDs: writeFile(t, "8.txt", "0\n1\n2\n3\n4\n5\n6\n7\n")},
		"holds float32; expected ids as integers":         {CLS: clsFile, IDs: npyDir + "lengths-f4.npy"},
		"long-id.txt, line 1: the id is":                  {CLS: clsFile, IDs: writeFile(t, "long-id.txt", strings.Repeat("x", 1025))},
		"with no vectors at all; give lengths to confirm": {BOW: writeArray[float16.Float16](t, "void.npy", nil, 1<<40, 0, 3)},
	} {
		t.Run(want, func(t *testing.T) {
			_, err := importer.OpenArrays(paths)
			wantError(t, err, want)
		})
	}
}

func TestNonFiniteValuesAreLocated(t *testing.T) {
	scratch(t)
	for _, bad := range []float64{math.NaN(), math.Inf(-1)} {
		for i := range 18 {
			values := make([]float32, 18)
			values[i] = float32(bad)
			paths := importer.Arrays{BOW: writeArray(t, "bow.npy", halves(values...), 6, 3), Lengths: writeFile(t, "n.txt", "3 3")}
			_, err := drain(importer.OpenArrays(paths))
			wantError(t, err, fmt.Sprintf("document %d: bow.npy, row %d: component %d is %g", i/9, i/3, i%3, bad))
		}
	}
	_, err := drain(importer.OpenArrays(importer.Arrays{BOW: npyDir + "padded-with-nan.npy", Lengths: importer.None}))
	wantError(t, err, "row 0, token 0", "NaN")
}

func TestDamagedArchiveFailsItsChecksum(t *testing.T) {
	scratch(t)
	data := must(os.ReadFile(archives + "stored.npz"))
	data[bytes.IndexByte(data, '\n')+2] ^= 1
	_, err := drain(importer.OpenArrays(importer.Arrays{CLS: writeFile(t, "a.npz", string(data)) + ":cls"}))
	wantError(t, err, "a.npz:cls", "checksum")
}

// These are the files that a store is written out as, in its corner cases.
func TestAbsentAndEmptyParts(t *testing.T) {
	scratch(t)
	zeros := writeArray(t, "lengths.npy", make([]int32, 7), 7)
	none := func(name string, rows int, inner ...int) string {
		return writeArray[float16.Float16](t, name, nil, rows, inner...)
	}
	wantReference(t, must(importer.OpenArrays(importer.Arrays{CLS: clsFile, BOW: none("a.npy", 0, 0), Lengths: zeros})), onlyCLS, counted)
	wantReference(t, must(importer.OpenArrays(importer.Arrays{CLS: clsFile, Lengths: zeros})), onlyCLS, counted)
	wantReference(t, must(importer.OpenArrays(importer.Arrays{CLS: none("b.npy", 7, 0), BOW: bowFile, Lengths: lengths})), onlyBOW, counted)
	for _, bow := range []string{none("c.npy", 0, 3), none("d.npy", 7, 0, 3)} {
		src := must(importer.OpenArrays(importer.Arrays{CLS: clsFile, BOW: bow, Lengths: zeros}))
		if got := must(drain(src, nil)); src.Shape() != both || !slices.EqualFunc(got, reference(t, onlyCLS, counted), same) {
			t.Errorf("%s: got %v of shape %v", bow, got, src.Shape())
		}
	}
	empty := importer.Arrays{CLS: none("e.npy", 0, 4), BOW: none("f.npy", 0, 3), Lengths: writeArray[int32](t, "g.npy", nil, 0), IDs: writeFile(t, "ids.txt", "")}
	if got := must(drain(importer.OpenArrays(empty))); len(got) != 0 {
		t.Errorf("got %v from no documents", got)
	}
}

func TestSourceChangedOrClosed(t *testing.T) {
	scratch(t)
	src := must(importer.OpenArrays(importer.Arrays{CLS: clsFile, IDs: writeFile(t, "ids.json", "[1,2,3,4,5,6,7]")}))
	for _, ids := range []string{"[1]", "[1,2,3,4,5,6,7,8]"} {
		writeFile(t, "ids.json", ids)
		_, err := drain(src, nil)
		wantError(t, err, "changed while it was being read")
	}
	_, err := drain(src, src.Close())
	wantError(t, err, "closed")
}

func BenchmarkDocuments(b *testing.B) {
	const docs, tokens = 50_000, 30
	dir := b.TempDir()
	src := must(importer.OpenArrays(importer.Arrays{
		CLS:     writeArray(b, dir+"/cls.npy", make([]float16.Float16, docs*128), docs, 128),
		BOW:     writeArray(b, dir+"/bow.npy", make([]float16.Float16, docs*tokens*32), docs*tokens, 32),
		Lengths: writeArray(b, dir+"/lengths.npy", slices.Repeat([]int32{tokens}, docs), docs),
	}))
	b.SetBytes(int64(docs * src.Shape().RecordBytes(tokens)))
	for b.Loop() {
		for _, err := range src.Documents() {
			if err != nil {
				b.Fatal(err)
			}
		}
	}
}
