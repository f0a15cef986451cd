// Package snapshot keeps the commits of a store that requests are using open.
package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"

	"github.com/gdsembed/gdsembed/gds/internal/transport"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/codec"
)

// Snapshot is one commit of the store, with its data files open for the transport.
type Snapshot struct {
	Store *index.Store
	Info  index.Info
	Codec *codec.Codec
	Files []*File // by segment
	// Version counts the snapshots of one engine. Unlike a generation, it is never used twice.
	Version uint64

	tracker *Tracker
	users   atomic.Int64
}

// File is a segment's data file. The snapshots that have the segment share it.
type File struct {
	*transport.File // nil if the file is empty or missing
	Path            string
	// Serial tells it from every other file that the engine has opened. A record at the same offset
	// of the same file is the same record.
	Serial uint64

	original *os.File
	users    atomic.Int64
}

// Retain adds a user to a snapshot that is in use already, and returns the snapshot.
func (s *Snapshot) Retain() *Snapshot {
	s.users.Add(1)
	return s
}

// Release drops a user. After the last user, the snapshot is closed in the background.
func (s *Snapshot) Release() {
	if s.users.Add(-1) > 0 {
		return
	}
	// Closing the last descriptor of a compacted file deletes it, which no request should wait for.
	s.tracker.closing.Add(1)
	go func() {
		defer s.tracker.open.Done()
		defer s.tracker.closing.Add(-1)
		if err := s.close(); err != nil {
			s.tracker.log.Warn("closing a snapshot", "generation", s.Info.Generation, "cause", err)
		}
	}()
}

func (s *Snapshot) close() error {
	err := s.Store.Close()
	for _, f := range s.Files {
		if f.users.Add(-1) == 0 && f.File != nil {
			err = errors.Join(err, f.Close())
		}
	}
	return err
}

// ChangedSince passes every document that may differ from an earlier snapshot's to visit, until
// that returns false.
func (s *Snapshot) ChangedSince(earlier *Snapshot, visit func(ids []int64) bool) error {
	return s.Store.ChangedSince(earlier.Store, visit)
}

// Resolve returns the ids of documents with these names, and -1 for each that the store lacks.
func (s *Snapshot) Resolve(ctx context.Context, names []string) ([]int64, error) {
	if err := base.CheckCount(len(names)); err != nil {
		return nil, err
	}
	ids := make([]int64, len(names))
	var at [1]index.Location
	for i, name := range names {
		id, err := s.Store.Resolve(name)
		if err == nil && !s.Info.Named { // a number resolves whether or not it is there
			err = s.Store.Locate([]int64{id}, at[:])
		}
		if errors.Is(err, index.ErrNotFound) || at[0].Segment < 0 && err == nil {
			id, err = -1, nil
		}
		if err = cmp.Or(err, context.Cause(ctx)); err != nil {
			return nil, err
		}
		ids[i] = id
	}
	return ids, nil
}

// KnownNumbers returns the store's numbers for keys, and fails for a name that the store lacks. Keys that
// are numbers already are returned as they are, unchecked.
func (s *Snapshot) KnownNumbers(ctx context.Context, keys base.Keys) ([]int64, error) {
	if keys.Names == nil {
		return keys.Numbers, nil
	}
	ids, err := s.Resolve(ctx, keys.Names)
	if i := slices.Index(ids, -1); i >= 0 {
		return nil, base.NotFound(keys.At(i))
	}
	return ids, err
}

// CheckSizes fails if a data file is missing, or shorter than it was committed.
func (s *Snapshot) CheckSizes() error {
	for i, segment := range s.Store.Segments() {
		var size int64
		if file := s.Files[i].original; file != nil {
			info, err := file.Stat()
			if err != nil {
				return err
			}
			size = info.Size()
		}
		if size < segment.Bytes {
			return fmt.Errorf("%w: %s has %d of its %d bytes", index.ErrCorrupt, segment.Path, size, segment.Bytes)
		}
	}
	return nil
}

// Names is the inverse of Resolve.
func (s *Snapshot) Names(ctx context.Context, ids []int64) (_ []string, err error) {
	names := make([]string, len(ids))
	for i, id := range ids {
		names[i], err = s.Store.Name(id)
		if err = cmp.Or(err, context.Cause(ctx)); err != nil {
			return nil, err
		}
	}
	return names, nil
}
