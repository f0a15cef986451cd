package lock

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
	"golang.org/x/sync/errgroup"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openDir(t *testing.T, path string) *vfs.Dir {
	dir, err := vfs.FS{}.OpenDir(path)
	must(t, err)
	t.Cleanup(func() { dir.Close() })
	return dir
}

// awaitQueue returns once a number of writers have joined the queue.
func awaitQueue(t *testing.T, dir *vfs.Dir, length int) {
	folder, err := dir.Open(".")
	must(t, err)
	defer folder.Close()
	for observer := (Ticket{folder: folder}); ; time.Sleep(time.Millisecond) {
		if _, found := observer.find(int64(length-1), int64(length)); found {
			return
		}
	}
}

// The test runs itself as child processes. Each writer appends its letter to a file in its turn.
func TestWritersGoInTheOrderOfTheirArrival(t *testing.T) {
	const variable = "GDSEMBED_TEST_WRITER"
	write := func(path, letter string) error {
		l, err := Acquire(t.Context(), openDir(t, path), 0)
		if err != nil {
			return err
		}
		defer l.Unlock()
		order, _ := os.ReadFile(filepath.Join(path, "order")) // the first writer finds none
		return os.WriteFile(filepath.Join(path, "order"), append(order, letter...), 0o666)
	}
	if letter, path, isChild := strings.Cut(os.Getenv(variable), " "); isChild {
		must(t, write(path, letter))
		return
	}
	path := t.TempDir()
	dir := openDir(t, path)
	held, err := Acquire(t.Context(), dir, 0)
	must(t, err)
	var writers errgroup.Group
	var doomed *exec.Cmd
	for i, letter := range []string{"a", "B", "KILLED", "c", "D"} {
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), variable+"="+letter+" "+path)
		switch letter {
		case "a", "c":
			writers.Go(func() error { return write(path, letter) })
		case "KILLED":
			must(t, child.Start())
			doomed = child
		default:
			writers.Go(child.Run)
		}
		awaitQueue(t, dir, i+1)
	}
	must(t, doomed.Process.Kill())
	_ = doomed.Wait() // it reports the kill
	held.Unlock()
	must(t, errors.Join(write(path, "!"), writers.Wait())) // a writer in a tight loop goes to the back
	if order, err := os.ReadFile(filepath.Join(path, "order")); string(order) != "aBcD!" {
		t.Errorf("the order was %q, %v", order, err)
	}
}

func TestAGoroutineDoesNotWaitForItselfForEver(t *testing.T) {
	defer func(usual time.Duration) { selfPatience = usual }(selfPatience)
	selfPatience = time.Millisecond
	dir := openDir(t, t.TempDir())
	held, err := Acquire(t.Context(), dir, 0)
	must(t, err)
	other := make(chan error)
	go func() {
		l, err := Acquire(t.Context(), dir, 0)
		l.Unlock()
		other <- err
	}()
	awaitQueue(t, dir, 1)
	_, ownErr := Acquire(t.Context(), dir, 0)
	_, _, compactionErr := AcquireIdle(t.Context(), dir, 0)
	if !errors.Is(ownErr, errSelf) || !errors.Is(compactionErr, base.ErrLocked) {
		t.Errorf("got %v and %v", ownErr, compactionErr)
	}
	held.Unlock()
	must(t, <-other)
}
