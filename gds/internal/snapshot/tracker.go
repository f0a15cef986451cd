package snapshot

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gdsembed/gdsembed/gds/internal/transport"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
	"golang.org/x/sync/semaphore"
)

// Tracker follows a store's commits. It is safe for concurrent use.
type Tracker struct {
	transport *transport.Transport
	log       *slog.Logger
	open      sync.WaitGroup // snapshots that are not closed yet
	closing   atomic.Int64   // snapshots that have lost their last user and are being closed

	manifest watch
	// prepare runs for each new snapshot, before any request can pin it.
	prepare func(old, next *Snapshot)

	refreshTurn *semaphore.Weighted // held for a whole refresh; taken before currentMu
	serials     uint64

	currentMu sync.Mutex // held only to take a reference to current, or to replace it
	current   *Snapshot
}

// Sample returns the store's largest data file, which says most about its disk, or nil.
func Sample(store *index.Store) (sample *os.File) {
	var largest int64
	for i, segment := range store.Segments() {
		if file := store.DataFile(i); file != nil && segment.Bytes > largest {
			sample, largest = file, segment.Bytes
		}
	}
	return sample
}

// NewTracker starts at the commit of a store in dir, as version 0. It takes the store over, even if it fails.
func NewTracker(dir string, store *index.Store, t *transport.Transport, log *slog.Logger, prepare func(old, next *Snapshot)) (*Tracker, error) {
	tracker := &Tracker{transport: t, log: log, prepare: prepare, refreshTurn: semaphore.NewWeighted(1)}
	tracker.manifest.path = filepath.Join(dir, manifest.Name)
	tracker.manifest.remember(new(sighting)) // a commit may have come since the store was opened
	first, err := tracker.newSnapshot(store, nil)
	if err != nil {
		return nil, err
	}
	tracker.current = first
	return tracker, nil
}

// Pin returns the current snapshot, which stays open until its Release.
func (t *Tracker) Pin() *Snapshot {
	t.currentMu.Lock()
	defer t.currentMu.Unlock()
	return t.current.Retain()
}

// Peek returns the current snapshot for its description alone. It works after Close too.
func (t *Tracker) Peek() *Snapshot {
	t.currentMu.Lock()
	defer t.currentMu.Unlock()
	return t.current
}

// CatchUp moves on to the store's latest commit, and costs one system call if there is no new commit. If
// the store has left its path, the tracker stays where it is, and CatchUp returns no error.
func (t *Tracker) CatchUp(ctx context.Context) error {
	if !t.manifest.changed() {
		return nil
	}
	if t.refreshTurn.Acquire(ctx, 1) != nil {
		return context.Cause(ctx)
	}
	defer t.refreshTurn.Release(1)
	if !t.manifest.changed() { // another call has done the work
		return nil
	}
	if err := t.refresh(); !leftItsPath(err) {
		return err
	}
	return nil
}

func leftItsPath(err error) bool {
	return errors.Is(err, base.ErrReplaced) || errors.Is(err, base.ErrNotStore)
}

// Refresh is CatchUp that also looks at every segment's files, and fails if the store has left its path.
func (t *Tracker) Refresh() error {
	_ = t.refreshTurn.Acquire(context.Background(), 1) // fails only by its context
	defer t.refreshTurn.Release(1)
	return t.refresh()
}

func (t *Tracker) refresh() error {
	// Looking first means that a commit which comes during the refresh is noticed by the next call.
	seen := t.manifest.look()
	err := t.advance()
	if err == nil || leftItsPath(err) && t.manifest.matches(seen) {
		t.manifest.remember(seen)
	} else {
		seen.close()
	}
	return err
}

func (t *Tracker) advance() error {
	old := t.Peek()
	store, err := old.Store.Latest()
	if err != nil {
		return err
	}
	// The files differ if they have been restored from a copy.
	if store.Info() == old.Info && store.SharesAllFiles(old.Store) {
		return store.Close()
	}
	next, err := t.newSnapshot(store, old)
	if err != nil {
		return err
	}
	t.prepare(old, next)
	t.currentMu.Lock()
	t.current = next
	t.currentMu.Unlock()
	old.Release()
	t.log.Debug("refreshed", "generation", next.Info.Generation, "documents", next.Info.Documents)
	return nil
}

// newSnapshot takes over store, and opens its data files. It shares the files that previous has open
// already. previous may be nil.
func (t *Tracker) newSnapshot(store *index.Store, previous *Snapshot) (*Snapshot, error) {
	s := &Snapshot{Store: store, Info: store.Info(), Codec: store.Codec(), tracker: t}
	var known []*File
	if previous != nil {
		s.Version, known = previous.Version+1, previous.Files
	}
	for i, segment := range store.Segments() {
		f, err := t.openFile(segment, store.DataFile(i), known)
		if err != nil {
			_ = s.close() // the first error is the one to report
			return nil, err
		}
		f.users.Add(1)
		s.Files = append(s.Files, f)
	}
	t.open.Add(1)
	return s.Retain(), nil
}

// openFile reopens the file that the store has open, and never a path, which may by now be another
// store's. A missing file fails only its own documents.
func (t *Tracker) openFile(segment index.Segment, original *os.File, known []*File) (f *File, err error) {
	if i := slices.IndexFunc(known, func(f *File) bool { return f.original == original }); i >= 0 && original != nil {
		return known[i], nil
	}
	t.serials++
	f = &File{Path: segment.Path, Serial: t.serials, original: original}
	if original != nil && segment.Bytes > 0 {
		f.File, err = t.transport.OpenFile(original)
	}
	return f, err
}

// Close waits, for up to patience, until every snapshot has been released and closed. No refresh may be running.
func (t *Tracker) Close(patience time.Duration) {
	t.manifest.remember(new(sighting))
	t.current.Release()
	closed := make(chan struct{})
	go func() {
		t.open.Wait()
		close(closed)
	}()
	select {
	case <-closed:
	case <-time.After(patience):
	}
}

// AwaitClosing returns once the snapshots that no request uses have closed, or ctx has ended. The files
// that only they kept have then left the disk.
func (t *Tracker) AwaitClosing(ctx context.Context) {
	for t.closing.Load() > 0 && ctx.Err() == nil {
		time.Sleep(time.Millisecond)
	}
}
