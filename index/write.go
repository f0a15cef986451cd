package index

import (
	"context"

	"github.com/gdsembed/gdsembed/internal/store"
	"github.com/gdsembed/gdsembed/internal/store/commit"
	"github.com/gdsembed/gdsembed/internal/store/lock"
	"github.com/gdsembed/gdsembed/internal/store/rewrite"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

// Writer is one transaction. It holds the store's lock until Commit or Abort, and is for one
// goroutine at a time. Its methods are:
//
//	Put, PutInCluster      insert or replace a document
//	Delete, DeleteName     remove one
//	DeleteWhere            remove those whose metadata matches a filter
//	UpdateMetadata         change a document's metadata, and not its vectors; or UpdateMetadataByName
//	SetModel, SetPosition  label the store
//	Commit, Abort          end the transaction; Abort can be deferred
//	Warnings               list the faults that did not stop the commit
//	Shape, Named, Position describe the store
type Writer = store.Writer

type (
	// WriteOptions configures a new store: whether it is Named, its Order, Encoding and Model.
	WriteOptions = store.WriteOptions
	// BeginOptions limits a transaction's Wait for other writers, and states its Model.
	BeginOptions = store.BeginOptions
	// AdoptOptions names the Data and Offsets files of an ESPN index, and gives its Shape.
	AdoptOptions = store.AdoptOptions
	// CompactOptions can give a compaction a new Order or Encoding, and limit its rate and its Wait.
	CompactOptions = rewrite.CompactOptions
	// Order says how records are arranged in a data file. It affects speed and never results.
	Order = rewrite.Order
	// Space describes a store's disk: its Free bytes, the Reserve that is kept for deletes and
	// compactions, and whether it is so Full that puts are refused.
	Space = vfs.Space
)

const (
	// OrderGiven keeps records in about the order in which they were put or are stored.
	OrderGiven = rewrite.OrderGiven
	// OrderCluster places similar documents side by side, so that one read fetches several of them.
	OrderCluster = rewrite.OrderCluster
	// NoWait is a Wait option that gives ErrLocked at once if another writer holds the store. With a
	// Wait of 0, only the context ends the wait.
	NoWait = lock.NoWait
)

// Create starts a new store in dir, which must be absent or an empty folder. The store appears
// whole on Commit, or not at all.
func Create(dir string, shape Shape, opts WriteOptions) (*Writer, error) {
	return store.Create(vfs.FS{}, dir, shape, opts)
}

// CreateEmpty makes sure that dir holds a store, and leaves an existing store as it is. A new store has
// no widths and no kind of id: its first put fixes them. Any number of callers may race to create it.
// The model may be empty. It is recorded in a new store, and checked in an existing one.
func CreateEmpty(ctx context.Context, dir, model string) error {
	return store.CreateEmpty(ctx, vfs.FS{}, dir, BeginOptions{Model: model})
}

// Begin starts a transaction on the store in dir. Writers take turns in the order of their arrival,
// across processes too. A goroutine that waits for a transaction which it began itself gets
// ErrLocked after five seconds.
func Begin(dir string) (*Writer, error) { return BeginWith(context.Background(), dir, BeginOptions{}) }

// BeginWith is Begin with options. Ending ctx ends the wait for other writers.
func BeginWith(ctx context.Context, dir string, opts BeginOptions) (*Writer, error) {
	return store.Begin(ctx, vfs.FS{}, dir, opts, nil)
}

// Adopt creates a store in dir that reads an ESPN data file where it lies. It reads the file once,
// to compute checksums and to count tokens by dropping trailing rows of zeros. The store refers to
// the file by its absolute path, and never changes or removes it.
func Adopt(ctx context.Context, dir string, opts AdoptOptions) error {
	return store.Adopt(ctx, vfs.FS{}, dir, opts)
}

// Compact rewrites the store as one segment without replaced and deleted records. If the disk has no
// room for a copy of the live documents, it rewrites one segment at a time. Readers and writers carry
// on. The old files' space is freed when the last snapshot that uses them closes.
//
// An adopted file is never changed or removed. It stays in use as a segment of its own, unless the
// options ask for a new order or encoding: then its documents are copied into the store.
func Compact(ctx context.Context, dir string, opts CompactOptions) error {
	return rewrite.Compact(ctx, vfs.FS{}, dir, opts)
}

// Remove deletes the store in dir, after waiting for its writers and compactions. It removes only the
// store's own files, and then the folder if that is empty. Readers that have the store open keep
// their snapshot. A path that holds no store gives ErrNotStore, and is left as it is.
func Remove(ctx context.Context, dir string) error { return commit.Remove(ctx, vfs.FS{}, dir) }

// DiskSpace measures the disk of the folder dir.
func DiskSpace(dir string) (Space, error) {
	folder, err := vfs.FS{}.OpenDir(dir)
	if err != nil {
		return Space{}, err
	}
	defer folder.Close()
	return folder.Space(), nil
}
