package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/gdsembed/gdsembed/index"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/server/pb"
)

func TestMain(m *testing.M) {
	if os.Getenv("BE_THE_SERVER") != "" {
		if limit, err := strconv.ParseUint(os.Getenv("DESCRIPTOR_LIMIT"), 10, 64); err == nil && syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: limit, Max: limit}) != nil {
			os.Exit(1)
		}
		main()
		return
	}
	os.Exit(m.Run())
}

// process is a gdsserve on a free port of the loopback interface.
type process struct {
	*exec.Cmd
	url    string
	client pb.EngineClient

	logMu sync.Mutex
	log   strings.Builder
}

func (p *process) note(line string) {
	p.logMu.Lock()
	defer p.logMu.Unlock()
	p.log.WriteString(line + "\n")
}

func (p *process) logged() string {
	p.logMu.Lock()
	defer p.logMu.Unlock()
	return p.log.String()
}

func start(tb testing.TB, arguments ...string) *process {
	return startProgram(tb, os.Args[0], arguments...)
}

func startProgram(tb testing.TB, program string, arguments ...string) *process {
	p := &process{Cmd: exec.Command(program, append([]string{"--listen=127.0.0.1:0"}, arguments...)...)}
	p.Env = append(os.Environ(), "BE_THE_SERVER=1")
	log, err := p.StderrPipe()
	dt.Check(tb, errors.Join(err, p.Start()))
	tb.Cleanup(p.kill)
	var line struct{ Address string }
	lines := bufio.NewScanner(log)
	for line.Address == "" {
		if !lines.Scan() || json.Unmarshal(lines.Bytes(), &line) != nil {
			tb.Fatalf("the server did not start: %s", lines.Text())
		}
		p.note(lines.Text())
	}
	go func() {
		for lines.Scan() {
			p.note(lines.Text())
		}
	}()
	tb.Cleanup(func() {
		if tb.Failed() {
			tb.Logf("%v logged:\n%s", arguments, p.logged())
		}
	})
	p.url = "http://" + line.Address
	p.client = pb.NewEngineClient(&http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 1024}}, p.url)
	return p
}

func (p *process) kill() { _, _ = p.Process.Kill(), p.Wait() } // both fail if it has ended

func emptyStore(tb testing.TB, shape index.Shape) string {
	dir := filepath.Join(tb.TempDir(), "store")
	w, err := index.Create(dir, shape, index.WriteOptions{})
	dt.Check(tb, err)
	dt.Check(tb, w.Commit(tb.Context()))
	return dir
}

// zeros is one query or document with the given number of tokens.
func zeros(tokens, width int) *pb.Vectors {
	return &pb.Vectors{Bow: &pb.Matrix{Values: make([]byte, 2*tokens*width), Width: int32(width), Half: true}}
}

func TestNoAcknowledgedWriteIsLostToAKill(t *testing.T) {
	const writers, width = 8, 4
	dir := emptyStore(t, index.Shape{BOW: width})
	// Each writer puts its ids in turn, with id%7 tokens, and deletes every third one again.
	var modelMu sync.Mutex
	present, lastID := map[int64]bool{}, int64(0)
	note := func(id int64, there, known bool) {
		modelMu.Lock()
		defer modelMu.Unlock()
		if present[id] = there; !known {
			delete(present, id)
		}
	}
	for range 6 {
		p, acknowledged := start(t, dir), make(chan struct{}, 1)
		var clients sync.WaitGroup
		for writer := range int64(writers) {
			first := lastID + writer
			clients.Go(func() {
				for id := first; ; id += writers {
					ids := &pb.Ids{Numbers: []int64{id}}
					_, err := p.client.Put(t.Context(), &pb.PutRequest{Ids: ids, Documents: zeros(int(id%7), width)})
					if err == nil && id%3 == 0 {
						_, err = p.client.Delete(t.Context(), &pb.DeleteRequest{Ids: ids})
					}
					if note(id, id%3 != 0, err == nil); err != nil {
						return
					}
					select {
					case acknowledged <- struct{}{}:
					default:
					}
				}
			})
		}
		<-acknowledged
		time.Sleep(rand.N(300 * time.Millisecond))
		p.kill()
		clients.Wait()
		lastID += 1 << 20
	}
	store, err := index.Open(dir)
	dt.Check(t, err)
	defer store.Close()
	for id, there := range present {
		doc, err := store.Get(id)
		if there && (err != nil || len(doc.BOW) != int(id%7)*width) || !there && !errors.Is(err, index.ErrNotFound) {
			t.Fatalf("document %d should be present: %v; it has %d values, %v", id, there, len(doc.BOW), err)
		}
	}
}

func TestSIGTERMEndsItCleanly(t *testing.T) {
	p := start(t, emptyStore(t, index.Shape{BOW: 1}))
	_, err := p.client.Info(t.Context(), new(pb.InfoRequest))
	dt.Check(t, errors.Join(err, p.Process.Signal(syscall.SIGTERM), p.Wait()))
}

func TestTokenFilesAsPeopleSaveThem(t *testing.T) {
	file := filepath.Join(t.TempDir(), "tokens")
	for text, want := range map[string][]string{"a\nb": {"a", "b"}, "\ufeffa \r\n\r\n# old\r\nb\r\n": {"a", "b"}, "\n# none\n": nil} {
		dt.Check(t, os.WriteFile(file, []byte(text), 0o600))
		if got, err := tokens(file, "UNSET", false); !slices.Equal(got, want) || (err == nil) != (want != nil) {
			t.Errorf("%q gives %q, %v", text, got, err)
		}
	}
	t.Setenv("EMPTY", " ")
	if _, err := tokens("", "EMPTY", false); !strings.Contains(fmt.Sprint(err), "EMPTY") {
		t.Errorf("an empty variable: %v", err)
	}
}

func TestAnEmptyFlagIsRefused(t *testing.T) {
	for _, flag := range []string{"write-token-file", "read-token-file", "tls-cert", "listen", "model", "allow-host", "nats-ca", "nats-creds", "cluster"} {
		cmd := rootCommand()
		cmd.SetArgs([]string{t.TempDir(), "--" + flag, ""})
		if err := cmd.Execute(); !strings.Contains(fmt.Sprint(err), "--"+flag+" is empty") {
			t.Errorf("--%s: %v", flag, err)
		}
	}
}
