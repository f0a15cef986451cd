package importer_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/index/importer"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func source(ids string) *importer.Source {
	return must(importer.OpenArrays(importer.Arrays{CLS: clsFile, BOW: bowFile, Lengths: lengths, IDs: ids}))
}

func wantStored(t *testing.T, total int64, docs []index.Document) {
	t.Helper()
	store := must(index.Open("store"))
	defer store.Close()
	if got := store.Info().Documents; got != total {
		t.Errorf("the store has %d documents, want %d", got, total)
	}
	for _, want := range docs {
		got := must(store.Get(must(store.Resolve(want.Name))))
		if got.Name = want.Name; !same(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}

func TestPackThenPut(t *testing.T) {
	scratch(t)
	var done, total int64
	opts := importer.Options{Order: index.OrderCluster, Progress: func(d, n int64) { done, total = d, n }}
	check(t, importer.Pack(t.Context(), "store", source(npyDir+"names.npy"), opts))
	wantStored(t, 7, reference(t, both, named))
	if done != 7 || total != 7 {
		t.Errorf("progress ended at %d of %d", done, total)
	}
	// Numbers are names here too, and "5" is in both sets.
	check(t, importer.Put(t.Context(), "store", source(npyDir+"ids.npy"), importer.Options{}))
	wantStored(t, 13, append(reference(t, both, named), reference(t, both, numbered)...))
}

func TestPutRefusals(t *testing.T) {
	scratch(t)
	check(t, importer.Pack(t.Context(), "store", source(""), importer.Options{}))
	for want, src := range map[string]*importer.Source{
		"have no ids":                          source(""),
		`names.npy, row 0: the id is "d-7"`:    source(npyDir + "names.npy"),
		`z.json, row 6: the id is "07"`:        source(writeFile(t, "z.json", `[1,2,3,4,5,6,"07"]`)),
		"BOW width 0; expected 4 and 3":        must(importer.OpenArrays(importer.Arrays{CLS: clsFile, IDs: npyDir + "ids.npy"})),
		`the id "1" was already at d.json, ro`: source(writeFile(t, "d.json", "[1,2,3,4,5,6,1]")),
	} {
		wantError(t, importer.Put(t.Context(), "store", src, importer.Options{}), want)
		wantStored(t, 7, reference(t, both, counted))
	}
}

func TestFailedPackLeavesNoStore(t *testing.T) {
	scratch(t)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if err := importer.Pack(cancelled, "store", source(""), importer.Options{}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want context.Canceled", err)
	}
	for want, src := range map[string]*importer.Source{
		`a.txt, line 8: the id "b" was already at a.txt, line 4`: source(writeFile(t, "a.txt", "id\n\na\nb\nc\nd\ne\nb\nf\n")),
		`row 1: the id "4" was already at testdata/parquet/bad.parquet, row 0`: must(importer.OpenParquet(
			importer.Parquet{Path: parquetDir + "bad.parquet", BOWColumn: "good", IDColumn: "twice"})),
	} {
		err := importer.Pack(t.Context(), "store", src, importer.Options{})
		wantError(t, err, want)
		if _, ok := errors.AsType[*index.DuplicateError](err); !ok {
			t.Errorf("%v is not a DuplicateError", err)
		}
	}
	wantError(t, importer.Pack(t.Context(), "store", source(""), importer.Options{Clusters: writeFile(t, "c.txt", "1\n2\n")}), "2 cluster numbers; expected 7")
	if _, err := os.Stat("store"); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the store exists: %v", err)
	}
}

func TestClustersOrderTheRecords(t *testing.T) {
	scratch(t)
	check(t, importer.Pack(t.Context(), "store", source(""), importer.Options{Clusters: writeFile(t, "c.json", "[9,8,7,6,5,4,3]")}))
	wantStored(t, 7, reference(t, both, counted))
	store := must(index.Open("store"))
	defer store.Close()
	at := make([]index.Location, 2)
	check(t, store.Locate([]int64{0, 6}, at))
	if at[0].Offset <= at[1].Offset {
		t.Errorf("cluster 9 is at %d, before cluster 3 at %d", at[0].Offset, at[1].Offset)
	}
}

func TestMetadataIsReadAheadInOrder(t *testing.T) {
	const count = 200
	objectOf := func(row int64) string { return fmt.Sprintf(`{"row":%d,"text":"%s"}`, row, strings.Repeat("x", 20_000)) }
	var lines strings.Builder
	for row := range int64(count - 1) {
		fmt.Fprintln(&lines, objectOf(row))
	}
	source, err := importer.OpenArrays(importer.Arrays{CLS: writeArray(t, "cls.npy", halves(make([]float32, count)...), count, 1)})
	if err == nil {
		err = source.AddMetadata(importer.Metadata{Path: writeFile(t, "m.jsonl", lines.String()+"{oops")})
	}
	if err != nil {
		t.Fatal(err)
	}
	for _, stopAt := range []int64{3, count} { // leaving the loop early must not wait for the whole file
		var row int64
		for doc, err := range source.Documents() {
			if isLast := row == count-1; (err != nil) != isLast || !isLast && string(doc.Metadata) != objectOf(row) {
				t.Fatalf("row %d has %.20s, %v", row, doc.Metadata, err)
			}
			if row++; row == stopAt {
				break
			}
		}
		if row != stopAt {
			t.Errorf("got %d rows, want %d", row, stopAt)
		}
	}
}
