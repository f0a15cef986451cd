package main

import (
	"bytes"
	"context"
	"encoding/json"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gdsembed/gdsembed/cmd/gdsbench/internal/bench"
	"github.com/gdsembed/gdsembed/cmd/internal/cli"
	"github.com/gdsembed/gdsembed/index"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/internal/textio"
	"github.com/gdsembed/gdsembed/internal/view"
)

// gdsbench runs a command line that must succeed, and returns its output.
func gdsbench(t *testing.T, line string) string {
	t.Helper()
	var stdout, stderr bytes.Buffer
	if code := execute(t.Context(), strings.Fields(line), &stdout, &stderr); code != 0 || stderr.Len() > 0 {
		t.Fatalf("gdsbench %s: exit %d: %s", line, code, &stderr)
	}
	return stdout.String()
}

func gdsbenchJSON[T any](t *testing.T, line string) (result T) {
	t.Helper()
	dt.Check(t, json.Unmarshal([]byte(gdsbench(t, line+" --json")), &result))
	return result
}

// fails runs a command line that must fail with one line that has cause in it.
func fails(t *testing.T, line, cause string) string {
	t.Helper()
	var stdout, stderr bytes.Buffer
	code := execute(t.Context(), strings.Fields(line), &stdout, &stderr)
	if code == 0 || strings.Count(stderr.String(), "\n") != 1 || !strings.Contains(stderr.String(), cause) {
		t.Errorf("gdsbench %s: exit %d with %q, want %q", line, code, &stderr, cause)
	}
	return stdout.String()
}

func read(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	dt.Check(t, err)
	return string(data)
}

func write(t *testing.T, path, text string) { dt.Check(t, os.WriteFile(path, []byte(text), 0o600)) }

func inputsOf(dir string) string {
	return fmt.Sprintf(" --cls %[1]s/cls.npy --bow %[1]s/bow.npy --lengths %[1]s/lengths.npy --ids %[1]s/ids.txt", dir)
}

// start works in a new folder, with a store "s" and its export "all".
func start(t *testing.T, documents int) {
	t.Chdir(t.TempDir())
	gdsbench(t, fmt.Sprint("gen s --shape colberter --docs ", documents))
	gdsbench(t, "get s --out all")
}

// sameAgain compares a folder that get wrote with the folder "again".
func sameAgain(t *testing.T, folder string) {
	t.Helper()
	for _, name := range []string{"cls.npy", "bow.npy", "lengths.npy", "ids.txt"} {
		if read(t, filepath.Join(folder, name)) != read(t, filepath.Join("again", name)) {
			t.Errorf("%s differs from that in %s", name, folder)
		}
	}
}

func TestGetAndPackAreInverses(t *testing.T) {
	start(t, 700)
	gdsbench(t, "get s --out padded --padded --io pread --buffered")
	gdsbench(t, "pack clustered --order cluster"+inputsOf("padded"))
	gdsbench(t, "get clustered --out again")
	sameAgain(t, "all")

	write(t, "clusters.txt", "0\n"+strings.Repeat("1\n", 698)+"0\n")
	gdsbench(t, "compact clustered --clusters clusters.txt --rate 1GB")
	gdsbench(t, "get clustered --out again")
	sameAgain(t, "all")
	write(t, "ends.trec", "q Q0 0 1 2 x\nq Q0 699 2 1 x\n")
	if r := gdsbenchJSON[bench.Result](t, "run clustered --candidates ends.trec"); r.Reads != 1 {
		t.Errorf("two neighbours of a cluster took %v reads", r.Reads)
	}

	gdsbench(t, "gen bare --shape colbert --docs 5")
	gdsbench(t, "get bare --out again")
	if _, err := os.Stat("again/cls.npy"); err == nil {
		t.Error("an earlier export's cls.npy was left beside an export without CLS vectors")
	}
}

func TestStringIDsThroughEveryCommand(t *testing.T) {
	start(t, 4)
	write(t, "all/ids.txt", "id\ndoc\n007\n=1+1\n\"a,b\"\n")
	gdsbench(t, "pack named"+inputsOf("all"))
	write(t, "two.txt", "\ufeffdocid\r\n\"a,b\"\r\n\r\ndoc\r\n")
	gdsbench(t, "get named --ids two.txt --out two")
	if info := gdsbenchJSON[index.Info](t, "delete named --ids two.txt"); info.Documents != 2 {
		t.Errorf("after delete: %+v", info)
	}
	fails(t, "get named --ids two.txt --out none", `"a,b"`)
	gdsbench(t, "put named"+inputsOf("two"))
	gdsbench(t, "compact named")
	gdsbench(t, "get named --ids all/ids.txt --out again")
	if ids, err := textio.ReadIDs("again/ids.txt"); err != nil || !slices.Equal(ids, []string{"doc", "007", "=1+1", "a,b"}) {
		t.Errorf("ids %q (%v)", ids, err)
	}
	if read(t, "again/bow.npy") != read(t, "all/bow.npy") {
		t.Error("the documents changed")
	}
	write(t, "run.trec", "007 Q0 doc 1 2 x\n007 Q0 007 2 1 x\n")
	if out := gdsbench(t, "rerank named --queries again --candidates run.trec --top 1"); !strings.HasPrefix(out, "007 Q0 007 1 ") {
		t.Errorf("a document is not its own best match: %s", out)
	}
}

func TestIDsThatLookLikeSomethingElseSurviveGetAndPack(t *testing.T) {
	start(t, 3)
	for i, ids := range [][]string{{"doc", "1", "2"}, {"id", "a", "b"}, {"docid", "id", "7"}, {"a", "b", "c"}, {"#a", "#", "b"}, {"12.0", "1", "1,234"}} {
		list, err := json.Marshal(ids)
		dt.Check(t, err)
		write(t, "ids.json", string(list))
		gdsbench(t, fmt.Sprintf("pack first%d --cls all/cls.npy --ids ids.json", i))
		gdsbench(t, fmt.Sprintf("get first%d --out out", i))
		gdsbench(t, fmt.Sprintf("pack second%d --cls out/cls.npy --ids out/ids.txt", i))
		if got, err := textio.ReadIDs("out/ids.txt"); err != nil || !slices.Equal(got, ids) {
			t.Errorf("%q came back as %q (%v)", ids, got, err)
		}
	}
}

func TestRerankPrintsARun(t *testing.T) {
	start(t, 30)
	write(t, "run.trec", "7\tQ0\t7\t3\t1\tx\r\n7 Q0 9 1 3 x\n\n7 Q0 -1 4 0 x\n7 Q0 8 2 2 x\n3 Q0 3 1 1 x\n")
	ranked := func(flags string) string {
		write(t, "out.trec", gdsbench(t, "rerank s --queries all --candidates run.trec "+flags))
		run, err := textio.ReadRun("out.trec", "")
		dt.Check(t, err)
		return fmt.Sprint(run)
	}
	if top, shallow := ranked("--top 1"), ranked("--depth 1"); top != "[{7 [7]} {3 [3]}]" || shallow != "[{7 [9 8 7]} {3 [3]}]" {
		t.Errorf("--top gave %s, and --depth %s", top, shallow)
	}
	write(t, "run.trec", "7 Q0 7 1 2 x\n7 Q0 99 2 1 x\n")
	fails(t, "rerank s --queries all --candidates run.trec", `"99"`)
	if out := gdsbenchJSON[struct{ Hits []struct{ Doc string } }](t, "rerank s --queries all --candidates run.trec --skip-missing"); fmt.Sprint(out) != "{[{7}]}" {
		t.Errorf("as JSON: %v", out)
	}
}

func TestAdoptReadsInPlace(t *testing.T) {
	start(t, 1)
	store, err := index.Open("s")
	dt.Check(t, err)
	doc, err := store.Get(0)
	dt.Check(t, errors.Join(err, store.Close()))
	record := make([]byte, 2*8192)
	copy(record[8192:], view.Bytes(slices.Concat(doc.CLS, doc.BOW)))
	write(t, "espn.bin", string(record))
	write(t, "espn.json", `[{"doc_id": 0, "offset_size": 8192, "io_size": 8192}]`)
	gdsbench(t, "adopt adopted --espn-data espn.bin --espn-offsets espn.json")
	gdsbench(t, "get adopted --out again")
	sameAgain(t, "all")
}

func TestRunReportsAndSweeps(t *testing.T) {
	start(t, 2000)
	keys := gdsbenchJSON[map[string]any](t, "run s --k 50 --queries 5 --padded")
	for _, key := range []string{"device", "io", "p50_ms", "p99_ms", "docs_per_s", "reads_per_query", "bytes_per_query"} {
		if keys[key] == nil || keys[key] == 0.0 {
			t.Errorf("%s is %v", key, keys[key])
		}
	}
	if r := gdsbenchJSON[bench.Result](t, "run s --op rerank --k 100 --queries 30 --draw zipf --cache 1MB --compacting"); r.CacheHitRate < 0.5 || r.CheckedDocuments == 0 {
		t.Errorf("Zipf with a cache: %+v", r)
	}
	if out := gdsbench(t, "run s --op prefetch --k 20 --queries 2 --warmup 0 --first-stage 2ms"); !strings.Contains(out, "simulated") {
		t.Errorf("not labelled: %s", out)
	}
	if info := gdsbenchJSON[bench.Result](t, "run s --k 1 --queries 1"); info.IO != "uring" || !info.Direct {
		t.Skip("the floor needs io_uring and direct IO")
	}
	dt.Check(t, os.Rename("s", "<b>&"))
	if results := gdsbenchJSON[[]bench.Result](t, "run <b>& --k 5,10 --io uring,pread --concurrency 1,2 --queries 4 --chart c.svg"); len(results) != 8 || results[7].Floor.P50 <= 0 {
		t.Errorf("a sweep gave %d results", len(results))
	}
	var chart struct {
		Texts []string `xml:"g>text"`
	}
	if err := xml.Unmarshal([]byte(read(t, "c.svg")), &chart); err != nil || !slices.Contains(chart.Texts, "<b>&, k 5, floor") {
		t.Errorf("the chart's texts are %q (%v)", chart.Texts, err)
	}
}

func TestVerifyListsDamage(t *testing.T) {
	start(t, 50)
	gdsbench(t, "verify s")
	path := gdsbenchJSON[struct{ Files []index.Segment }](t, "inspect s").Files[0].Path
	data := []byte(read(t, path))
	data[10] ^= 1
	write(t, path, string(data))
	if out := fails(t, "verify s", filepath.Base(path)); !strings.HasPrefix(out, "0 ") {
		t.Errorf("listed %q", out)
	}
	before := read(t, "all/bow.npy")
	fails(t, "get s --out all", "document 0")
	if entries, _ := os.ReadDir("all"); len(entries) != 4 || read(t, "all/bow.npy") != before {
		t.Errorf("a failed get left %v", entries)
	}
}

func TestFailuresAreOneLineThatNamesTheCause(t *testing.T) {
	start(t, 10)
	write(t, "absent.txt", "3\n44\n")
	write(t, "stranger.trec", "q9 Q0 1 1 1 x\n")
	write(t, "empty.trec", "")
	for line, cause := range map[string]string{
		"pakc": "pack", "inspect": "STORE", "inspect nowhere": "nowhere", "run s --kk 1": "--kk", "gen s --docs 1": "exists",
		"gen t --docs x": `"x"`, "gen t --docs 1 --shape round": "round", "gen t --docs 1 --order best": "cluster", "pack t": "--parquet",
		"pack t --cls gone.npy": "gone.npy", "run s --cache lots": "lots", "run s --k 0": "--k", "run s --op write": "write",
		"run s --io tape": "tape", "run s --device cuda:99": "GPU", "run s --candidates empty.trec": "empty.trec", "run s --chart c.txt": "c.txt",
		"run s --queries 999999999999": "--queries", "get s": "out", "get s --out o --ids absent.txt": "44", "delete s --ids absent.txt": "44",
		"rerank s --queries all --candidates stranger.trec": "q9", "rerank s --queries s --candidates empty.trec": "cls.npy",
		"compact s --clusters absent.txt": "expected 10",
	} {
		fails(t, line, cause)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if execute(ctx, strings.Fields("pack t"+inputsOf("all")), io.Discard, io.Discard) == 0 {
		t.Error("an interrupted pack succeeded")
	}
	if left, _ := filepath.Glob("*t.partial"); len(left) > 0 || gdsbenchJSON[index.Info](t, "inspect s").Documents != 10 {
		t.Errorf("failures left %v, or changed the store", left)
	}
	fails(t, "inspect t", "t")
}

func TestWithoutACommand(t *testing.T) {
	if testing.Short() {
		demoDocuments = 2000
	}
	temporary := t.TempDir()
	t.Setenv("TMPDIR", temporary)
	if r := gdsbenchJSON[bench.Result](t, ""); r.Device != dt.Last() || r.CheckedDocuments == 0 {
		t.Errorf("%+v", r)
	}
	if out := gdsbench(t, "doctor"); !strings.Contains(out, "auto takes") || !strings.Contains(out, "locked memory") {
		t.Errorf("doctor said %s", out)
	}
	if left, _ := os.ReadDir(temporary); len(left) > 0 {
		t.Errorf("%v was left behind", left)
	}
	if !strings.Contains(gdsbench(t, "--version"), cli.Version) || !strings.Contains(gdsbench(t, "completion bash"), "gdsbench") {
		t.Error("no version, or no completion")
	}
}

func TestWritersWaitForEachOtherAndSnapshotsForNobody(t *testing.T) {
	start(t, 50)
	write(t, "gone.txt", "3\n999\n")
	holder, err := index.Begin("s")
	dt.Check(t, err)
	gdsbench(t, "snapshot s copy")
	gdsbench(t, "get copy --out again")
	sameAgain(t, "all")
	fails(t, "snapshot s copy", "already exists")
	for _, line := range []string{"put s" + inputsOf("all"), "delete s --ids gone.txt", "compact s"} {
		fails(t, line+" --wait 0", "another writer")
	}
	time.AfterFunc(20*time.Millisecond, func() { _ = holder.Abort() })
	fails(t, "delete s --ids gone.txt", "999")
	if info := gdsbenchJSON[index.Info](t, "delete s --ids gone.txt --skip-missing"); info.Documents != 49 {
		t.Errorf("after delete: %+v", info)
	}
}

func TestEncodingsAndModelsThroughEveryCommand(t *testing.T) {
	start(t, 300)
	write(t, "all/ids.txt", "id\nAnnual Report.pdf#3\n"+strings.Join(strings.Fields(read(t, "all/ids.txt"))[1:], "\n"))
	if out := gdsbench(t, "pack small --encoding int8 --model m"+inputsOf("all")); !strings.Contains(out, "int8, 34 bytes a token; keeps") {
		t.Errorf("pack printed %s", out)
	}
	gdsbench(t, "pack converted"+inputsOf("all"))
	gdsbench(t, "compact converted --encoding int8")
	gdsbench(t, "get small --out decoded --model m")
	gdsbench(t, "put converted"+inputsOf("all"))
	gdsbench(t, "get converted --out again")
	sameAgain(t, "decoded")
	gdsbench(t, "run small --op rerank --k 50 --queries 2 --warmup 0")

	write(t, "run.csv", "qid,docid,score\n1,Annual Report.pdf#3,1\n")
	fails(t, "rerank small --queries all --candidates run.csv", "--json")
	if out := gdsbench(t, "rerank small --queries all --candidates run.csv --json"); !strings.Contains(out, `"Annual Report.pdf#3"`) {
		t.Errorf("rerank printed %s", out)
	}
	fails(t, "gen other --docs 1 --encoding 3bit", `"3bit"`)
	fails(t, "compact small --encoding 2bit", "rounded twice")
	fails(t, "put small --model other"+inputsOf("all"), `made by "m"`)
	fails(t, "label small --model other", `made by "m"`)
	fails(t, "get converted --out again --model m", "gdsbench label")
	gdsbench(t, "label converted --model m")
	gdsbench(t, "get converted --out again --model m")

	var stderr bytes.Buffer
	if code := execute(t.Context(), strings.Fields("pack poor --encoding 1bit"+inputsOf("all")), io.Discard, &stderr); code != 0 || !strings.Contains(stderr.String(), "warning: poor recall") {
		t.Errorf("packing random vectors in 1 bit: exit %d with %q", code, &stderr)
	}
}
