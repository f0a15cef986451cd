package main

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/x448/float16"

	"github.com/gdsembed/gdsembed/index"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/internal/npy"
	"github.com/gdsembed/gdsembed/internal/view"
)

// asProgram, in the environment, makes the test binary act as gdsbench, so that a shell can run it.
const asProgram = "GDSBENCH_TEST_AS_PROGRAM"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
	}
	m.Run()
}

var (
	shellBlock = regexp.MustCompile("(?ms)^```sh\n(.*?)^```")
	// An inline command is an example if it names the folder "store". The others have placeholders.
	inlineCommand = regexp.MustCompile("`(gdsbench \\w+ store\\b[^`]*)`")
	// otherProgram begins a line that needs a model, the network or a port. Its output is among the inputs.
	otherProgram = regexp.MustCompile(`(?m)^(make|pip|python|(bin/)?gdsserve)\b.*\n`)
	usesGdsbench = regexp.MustCompile(`(?m)^(bin/)?gdsbench `)
	makesStore   = regexp.MustCompile(`gdsbench (gen|pack|adopt) `)
)

// examplesOf returns a page's scripts that call gdsbench.
func examplesOf(page string) (scripts []string) {
	for _, match := range slices.Concat(shellBlock.FindAllStringSubmatch(page, -1), inlineCommand.FindAllStringSubmatch(page, -1)) {
		if usesGdsbench.MatchString(match[1]) {
			scripts = append(scripts, otherProgram.ReplaceAllString(match[1], ""))
		}
	}
	return scripts
}

func TestTheManualsExamplesRun(t *testing.T) {
	root, rootErr := filepath.Abs("../..")
	program, programErr := os.Executable()
	dt.Check(t, errors.Join(rootErr, programErr))
	inputs := t.TempDir()
	t.Chdir(inputs)
	writeExampleInputs(t, filepath.Join(root, "index/importer/testdata"))
	prelude := fmt.Sprintf("gdsbench() { %s=1 %q \"$@\"; }\nbin/gdsbench() { gdsbench \"$@\"; }\n", asProgram, program)

	for _, page := range []string{"README.md", "docs/cli.md", "docs/espn.md", "docs/importing.md", "docs/search.md", "docs/guides/fastplaid.md"} {
		scripts := examplesOf(read(t, filepath.Join(root, page)))
		if len(scripts) == 0 {
			t.Errorf("%s has no examples", page)
		}
		for i, script := range scripts {
			t.Run(fmt.Sprint(page, "/", i), func(t *testing.T) {
				t.Chdir(t.TempDir())
				dt.Check(t, os.CopyFS(".", os.DirFS(inputs)))
				if !makesStore.MatchString(script) {
					gdsbench(t, "pack store --bow BOW --ids ids.txt --sketch")
				}
				if testing.Short() {
					script = strings.ReplaceAll(script, "--docs 20k", "--docs 500")
				}
				var stderr bytes.Buffer
				shell := exec.CommandContext(t.Context(), "bash", "-euc", prelude+script)
				shell.Stderr = &stderr
				if err := shell.Run(); err != nil || stderr.Len() > 0 {
					t.Fatalf("%s\n%v: %s", script, err, &stderr)
				}
				checkExampleOutputs(t)
			})
		}
	}
}

// checkExampleOutputs looks at the store and the run that an example has left.
func checkExampleOutputs(t *testing.T) {
	manifests, _ := filepath.Glob("*/MANIFEST")
	if len(manifests) != 1 {
		t.Fatalf("the stores are %q", manifests)
	}
	store := filepath.Dir(manifests[0])
	gdsbench(t, "verify "+store)
	if info := gdsbenchJSON[index.Info](t, "inspect "+store); info.Documents == 0 || info.Tokens == 0 {
		t.Errorf("the store is %+v", info)
	}
	if run, err := os.ReadFile("run.trec"); err == nil && !bytes.Contains(run, []byte(" Q0 ")) {
		t.Errorf("the run is %q", run)
	}
}

// writeExampleInputs fills the working folder with every file that an example names. Most hold the same
// few documents, which have ESPN's widths.
func writeExampleInputs(t *testing.T, testdata string) {
	const documents, tokens, clsWidth, bowWidth, recordBytes = 12, 3, 128, 32, 4096
	values := func(count int) []float16.Float16 {
		halves := make([]float16.Float16, count)
		for i := range halves {
			halves[i] = float16.Fromfloat32(float32(1+i*i%97) / 500)
		}
		return halves
	}
	cls, bow, lengths := values(documents*clsWidth), values(documents*tokens*bowWidth), slices.Repeat([]int32{tokens}, documents)
	for _, dir := range []string{"CLS", "BOW", "by-id", "data", "queries", "out/cls", "out/bow", "out/lengths", "out/queries"} {
		dt.Check(t, os.MkdirAll(dir, 0o700))
	}
	for _, path := range []string{"CLS/0.npy", "out/cls/0.npy", "out/queries/cls.npy"} {
		writeArray(t, path, cls, documents, clsWidth)
	}
	for _, path := range []string{"BOW/0.npy", "bow.npy", "queries/bow.npy", "out/bow/0.npy", "out/queries/bow.npy"} {
		writeArray(t, path, bow, documents*tokens, bowWidth)
	}
	for _, path := range []string{"lengths.npy", "queries/lengths.npy", "out/lengths/0.npy", "out/queries/lengths.npy"} {
		writeArray(t, path, lengths, documents)
	}
	writeArray(t, "padded.npy", bow, documents, tokens, bowWidth)
	writeArray(t, "mask.npy", slices.Repeat([]int32{1, 1, 0}, documents), documents, tokens)
	writeArray(t, "by-id/a.npy", bow[:bowWidth], 1, bowWidth)
	writeArray(t, "by-id/b.npy", bow[:2*bowWidth], 2, bowWidth)
	writeArchive(t, "all.npz", map[string]string{"cls": "CLS/0.npy", "bow": "bow.npy", "lengths": "lengths.npy"})
	writeArchive(t, "by-id.npz", map[string]string{"a": "by-id/a.npy", "b": "by-id/b.npy"})

	ids, passages := "", "id,source,page,zip\n"
	for i := range documents {
		ids += fmt.Sprintf("d%d\n", i)
		passages += fmt.Sprintf("d%d,a.pdf,%[1]d,10115\n", i)
	}
	record := make([]byte, recordBytes)
	copy(record, view.Bytes(slices.Concat(cls[:clsWidth], bow[:bowWidth])))
	for path, text := range map[string]string{
		"ids.txt": ids, "passages.csv": passages, "out/ids.txt": ids, "BOW/0.json": strings.ReplaceAll(fmt.Sprint(lengths), " ", ","),
		"out/candidates.trec": "0 Q0 d1 1 2 x\n0 Q0 d0 2 1 x\n",
		"embeddings.bin":      string(record), "offsets.json": fmt.Sprintf(`[{"doc_id": 0, "offset_size": 0, "io_size": %d}]`, recordBytes),
		"data/0.parquet": read(t, filepath.Join(testdata, "saved/docid.parquet")),
	} {
		write(t, path, text)
	}
	dt.Check(t, os.CopyFS("saved", os.DirFS(filepath.Join(testdata, "arrow/saved"))))
	dt.Check(t, os.CopyFS("index", os.DirFS(filepath.Join(testdata, "plaid/2bit"))))
}

func writeArray[T npy.Element](t *testing.T, path string, values []T, rows int, inner ...int) {
	w, err := npy.Create[T](path, inner...)
	dt.Check(t, err)
	dt.Check(t, errors.Join(w.Append(rows, values), w.Close()))
}

// writeArchive makes a .npz file of some .npy files.
func writeArchive(t *testing.T, path string, files map[string]string) {
	var data bytes.Buffer
	archive := zip.NewWriter(&data)
	for name, file := range files {
		member, err := archive.Create(name + ".npy")
		dt.Check(t, err)
		_, err = member.Write([]byte(read(t, file)))
		dt.Check(t, err)
	}
	dt.Check(t, archive.Close())
	write(t, path, data.String())
}
