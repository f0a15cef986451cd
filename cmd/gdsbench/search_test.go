package main

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/x448/float16"

	"github.com/gdsembed/gdsembed/cmd/gdsbench/internal/bench"
	"github.com/gdsembed/gdsembed/cmd/gdsbench/internal/export"
	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/index"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/internal/npy"
)

// startSketched works in a new folder, with a store "s" that has a sketch, and its documents 7 and 42 in "two".
func startSketched(t *testing.T) {
	t.Chdir(t.TempDir())
	if info := gdsbenchJSON[index.Info](t, "gen s --docs 1500 --topics 30 --words 300 --sketch"); info.Sketch.Recall < 0.99 {
		t.Fatalf("the sketch is %+v", info.Sketch)
	}
	write(t, "two.txt", "7\n42\n")
	gdsbench(t, "get s --ids two.txt --out two")
}

func TestSearchPrintsARunThatRerankReproduces(t *testing.T) {
	startSketched(t)
	run := gdsbench(t, "search s --queries two --top 3")
	if !strings.HasPrefix(run, "7 Q0 7 1 ") || !strings.Contains(run, "\n42 Q0 42 1 ") || strings.Count(run, "\n") != 6 {
		t.Fatalf("the run is\n%s", run)
	}
	write(t, "wide.trec", gdsbench(t, "search s --queries two --top 500 --exact"))
	for _, line := range []string{"search s --exact", "rerank s --candidates wide.trec", "rerank s --candidates wide.trec --shortlist auto"} {
		if again := gdsbench(t, line+" --queries two --top 3"); again != run {
			t.Errorf("%s gives\n%s\nand search\n%s", line, again, run)
		}
	}

	write(t, "saved.csv", "\ufeffid\r\n42\r\n\r\n")
	if only := gdsbench(t, "search s --queries two --only saved.csv"); strings.Count(only, " Q0 42 1 ") != 2 || strings.Count(only, "\n") != 2 {
		t.Errorf("with --only:\n%s", only)
	}
	if except := gdsbench(t, "search s --queries two --except saved.csv"); strings.Contains(except, " Q0 42 ") || strings.Count(except, "\n") != 20 {
		t.Errorf("with --except:\n%s", except)
	}
	fails(t, "search s --queries two --top 0", "--top is 0")
	fails(t, "search s --queries two --exact --shortlist 5", "no shortlist")
	fails(t, "rerank s --queries two --candidates wide.trec --shortlist 5", "needs a top")
}

func TestRunReportsRecallBesideLatency(t *testing.T) {
	startSketched(t)
	results := gdsbenchJSON[[]bench.Result](t, "run s --op search --queries 20 --shortlist 10,auto --chart recall.svg")
	if short, auto := *results[0].Recall, *results[1].Recall; short >= auto || auto < 0.97 || results[0].Documents != 10 {
		t.Errorf("recall is %v from %v documents, and %v by default", short, results[0].Documents, auto)
	}
	if !strings.Contains(strings.ToLower(read(t, "recall.svg")), "recall") {
		t.Error("the chart does not show recall")
	}
}

func TestRecallIsAskedForAndMeasured(t *testing.T) {
	startSketched(t)
	swept := gdsbenchJSON[[]bench.Result](t, "run s --op search --queries 64 --recall 0.9,1")
	if low, all := swept[0], swept[1]; low.AskedRecall != 0.9 || *low.Recall < 0.9 || *all.Recall != 1 || low.Documents >= all.Documents {
		t.Errorf("recall is %v from %v records, and %v from %v", *low.Recall, low.Documents, *all.Recall, all.Documents)
	}
	found := gdsbenchJSON[gds.RecallReport](t, "recall s --queries two --top 3")
	if found.Recall != 1 || found.Queries != 2 || found.ByRecords < 3 || found.ByRecords >= 1500 {
		t.Errorf("the report is %+v", found)
	}
	if hits := gdsbench(t, "search s --queries two --exact --json"); strings.Count(hits, `"by_records":1500}`) != 2 {
		t.Errorf("the hits are %s", hits)
	}
	fails(t, "search s --queries two --recall 0.5", "0.9")
	fails(t, "recall s --queries two --recall 0", "0.9")
}

func TestAPutKeepsTheSketchsOptions(t *testing.T) {
	t.Chdir(t.TempDir())
	gdsbench(t, "gen s --docs 100 --words 50")
	first := gdsbenchJSON[index.Info](t, "sketch s --no-residuals --centroids 64").Sketch
	gdsbench(t, "gen more --docs 600 --words 50")
	gdsbench(t, "get more --out all")
	if next := gdsbenchJSON[index.Info](t, "put s"+inputsOf("all")).Sketch; next.Number == first.Number || first.ResidualBytes+next.ResidualBytes > 0 || next.Centroids > 64 {
		t.Errorf("the sketch was %+v, and is %+v", first, next)
	}
}

func TestSketchMendsADamagedOne(t *testing.T) {
	startSketched(t)
	run := gdsbench(t, "search s --queries two --exact --top 1")
	files, err := filepath.Glob("s/*.sketch")
	dt.Check(t, err)
	dt.Check(t, os.Truncate(files[0], 100))
	fails(t, "verify s", filepath.Base(files[0]))
	fails(t, "search s --queries two", "build the sketch again")
	if info := gdsbenchJSON[index.Info](t, "sketch s --queries two"); !info.Sketch.GivenQueries || info.Sketch.Queries != 2 {
		t.Errorf("the sketch is %+v", info.Sketch)
	}
	gdsbench(t, "verify s")
	if again := gdsbench(t, "search s --queries two --top 1"); again != run {
		t.Errorf("the run was\n%s\nand is\n%s", run, again)
	}
}

func TestQueriesAreReadAsDocumentsAre(t *testing.T) {
	t.Chdir(t.TempDir())
	gdsbench(t, "gen s --shape colbert --docs 5")
	gdsbench(t, "get s --out packed")
	gdsbench(t, "get s --out padded --padded")
	want := gdsbench(t, "search s --exact --queries packed")

	// Padding that is all real tokens leaves the queries as they are only if the mask is heeded.
	dt.Check(t, os.Remove("padded/lengths.npy"))
	queries, err := export.ReadQueries("packed", func(err error) { t.Error(err) })
	dt.Check(t, err)
	const longest = 200
	bow, bowErr := npy.Create[float16.Float16]("padded/bow.npy", longest, 128)
	mask, maskErr := npy.Create[int32]("padded/attention_mask.npy", longest)
	dt.Check(t, errors.Join(bowErr, maskErr))
	vectors, err := gds.QueriesOf(queries.Select(queries.IDs))
	dt.Check(t, err)
	for _, query := range vectors {
		padding := longest - len(query.BOW)
		values, err := index.Halves(nil, append(slices.Repeat(query.BOW[0], padding), slices.Concat(query.BOW...)...))
		dt.Check(t, errors.Join(err, bow.Append(1, values)))
		dt.Check(t, mask.Append(1, append(make([]int32, padding), slices.Repeat([]int32{1}, len(query.BOW))...)))
	}
	dt.Check(t, errors.Join(bow.Close(), mask.Close()))
	if got := gdsbench(t, "search s --exact --queries padded"); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}

	gdsbench(t, "gen other --docs 1")
	gdsbench(t, "get other --out cls-only")
	want = gdsbench(t, "search other --queries cls-only")
	dt.Check(t, os.Rename("cls-only/bow.npy", "cls-only/embeddings.npy"))
	if got := gdsbench(t, "search other --queries cls-only"); got != want {
		t.Errorf("with embeddings.npy, got\n%swant\n%s", got, want)
	}
	dt.Check(t, os.Remove("cls-only/embeddings.npy"))
	write(t, "run.trec", "0 1\n")
	fails(t, "rerank s --queries cls-only --candidates run.trec", "only token vectors")
}
