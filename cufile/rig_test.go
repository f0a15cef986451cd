package cufile_test

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/gdsembed/gdsembed/cufile"
)

const block = 4096

// memory is a GPU allocation under the cuda tag, and host memory with the double.
type memory interface {
	Ptr() uintptr
	Upload([]byte) error
	prefix(n int64) ([]byte, error)
}

// A rig is a registered file of random bytes and a registered buffer.
type rig struct {
	t      *testing.T
	driver *cufile.Driver
	path   string
	data   []byte
	file   *cufile.File
	memory memory
	buffer *cufile.Buffer
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func closeAtEnd(t *testing.T, c io.Closer) {
	t.Cleanup(func() {
		if err := c.Close(); err != nil {
			t.Errorf("closing %T: %v", c, err)
		}
	})
}

func newRig(t *testing.T, fileSize, bufferSize int64) *rig {
	t.Helper()
	r := &rig{t: t, memory: newMemory(t, bufferSize), path: filepath.Join(t.TempDir(), "data"), data: make([]byte, fileSize)}
	_, _ = rand.NewChaCha8([32]byte{}).Read(r.data)
	must(t, os.WriteFile(r.path, r.data, 0o600))

	var err error
	r.driver, err = cufile.Open(cufile.Options{})
	must(t, err)
	closeAtEnd(t, r.driver)

	f, err := os.OpenFile(r.path, os.O_RDWR|directFlag, 0)
	must(t, err)
	defer f.Close() // a File outlives the os.File that it came from
	r.file, err = r.driver.RegisterFile(f)
	must(t, err)
	closeAtEnd(t, r.file)

	r.buffer, err = r.driver.RegisterBuffer(r.memory.Ptr(), bufferSize)
	must(t, err)
	closeAtEnd(t, r.buffer)
	return r
}

func (r *rig) newBatch(capacity int) *cufile.Batch {
	r.t.Helper()
	b, err := r.driver.NewBatch(capacity)
	must(r.t, err)
	closeAtEnd(r.t, b)
	return b
}

// reads returns n reads from scattered places into consecutive ones, tagged by position.
func (r *rig) reads(n int, size int64) []cufile.Request {
	reqs := make([]cufile.Request, n)
	for i := range reqs {
		at := rand.Int64N((int64(len(r.data))-size)/block+1) * block
		reqs[i] = cufile.Request{File: r.file, Buffer: r.buffer, BufferOffset: int64(i) * size, FileOffset: at, Size: size, Tag: uint64(i)}
	}
	return reqs
}

// submit requires that b accepts all of reqs.
func (r *rig) submit(b *cufile.Batch, reqs []cufile.Request) {
	r.t.Helper()
	if n, err := b.Submit(reqs); n != len(reqs) || err != nil {
		r.t.Fatalf("Submit took %d of %d requests: %v", n, len(reqs), err)
	}
}

// drain polls b until nothing is pending, a few events at a time.
func drain(b *cufile.Batch, events map[uint64]cufile.Event) error {
	var few [7]cufile.Event
	for b.Pending() > 0 {
		n, err := b.Poll(few[:], 20*time.Second)
		if err != nil {
			return err
		}
		if n == 0 {
			return syscall.ETIMEDOUT
		}
		for _, e := range few[:n] {
			if _, seen := events[e.Tag]; seen {
				return errors.New("a request was reported twice")
			}
			events[e.Tag] = e
		}
	}
	return nil
}

// run passes all of reqs through b, and returns their events by tag.
func run(b *cufile.Batch, reqs []cufile.Request) (map[uint64]cufile.Event, error) {
	events := map[uint64]cufile.Event{}
	for len(reqs) > 0 {
		n, err := b.Submit(reqs)
		if err == nil {
			err = drain(b, events)
		}
		if err != nil {
			return nil, err
		}
		if reqs = reqs[n:]; n == 0 {
			time.Sleep(50 * time.Microsecond) // other goroutines hold the bounce buffers
		}
	}
	return events, nil
}

// checkReads runs reqs through b and checks their events and bytes.
func (r *rig) checkReads(b *cufile.Batch, reqs []cufile.Request) {
	r.t.Helper()
	events, err := run(b, reqs)
	must(r.t, err)
	r.checkEvents(reqs, events)
	r.checkBytes(reqs...)
}

func (r *rig) expected(req cufile.Request) []byte {
	size := int64(len(r.data))
	return r.data[min(req.FileOffset, size):min(req.FileOffset+req.Size, size)]
}

func (r *rig) checkEvents(reqs []cufile.Request, events map[uint64]cufile.Event) {
	r.t.Helper()
	for _, req := range reqs {
		want := cufile.Event{Tag: req.Tag, Bytes: int64(len(r.expected(req)))}
		if got, ok := events[req.Tag]; !ok || got != want {
			r.t.Errorf("event is %+v (reported: %v), want %+v", got, ok, want)
			return
		}
	}
}

func (r *rig) checkBytes(reqs ...cufile.Request) {
	r.t.Helper()
	var end int64
	for _, req := range reqs {
		end = max(end, req.BufferOffset+req.Size)
	}
	got, err := r.memory.prefix(end)
	must(r.t, err)
	for _, req := range reqs {
		if !bytes.HasPrefix(got[req.BufferOffset:], r.expected(req)) {
			r.t.Fatalf("read %d of %d bytes at offset %d brought the wrong bytes", req.Tag, req.Size, req.FileOffset)
		}
	}
}

// inFreshProcess reports whether this is a process started for t alone. If it is
// not, it runs t in such a process, in an empty folder and with env added.
func inFreshProcess(t *testing.T, env ...string) bool {
	t.Helper()
	const marker = "CUFILE_FRESH_PROCESS"
	if os.Getenv(marker) != "" {
		return true
	}
	self, err := os.Executable()
	must(t, err)
	cmd := exec.Command(self, "-test.run=^"+t.Name()+"$", "-test.v", "-test.timeout=2m")
	cmd.Dir, cmd.Stdin = t.TempDir(), bytes.NewBufferString("input")
	cmd.Env = append(append(os.Environ(), marker+"=1", "CUFILE_LOGFILE_PATH="), env...)
	out, err := cmd.CombinedOutput()
	switch {
	case err != nil:
		t.Fatalf("%v:\n%s", err, out)
	case bytes.Contains(out, []byte("--- SKIP")):
		t.Skipf("%s", out)
	}
	t.Logf("%s", out)
	return false
}
