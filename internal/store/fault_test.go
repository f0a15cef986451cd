package store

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

	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

// change is one way to alter a store. prepare makes the store that it starts from.
type change struct {
	name          string
	prepare       func(t *testing.T, dir string)
	apply         func(t *testing.T, fs vfs.FS, dir string) error
	before, after contents
}

// changes has every change in fp16, and for each other encoding those that depend on it.
func changes() []change {
	all := changesIn(EncodingFP16)
	for _, encoding := range shortOr(encodings[2:3], encodings) {
		all = append(all, changesIn(encoding)...)
	}
	return all
}

func changesIn(encoding Encoding) []change {
	docs, newer := withNames(makeDocs(12, 1, 0)), withNames(makeDocs(3, 1, 1))
	full := contents{}.with(docs)
	build := func(t *testing.T, fs vfs.FS, dir string) error {
		w, err := create(fs, dir, testShape, WriteOptions{Named: true, Order: OrderCluster, Encoding: encoding})
		if err != nil {
			return err
		}
		return commit(t, w, docs)
	}
	fragment := func(t *testing.T, dir string) { // ripe for a merge
		must(t, build(t, unsynced, dir))
		for i := range leastToMerge - 1 {
			update(t, dir, docs[i:i+1])
		}
	}
	updating := change{"update " + string(encoding), fragment, func(t *testing.T, fs vfs.FS, dir string) error {
		w, err := begin(t.Context(), fs, dir, BeginOptions{}, nil)
		if err != nil {
			return err
		}
		return commit(t, w, newer, 9)
	}, full, full.with(newer, 9)}
	creating := change{"create " + string(encoding), func(*testing.T, string) {}, build, nil, full}
	if encoding != EncodingFP16 {
		return []change{creating, updating, {"convert to " + string(encoding), changesIn(EncodingFP16)[1].prepare, func(t *testing.T, fs vfs.FS, dir string) error {
			return compact(t.Context(), fs, dir, CompactOptions{Encoding: encoding, Force: true})
		}, full, full}}
	}
	sketched := func(t *testing.T, dir string) {
		fragment(t, dir)
		addSketch(t, dir)
	}
	sketching := func(t *testing.T, fs vfs.FS, dir string) error { return sketchWith(t.Context(), fs, dir, func() {}) }
	return []change{
		creating, updating,
		{"sketch", fragment, sketching, full, full},
		{"sketch again", sketched, sketching, full, full},
		{"update with a sketch", sketched, updating.apply, full, updating.after},
		{"create in place", func(t *testing.T, dir string) { must(t, os.Mkdir(dir, 0o777)) }, build, nil, full},
		{"adopt", func(*testing.T, string) {}, func(t *testing.T, fs vfs.FS, dir string) error {
			return adopt(t.Context(), fs, dir, AdoptOptions{Data: fixtureData, Offsets: fixtureOffsets, Shape: testShape})
		}, nil, contents{}.with(fixtureDocs())},
		{"compact", sketched, func(t *testing.T, fs vfs.FS, dir string) error {
			return compact(t.Context(), fs, dir, CompactOptions{Order: OrderCluster})
		}, full, full},
		{"copy", func(*testing.T, string) {}, func(t *testing.T, fs vfs.FS, dir string) error {
			source, err := Open(filepath.Join(fixtures, "adopted"))
			must(t, err)
			defer source.Close()
			return copyStore(t.Context(), fs, source.Stack, dir, nil)
		}, nil, fixtureContents("adopted")},
	}
}

// recoverFrom checks that an interrupted change left the store before or after, and that the next
// writer can finish it and leaves nothing behind.
func (c change) recoverFrom(t *testing.T, dir string) {
	t.Helper()
	if c.after.in(t, dir) != nil {
		must(t, c.before.in(t, dir))
		must(t, c.apply(t, unsynced, dir))
		must(t, c.after.in(t, dir))
	}
	update(t, dir, nil)
	wantTidy(t, dir)
}

// faultAt fails one call, or with lasting that call and all after it.
func faultAt(n int, lasting bool, fault error, calls *int) vfs.FS {
	return vfs.FS{Intercept: func(op vfs.Op, do func() error) error {
		if *calls++; *calls == n || lasting && *calls > n {
			return &os.PathError{Op: string(op.Kind), Path: op.Path, Err: fault}
		}
		return skipSyncs(op, do)
	}}
}

func TestFaultAtEveryCall(t *testing.T) {
	spillEarly(t)
	for _, c := range changes() {
		for fault, lasting := range map[error]bool{syscall.ENOSPC: false, syscall.EIO: true} {
			t.Run(fmt.Sprint(c.name, " ", fault), func(t *testing.T) {
				descriptors := len(list(t, "/proc/self/fd"))
				for n, calls := 1, 1; n <= calls+1; n++ {
					dir := filepath.Join(t.TempDir(), "store")
					c.prepare(t, dir)
					calls = 0
					err := c.apply(t, faultAt(n, lasting, fault, &calls), dir)
					switch {
					case err != nil && !errors.Is(err, fault):
						t.Fatalf("call %d: %v", n, err)
					case err == nil || strings.Contains(err.Error(), "is visible"):
						must(t, c.after.in(t, dir))
					default:
						must(t, c.before.in(t, dir))
						if left, _ := filepath.Glob(filepath.Dir(dir) + "/*/*"); c.before == nil && !lasting && left != nil {
							t.Fatalf("call %d left %v", n, left)
						}
					}
					c.recoverFrom(t, dir)
					if calls < n {
						break
					}
				}
				if now := len(list(t, "/proc/self/fd")); now > descriptors {
					t.Errorf("%d descriptors leaked", now-descriptors)
				}
			})
		}
	}
}

func TestFailedWriteIsSticky(t *testing.T) {
	dir := newStore(t, testShape, WriteOptions{}, nil)
	w, err := begin(t.Context(), vfs.FS{Intercept: func(op vfs.Op, do func() error) error {
		if op.Kind == vfs.WriteBack {
			return syscall.EIO
		}
		return do()
	}}, dir, BeginOptions{}, nil)
	must(t, err)
	for id := int64(0); err == nil && id < 20; id++ {
		err = w.Put(makeDoc(testShape, id, 0, MaxTokens))
	}
	for _, err := range []error{err, w.Put(makeDoc(testShape, 99, 0, 1)), w.Commit(t.Context())} {
		wantError(t, err, syscall.EIO)
	}
	must(t, contents{}.in(t, dir))
	wantTidy(t, dir)
}

// TestKilledWriter runs itself as a child process, which kills itself at every few calls in turn.
func TestKilledWriter(t *testing.T) {
	t.Parallel()
	const variable = "GDSEMBED_TEST_KILL"
	if order := strings.SplitN(os.Getenv(variable), " ", 3); len(order) == 3 {
		which, _ := strconv.Atoi(order[0])
		left, _ := strconv.Atoi(order[1])
		must(t, changes()[which].apply(t, vfs.FS{Intercept: func(op vfs.Op, do func() error) error {
			if left--; left == 0 {
				return syscall.Kill(os.Getpid(), syscall.SIGKILL)
			}
			return skipSyncs(op, do)
		}}, order[2]))
		return
	}
	for which, c := range changes() {
		for n, killed := 1, true; killed; n += shortOr(5, 3) {
			dir := filepath.Join(t.TempDir(), "store")
			c.prepare(t, dir)
			child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestKilledWriter$")
			child.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0", fmt.Sprintf("%s=%d %d %s", variable, which, n, dir))
			output, err := child.CombinedOutput()
			if killed = err != nil; killed && err.Error() != "signal: killed" {
				t.Fatalf("%s, call %d: %v\n%s", c.name, n, err, output)
			}
			c.recoverFrom(t, dir)
			if left := list(t, filepath.Dir(dir)); len(left) != 1 {
				t.Fatalf("%s, call %d: left %v", c.name, n, left)
			}
		}
	}
}
