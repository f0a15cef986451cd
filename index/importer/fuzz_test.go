package importer_test

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/gdsembed/gdsembed/index/importer"
)

func allocated(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestHugeClaimsAreRefusedUnallocated(t *testing.T) {
	scratch(t)
	header := func(shape string) string {
		dict := fmt.Sprintf("{'descr': '<f2', 'fortran_order': True, 'shape': (%s), }", shape)
		return "\x93NUMPY\x01\x00" + string([]byte{byte(len(dict)), 0}) + dict
	}
	safetensors := func(entry string) string {
		return string(binary.LittleEndian.AppendUint64(nil, uint64(len(entry)))) + entry
	}
	footer := func(thrift string) string {
		return "PAR1" + thrift + string(binary.LittleEndian.AppendUint32(nil, uint32(len(thrift)))) + "PAR1"
	}
	const huge = "\xff\xff\xff\xff\x07"
	for want, content := range map[string]string{
		"header claims 4294967295 bytes": "\x93NUMPY\x02\x00\xff\xff\xff\xff{",
		"truncated at row 0":             header("1000000000000, 128"),
		"impossible shape":               header("4611686018427387904, 4"),
		"impossible dimension":           header("-1, 4"),
		"header claims 1099511627776":    "\x00\x00\x00\x00\x00\x01\x00\x00{}",
		"needs 8000000000000 bytes":      safetensors(`{"a":{"dtype":"F16","shape":[1000000000000,4],"data_offsets":[0,8000000000000]}}`),
		"footer claims 2147483647":       "PAR1\xff\xff\xff\x7fPAR1",
		"its footer: ":                   footer("\x29\xfc" + huge),
		"is damaged":                     footer("\x68" + huge),
		"Depth limit":                    footer(strings.Repeat("\xfc", 1<<20)),
	} {
		t.Run(want, func(t *testing.T) {
			path := writeFile(t, "file", content)
			var err error
			size := allocated(func() {
				if strings.HasPrefix(content, "PAR1") {
					_, err = importer.OpenParquet(importer.Parquet{Path: path})
				} else {
					_, err = importer.OpenArrays(importer.Arrays{CLS: path})
				}
			})
			if wantError(t, err, want); size > 32<<20 {
				t.Errorf("allocated %d bytes", size)
			}
		})
	}
}

// survive reads a file that may be anything: it must fail with a one-line error
// or give valid documents, and either way without much memory.
func survive(t *testing.T, open func() (*importer.Source, error)) {
	size := allocated(func() {
		src, err := open()
		docs, err := drain(src, err)
		if err != nil {
			wantError(t, err, "")
			return
		}
		if int64(len(docs)) != src.Len() {
			t.Errorf("got %d documents of %d", len(docs), src.Len())
		}
		for _, doc := range docs {
			check(t, src.Shape().Check(doc))
		}
	})
	if size > 768<<20 {
		t.Errorf("allocated %d bytes", size)
	}
}

func addFiles(f *testing.F, pattern string, add func([]byte)) {
	paths := must(filepath.Glob(pattern))
	if len(paths) == 0 {
		f.Fatalf("no seeds match %s", pattern)
	}
	for _, path := range paths {
		add(must(os.ReadFile(path)))
	}
}

func FuzzArrays(f *testing.F) {
	addFiles(f, "testdata/npy/*.npy", func(data []byte) { f.Add(data, false) })
	addFiles(f, "testdata/archives/*", func(data []byte) { f.Add(data, true) })
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, data []byte, inside bool) {
		path := writeFile(t, dir+"/a.npy", string(data))
		named := func(name string) string {
			if inside {
				return path + ":" + name
			}
			return path
		}
		for _, paths := range []importer.Arrays{
			{CLS: named("cls")},
			{BOW: named("fortran")},
			{BOW: named("bow"), Lengths: lengths},
			{BOW: bowFile, Lengths: named("lengths")},
			{CLS: clsFile, IDs: named("ids")},
		} {
			survive(t, func() (*importer.Source, error) { return importer.OpenArrays(paths) })
		}
	})
}

func FuzzParquet(f *testing.F) {
	addFiles(f, parquetDir+"*.parquet", func(data []byte) { f.Add(data) })
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, data []byte) {
		path := writeFile(t, dir+"/a.parquet", string(data))
		survive(t, func() (*importer.Source, error) { return importer.OpenParquet(importer.Parquet{Path: path}) })
	})
}

func FuzzArrow(f *testing.F) {
	addFiles(f, "testdata/arrow/*.*", func(data []byte) { f.Add(data) })
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, data []byte) {
		path := writeFile(t, dir+"/a.arrow", string(data))
		survive(t, func() (*importer.Source, error) { return importer.OpenArrow(importer.Arrow{Path: path}) })
	})
}

func TestTablesSurviveDamageToEachByte(t *testing.T) {
	path, step := t.TempDir()+"/a.parquet", 1
	if testing.Short() {
		step = 13
	}
	for _, name := range []string{"parquet/polars.parquet", "parquet/list-split.parquet", "arrow/polars.arrow", "arrow/lz4.arrows"} {
		data := must(os.ReadFile("testdata/" + name))
		for i := 0; i < len(data); i += step {
			data[i] ^= 0xf1
			writeFile(t, path, string(data))
			data[i] ^= 0xf1
			survive(t, func() (*importer.Source, error) { return openTable(name, importer.Parquet{Path: path}) })
		}
	}
}
