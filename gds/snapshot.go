package gds

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync/atomic"

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/transport"
)

// snapshot is one commit of the store, with its data files open.
type snapshot struct {
	e        *Engine
	store    *index.Store
	info     index.Info
	segments []index.Segment
	files    []*dataFile // by segment
	users    atomic.Int64
}

// dataFile is shared by the snapshots that have its segment.
type dataFile struct {
	*transport.File // nil if the file is empty or missing
	users           atomic.Int64
}

func sampleFile(store *index.Store) string {
	for _, segment := range store.Segments() {
		if segment.Bytes > 0 {
			return segment.Path
		}
	}
	return ""
}

// newSnapshot takes over store and opens its data files. If a compaction has just removed one, it
// moves on to the latest commit. A file that is really lost fails only its own documents.
func (e *Engine) newSnapshot(store *index.Store) (*snapshot, error) {
	for {
		s := &snapshot{e: e, store: store, info: store.Info(), segments: store.Segments()}
		s.users.Store(1)
		e.snapshots.Add(1)
		complete, err := s.openFiles(e.current)
		if err == nil && !complete {
			store, err = index.Open(e.dir)
		}
		if err == nil && (complete || store.Info().Generation == s.info.Generation) {
			if !complete {
				_ = store.Close() // only read
			}
			return s, nil
		}
		if s.release(); err != nil {
			return nil, err
		}
	}
}

func (s *snapshot) openFiles(previous *snapshot) (complete bool, err error) {
	complete = true
	for _, segment := range s.segments {
		f := previous.fileOf(segment.Number)
		if f == nil {
			f = &dataFile{}
		}
		if f.File == nil && segment.Bytes > 0 {
			if f.File, err = s.e.transport.OpenFile(segment.Path); errors.Is(err, fs.ErrNotExist) {
				complete = false
			} else if err != nil {
				return false, err
			}
		}
		f.users.Add(1)
		s.files = append(s.files, f)
	}
	return complete, nil
}

// fileOf returns a segment's file if this snapshot, which may be nil, has it open.
func (s *snapshot) fileOf(number uint64) *dataFile {
	if s == nil {
		return nil
	}
	if i := slices.IndexFunc(s.segments, func(segment index.Segment) bool { return segment.Number == number }); i >= 0 && s.files[i].File != nil {
		return s.files[i]
	}
	return nil
}

func (s *snapshot) retain() *snapshot {
	s.users.Add(1)
	return s
}

func (s *snapshot) release() {
	if s == nil || s.users.Add(-1) > 0 {
		return
	}
	// Closing the last descriptor of a compacted file deletes it, which no request should wait for.
	go func() {
		defer s.e.snapshots.Done()
		err := s.store.Close()
		for _, f := range s.files {
			if f.users.Add(-1) == 0 && f.File != nil {
				err = errors.Join(err, f.Close())
			}
		}
		if err != nil {
			s.e.options.Logger.Warn("closing a snapshot", "generation", s.info.Generation, "cause", err)
		}
	}()
}

// unchangedSince reports whether the document at a location is as it was in an earlier generation.
func (s *snapshot) unchangedSince(generation uint64, at index.Location) bool {
	return at.Segment >= 0 && s.segments[at.Segment].Newest <= generation
}

func (s *snapshot) documentError(id int64, err error) *DocumentError {
	failure := &DocumentError{ID: id, Err: err}
	if s.info.Named {
		failure.Name, _ = s.store.Name(id) // without one, the id has to do
	}
	return failure
}

// withSnapshot runs f on the current snapshot.
func (e *Engine) withSnapshot(f func(*snapshot) error) error {
	if err := e.enter(); err != nil {
		return err
	}
	defer e.calls.Done()
	e.view.RLock()
	s := e.current.retain()
	e.view.RUnlock()
	defer s.release()
	return f(s)
}

// Resolve returns the ids of documents with these string ids, and -1, which Rerank skips, for each
// that the store lacks. In a store of numeric ids, a name is the id in decimal.
func (e *Engine) Resolve(names []string) (ids []int64, err error) {
	err = e.withSnapshot(func(s *snapshot) (err error) {
		ids, err = s.resolve(names)
		return err
	})
	return ids, err
}

func (s *snapshot) resolve(names []string) ([]int64, error) {
	ids, locations := make([]int64, len(names)), make([]index.Location, len(names))
	for i, name := range names {
		var err error
		if ids[i], err = s.store.Resolve(name); errors.Is(err, ErrNotFound) {
			ids[i] = -1
		} else if err != nil {
			return nil, err
		}
	}
	if err := s.store.Locate(ids, locations); err != nil {
		return nil, err
	}
	for i, at := range locations {
		if at.Segment < 0 {
			ids[i] = -1
		}
	}
	return ids, nil
}

// Names is the inverse of Resolve. An id that a store of string ids lacks is an error.
func (e *Engine) Names(ids []int64) ([]string, error) {
	names := make([]string, len(ids))
	err := e.withSnapshot(func(s *snapshot) (err error) {
		for i, id := range ids {
			if names[i], err = s.store.Name(id); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("names: %w", err)
	}
	return names, nil
}
