package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/cpus"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
	"github.com/gdsembed/gdsembed/server/internal/failure"
	"golang.org/x/sync/semaphore"
)

// Names have no capitals, since some file systems would give two collections one folder. They cannot
// start with a dot, as the folders of unfinished stores do.
var namePattern = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]{0,127}$`)

var errBadName = invalid.Errorf("a collection's name has 1 to 128 of the characters a-z 0-9 . _ - and starts with a letter or a digit")

func checkName(name string) error {
	if !namePattern.MatchString(name) {
		return errBadName
	}
	return nil
}

func noCollection(name string) error { return fmt.Errorf("%w: %s", failure.ErrNoCollection, name) }

// root is a folder whose stores are served as collections. The folder is the only record of which exist.
type root struct {
	server  *Server
	dir     string
	runtime *gds.Runtime
	fault   atomic.Pointer[error] // what the latest probe found

	centroidMemory float64             // the bytes that the centroids of open collections may take
	commitTurns    *semaphore.Weighted // bounds the descriptors that commits hold
	sketchThreads  *cpus.Background    // where writes and retraining find centroids
	closing        sync.WaitGroup

	mu                           sync.Mutex // guards the rest, and some fields of each collection
	known                        map[string]*collection
	descriptors, mostDescriptors int // of open collections
}

// OpenRoot serves each store in the folder dir as a collection. It makes the folder if there is none.
func OpenRoot(dir string, options Options) (*Server, error) {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return nil, err
	}
	return openRoot(dir, options, int(min(limit.Cur, mostDescriptors)))
}

func openRoot(dir string, options Options, descriptors int) (*Server, error) {
	s, err := newServer(options, true)
	if err != nil {
		return nil, err
	}
	// Open collections get half of the descriptors, commits a quarter, and connections the rest.
	r := &root{server: s, known: map[string]*collection{}, mostDescriptors: descriptors / 2}
	r.commitTurns = semaphore.NewWeighted(int64(max(descriptors/4/commitDescriptors, 1)))
	memory, _ := memlimit.ApplyFallback(memlimit.FromCgroup, memlimit.FromSystem)() // 0 if it is unknown
	r.centroidMemory = centroidShare * float64(cmp.Or(memory, math.MaxInt64))
	if r.dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	if err := r.prepareFolder(); err != nil {
		return nil, err
	}
	if r.runtime = options.Engine.Runtime; r.runtime == nil {
		if r.runtime, err = gds.NewRuntime(s.options.Engine); err != nil {
			return nil, err
		}
	}
	r.sketchThreads = cpus.NewBackground(cpus.Half())
	s.root = r
	r.probe(s.background.ctx)
	s.background.repeat(r.probe)
	s.background.repeat(func(context.Context) { r.closeIdle(idleAfter) })
	s.background.repeat(r.maintain)
	return s, nil
}

func (r *root) prepareFolder() error {
	options := r.server.options
	snapshots, err := filepath.Abs(options.SnapshotDir)
	if err != nil {
		return err
	}
	if inRoot, _ := filepath.Rel(r.dir, snapshots); options.SnapshotDir != "" && filepath.IsLocal(inRoot) {
		return invalid.Errorf("--snapshot-dir must lie outside --root, where a client could give a collection its name")
	}
	if options.Engine.Create {
		return invalid.Errorf("--create does not apply to --root, where clients create the collections")
	}
	if _, err := os.Lstat(filepath.Join(r.dir, manifest.Name)); err == nil {
		return invalid.Errorf("%s is a store; give --root the folder above it, or serve it without --root", r.dir)
	}
	if !options.ReadOnly {
		if err := os.MkdirAll(r.dir, 0o777); err != nil {
			return err
		}
	}
	entries, err := os.ReadDir(r.dir)
	for _, entry := range entries {
		_, noStore := os.Stat(filepath.Join(r.dir, entry.Name(), manifest.Name))
		if name := entry.Name(); noStore == nil && name[0] != '.' && (!entry.IsDir() || checkName(name) != nil) {
			r.server.log.Warn("a store is not served, because it is a symbolic link or its name is not allowed", "folder", name, "rule", errBadName)
		}
	}
	return err
}

// isFolder is false for a symbolic link, which could lead to another collection or out of the root.
func (r *root) isFolder(name string) bool {
	info, err := os.Lstat(filepath.Join(r.dir, name))
	return err == nil && info.IsDir()
}

// manifestOf describes the manifest of a collection, or fails if there is no such collection.
func (r *root) manifestOf(name string) (fs.FileInfo, error) {
	if r.isFolder(name) {
		if info, err := os.Stat(filepath.Join(r.dir, name, manifest.Name)); !errors.Is(err, fs.ErrNotExist) {
			return info, err
		}
	}
	return nil, noCollection(name)
}

// list returns the sorted names of the collections in a scope. It looks into no other collection's folder, and
// reads the root folder only if a name in the scope ends in *.
func (r *root) list(visible scope) ([]string, error) {
	names := slices.Clone(visible)
	if slices.ContainsFunc(visible, func(name string) bool { return strings.HasSuffix(name, "*") }) {
		entries, err := os.ReadDir(r.dir)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			names = append(names, entry.Name())
		}
	}
	names = slices.DeleteFunc(names, func(name string) bool {
		if !visible.has(name) || checkName(name) != nil {
			return true
		}
		_, err := r.manifestOf(name)
		return err != nil
	})
	slices.Sort(names)
	return slices.Compact(names), nil
}

// create makes an empty collection, unless it exists.
func (r *root) create(ctx context.Context, name string) (created bool, _ error) {
	c, leave, err := r.enter(ctx, name, shared)
	if err != nil {
		return false, err
	}
	defer leave()
	if err := c.opening.Acquire(ctx, 1); err != nil {
		return false, err
	}
	defer c.opening.Release(1)
	if _, err := r.manifestOf(name); !errors.Is(err, failure.ErrNoCollection) {
		return false, err
	}
	dir := filepath.Join(r.dir, name)
	if _, err := os.Lstat(dir); err == nil && !r.isFolder(name) {
		return false, fmt.Errorf("%w: a file or a symbolic link has the name %s", index.ErrExists, name)
	}
	err = r.inCommitTurn(ctx, func() error { return index.CreateEmpty(ctx, dir, r.server.options.Engine.Model) })
	if err == nil {
		r.server.log.Info("created", "collection", name)
	}
	return err == nil, err
}

// delete removes a collection. It interrupts the collection's long work, and lets its other requests finish.
// Requests that arrive meanwhile wait, and then find no collection.
func (r *root) delete(ctx context.Context, name string) error {
	c, leave, err := r.enter(ctx, name, alone)
	if err != nil {
		return err
	}
	defer leave()
	if !r.isFolder(name) {
		return noCollection(name)
	}
	r.closeStore(c)
	err = r.inCommitTurn(ctx, func() error { return index.Remove(ctx, filepath.Join(r.dir, name)) })
	if err == nil {
		c.made, c.upkeep = receipts{}, upkeep{}
		r.server.log.Info("deleted", "collection", name)
	}
	return r.explain(name, err)
}

// explain turns index.ErrNotStore into "no such collection" if the manifest is missing, and otherwise into damage.
func (r *root) explain(name string, err error) error {
	if !errors.Is(err, index.ErrNotStore) {
		return err
	}
	_, missing := r.manifestOf(name)
	return cmp.Or(missing, fmt.Errorf("%w: %w", index.ErrCorrupt, err))
}

func (r *root) inCommitTurn(ctx context.Context, commit func() error) error {
	if err := r.commitTurns.Acquire(ctx, 1); err != nil {
		return err
	}
	defer r.commitTurns.Release(1)
	return commit()
}

// probe checks what all collections need. A damaged collection leaves the server ready for the others.
func (r *root) probe(context.Context) {
	_, err := os.Stat(r.dir)
	err = errors.Join(r.runtime.Check(), err)
	r.fault.Store(&err)
}

// close is called once no request or background task is running.
func (r *root) close() error {
	r.closing.Wait()
	for _, c := range r.known {
		r.closeStore(c)
	}
	r.sketchThreads.Close()
	if r.server.options.Engine.Runtime != nil {
		return nil
	}
	return r.runtime.Close()
}
