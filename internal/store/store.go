// Package store is what the engine and package index call: a snapshot to read, a writer, adoption and the
// building of a sketch. The packages under it each import only the packages before them in this list:
//
//	vfs, lock, spill, damage  the folder, turns to write, large lists, and errors about damage
//	manifest                  what a commit consists of
//	segment                   reading and writing one segment's files
//	stack                     one commit's open segments, and lookups through them
//	metafile, catalog         one file of metadata, and the metadata of a whole commit
//	component                 the kinds of file, and the loops over them
//	commit                    transactions: locking, publishing and sweeping
//	rewrite                   merges, compactions, conversions and copies
package store

import (
	"context"
	"os"
	"path/filepath"
	"slices"

	"github.com/gdsembed/gdsembed/internal/store/component"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
	"github.com/gdsembed/gdsembed/internal/store/rewrite"
	"github.com/gdsembed/gdsembed/internal/store/segment"
	"github.com/gdsembed/gdsembed/internal/store/stack"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

// Store is a snapshot of a store: later commits and compactions do not change what it returns.
// It is safe for concurrent use.
type Store struct{ *stack.Stack }

// Open opens the latest commit of the store in dir. It takes no lock and writes nothing.
func Open(dir string) (*Store, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	return openLatest(dir, nil)
}

// openLatest opens the latest commit at path. It shares what files it can with earlier, which may be nil.
func openLatest(path string, earlier *stack.Stack) (*Store, error) {
	lost := func(f *segment.File) bool { return f.CheckPresent() != nil }
	for {
		folder, err := vfs.OpenFolder(path)
		if err != nil {
			return nil, manifest.NotAStore(path, err)
		}
		var s *stack.Stack
		m, err := component.ReadManifest(folder)
		if err == nil {
			s, err = component.Open(folder, m, earlier)
		}
		// Files may be missing because a writer has just replaced the manifest that lists them, or
		// because the whole folder has been replaced and is being removed.
		overtaken := (err != nil || slices.ContainsFunc(s.AllFiles, lost)) && (folder.Moved() || m.Outdated(folder))
		folder.Close()
		switch {
		case !overtaken && err != nil:
			return nil, err
		case !overtaken:
			return &Store{s}, nil
		case err == nil:
			s.Close()
		}
	}
}

// Latest opens the store's latest commit, and leaves s as it is. The two share the files that
// they have in common, so it costs little, and lookups stay warm. Close both.
//
// If the path now holds another store, or a copy that does not continue this snapshot's history,
// the error is ErrReplaced. Where the lineage cannot tell, as after more than 255 commits, Latest
// returns what is there.
func (s *Store) Latest() (*Store, error) {
	latest, err := openLatest(s.Path, s.Stack)
	if err != nil {
		return nil, err
	}
	if err := latest.Manifest.CheckFollows(s.Manifest, s.Path); err != nil {
		latest.Close()
		return nil, err
	}
	return latest, nil
}

// CheckModel returns ErrWrongModel unless the store records that this model made its vectors. The
// empty name matches any store.
func (s *Store) CheckModel(name string) error { return s.Manifest.CheckModel(s.Path, name) }

// Verify reads every file of the snapshot from start to end and lists what is wrong. Damage is not
// an error: the error says that the check could not finish. progress, if not nil, is called with
// the bytes of records read so far and in all. For a large store it needs 40 bytes a document in
// the temporary folder.
func (s *Store) Verify(ctx context.Context, progress func(done, total int64)) ([]component.Damage, error) {
	return component.Verify(ctx, s.Stack, progress)
}

// CopyTo writes the snapshot as a new store in dir, which must be absent or an empty folder. It
// needs no lock, and commits and compactions meanwhile do not affect it. The copy appears whole or
// not at all, shares no file with the store, and has the store's UUID and history.
//
// The files are copied as they are, checksums and any damage included. progress, if not nil, is
// called with the bytes copied so far and in all.
func (s *Store) CopyTo(ctx context.Context, dir string, progress func(done, total int64)) error {
	return rewrite.Copy(ctx, vfs.FS{}, s.Stack, dir, progress)
}

// ChangedSince calls visit with batches of ids, among which is every document that has been added,
// replaced or deleted since an earlier snapshot. It stops when visit returns false.
func (s *Store) ChangedSince(earlier *Store, visit func(ids []int64) bool) error {
	return s.Stack.ChangedSince(earlier.Stack, visit)
}

// SharesAllFiles reports whether another snapshot has the very same open files.
func (s *Store) SharesAllFiles(other *Store) bool { return slices.Equal(s.AllFiles, other.AllFiles) }

// DataFile returns a segment's open data file, or nil if it has none. Snapshots that share the
// segment return the same pointer. It stays open until the last of them closes.
func (s *Store) DataFile(segment int) *os.File {
	if data := s.Stack.Segments[segment].Data; data != nil {
		return data.Handle
	}
	return nil
}
