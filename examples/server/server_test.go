package main

import (
	"bufio"
	"errors"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/gdsembed/gdsembed/index"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
)

func TestMain(m *testing.M) {
	if os.Getenv("BE_THE_SERVER") != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

func TestServeAndShutDown(t *testing.T) {
	dir := t.TempDir()
	w, err := index.Create(dir, index.Shape{BOW: 2}, index.WriteOptions{Named: true})
	dt.Check(t, err)
	for name, token := range map[string][]float32{"<a>": {1, 0}, "7": {0, 2}} {
		bow, err := index.Halves(nil, token)
		dt.Check(t, errors.Join(err, w.Put(index.Document{Name: name, BOW: bow})))
	}
	dt.Check(t, w.Commit(t.Context()))

	server := exec.CommandContext(t.Context(), os.Args[0], dir, "127.0.0.1:0")
	server.Env = append(os.Environ(), "BE_THE_SERVER=1")
	log, err := server.StderrPipe()
	dt.Check(t, errors.Join(err, server.Start()))
	address := ""
	for lines := bufio.NewScanner(log); address == "" && lines.Scan(); {
		_, address, _ = strings.Cut(lines.Text(), "listening address=")
	}
	if address == "" {
		t.Fatal("the server did not start")
	}

	for _, c := range []struct {
		method, path, body string
		status             int
		want               string
	}{
		{"POST", "/rerank", `{"bow": [[1, 1]], "candidates": ["<a>", 7, -1]}`, 200, `{"hits":[{"doc":"7","score":2},{"doc":"\u003ca\u003e","score":1}]}`},
		{"POST", "/rerank", `{"bow": [[1, 1, 1]], "candidates": [7]}`, 400, "width 3"},
		{"POST", "/rerank", `{"bow": [[1, 1]], "candidates": ["b"]}`, 404, `\"b\"`},
		{"POST", "/rerank", `{"topk": 1}`, 400, "topk"},
		{"POST", "/rerank", `{"candidates": [` + strings.Repeat("7,", 10_000) + `7]}`, 400, "limit"},
		{"POST", "/rerank", strings.Repeat(" ", 4<<20+1), 413, "too large"},
		{"POST", "/delete", `{"ids": [7]}`, 403, "read-only"},
		{"GET", "/healthz", "", 200, `"documents":2`},
		{"GET", "/metrics", "", 200, `gdsembed_call_seconds_count{call="rerank",code="200"} 1`},
	} {
		request, err := http.NewRequestWithContext(t.Context(), c.method, "http://"+address+c.path, strings.NewReader(c.body))
		dt.Check(t, err)
		response, err := http.DefaultClient.Do(request)
		dt.Check(t, err)
		body, err := io.ReadAll(response.Body)
		dt.Check(t, errors.Join(err, response.Body.Close()))
		if response.StatusCode != c.status || !strings.Contains(string(body), c.want) {
			t.Errorf("%s %.60s: %d %s", c.path, c.body, response.StatusCode, body)
		}
	}
	dt.Check(t, errors.Join(server.Process.Signal(syscall.SIGTERM), server.Wait()))
}
