package commit_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/store"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
	st "github.com/gdsembed/gdsembed/internal/store/storetest"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

// faultAt fails one call, or with lasting that call and all after it.
func faultAt(n int, lasting bool, fault error, calls *int) vfs.FS {
	return vfs.FS{Intercept: func(op vfs.Op, do func() error) error {
		if *calls++; *calls == n || lasting && *calls > n {
			return &os.PathError{Op: string(op.Kind), Path: op.Path, Err: fault}
		}
		return st.SkipSyncs(op, do)
	}}
}

func TestFaultAtEveryCall(t *testing.T) {
	st.SpillEarly(t)
	st.NewStore(t, st.Shape, store.WriteOptions{}, nil) // the runtime opens descriptors of its own with the first file
	for _, c := range changes() {
		for fault, lasting := range map[error]bool{syscall.ENOSPC: false, syscall.EIO: true} {
			t.Run(fmt.Sprint(c.name, " ", fault), func(t *testing.T) {
				descriptors := len(st.List(t, "/proc/self/fd"))
				step := 1
				if lasting {
					step = st.ShortOr(4, 1)
				}
				for n := 1; ; n += step {
					dir := filepath.Join(t.TempDir(), "store")
					c.prepare(t, dir)
					calls := 0
					err := c.apply(t, faultAt(n, lasting, fault, &calls), dir)
					switch {
					case err != nil && !errors.Is(err, fault):
						t.Fatalf("call %d: %v", n, err)
					case err == nil || strings.Contains(err.Error(), "is visible"):
						st.Must(t, c.after.In(t, dir))
					default:
						st.Must(t, c.before.In(t, dir))
						if left, _ := filepath.Glob(filepath.Dir(dir) + "/*/*"); c.before == nil && !lasting && left != nil {
							t.Fatalf("call %d left %v", n, left)
						}
					}
					c.recoverFrom(t, dir)
					if calls < n {
						break
					}
				}
				if now := len(st.List(t, "/proc/self/fd")); now > descriptors {
					t.Errorf("%d descriptors leaked", now-descriptors)
				}
			})
		}
	}
}

func TestFailedWriteIsSticky(t *testing.T) {
	dir := st.NewStore(t, st.Shape, store.WriteOptions{}, nil)
	w, err := store.Begin(t.Context(), vfs.FS{Intercept: func(op vfs.Op, do func() error) error {
		if op.Kind == vfs.WriteBack {
			return syscall.EIO
		}
		return do()
	}}, dir, store.BeginOptions{}, nil)
	st.Must(t, err)
	for id := int64(0); err == nil && id < 20; id++ {
		err = w.Put(st.MakeDoc(st.Shape, id, 0, base.MaxTokens))
	}
	for _, err := range []error{err, w.Put(st.MakeDoc(st.Shape, 99, 0, 1)), w.Commit(t.Context())} {
		st.WantError(t, err, syscall.EIO)
	}
	st.Must(t, st.Contents{}.In(t, dir))
	st.WantTidy(t, dir)
}

// TestKilledWriter runs itself as a child process, which kills itself at every few calls in turn.
func TestKilledWriter(t *testing.T) {
	t.Parallel()
	const variable = "GDSEMBED_TEST_KILL"
	if order := strings.SplitN(os.Getenv(variable), " ", 3); len(order) == 3 {
		which, _ := strconv.Atoi(order[0])
		left, _ := strconv.Atoi(order[1])
		st.Must(t, changes()[which].apply(t, vfs.FS{Intercept: func(op vfs.Op, do func() error) error {
			if left--; left == 0 {
				return syscall.Kill(os.Getpid(), syscall.SIGKILL)
			}
			return st.SkipSyncs(op, do)
		}}, order[2]))
		return
	}
	for which, c := range changes() {
		for n, killed := 1, true; killed; n += st.ShortOr(5, 3) {
			dir := filepath.Join(t.TempDir(), "store")
			c.prepare(t, dir)
			child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestKilledWriter$")
			child.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0", fmt.Sprintf("%s=%d %d %s", variable, which, n, dir))
			output, err := child.CombinedOutput()
			if killed = err != nil; killed && err.Error() != "signal: killed" {
				t.Fatalf("%s, call %d: %v\n%s", c.name, n, err, output)
			}
			c.recoverFrom(t, dir)
			if left := st.List(t, filepath.Dir(dir)); len(left) != 1 {
				t.Fatalf("%s, call %d: left %v", c.name, n, left)
			}
		}
	}
}

// atCall runs f just before the nth call that changes the disk, and reports whether it has.
func atCall(n int, f func()) (fs vfs.FS, reached func() bool) {
	calls := 0
	return vfs.FS{Intercept: func(op vfs.Op, do func() error) error {
		if calls++; calls == n {
			f()
		}
		return st.SkipSyncs(op, do)
	}}, func() bool { return calls >= n }
}

func TestAWriterTouchesOnlyTheFolderThatItLocked(t *testing.T) {
	t.Parallel()
	swaps := map[string]func(t *testing.T, path, other string){
		"rename": func(t *testing.T, path, other string) {
			st.Must(t, errors.Join(os.Rename(path, path+".old"), os.Rename(other, path)))
		},
		"remove": func(t *testing.T, path, other string) {
			st.Must(t, errors.Join(os.RemoveAll(path), os.Rename(other, path)))
		},
		"link": func(t *testing.T, path, other string) {
			st.Must(t, errors.Join(os.Symlink(other, path+".new"), os.Rename(path+".new", path)))
		},
	}
	otherDocs := st.MakeDocs(7, 1, 5)
	for _, c := range append(changesIn(manifest.EncodingFP16), st.ShortOr(nil, changesIn(manifest.Encoding2Bit))...) {
		for how, swap := range swaps {
			for n := 1; c.before != nil; n++ {
				path := filepath.Join(t.TempDir(), "store")
				if how == "link" {
					c.prepare(t, path+".old")
					st.Must(t, os.Symlink(path+".old", path))
				} else {
					c.prepare(t, path)
				}
				other := st.NewStore(t, st.Shape, store.WriteOptions{}, otherDocs)
				fs, reached := atCall(n, func() { swap(t, path, other) })
				err := c.apply(t, fs, path)
				if !reached() {
					break
				}
				if err != nil && !errors.Is(err, base.ErrReplaced) {
					t.Fatalf("%s, %s at call %d: %v", c.name, how, n, err)
				}
				st.Must(t, st.Contents{}.With(otherDocs).In(t, path))
				st.WantTidy(t, path)
				if how != "remove" {
					st.Must(t, map[bool]st.Contents{true: c.after, false: c.before}[err == nil].In(t, path+".old"))
				}
			}
		}
	}
}
