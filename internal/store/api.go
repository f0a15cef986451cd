package store

import (
	"context"

	"github.com/gdsembed/gdsembed/internal/store/lock"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

// NoWait is the Wait of a writer that does not wait.
const NoWait = lock.NoWait

// Space describes a store's disk.
type Space = vfs.Space

// Create starts a new store in dir.
func Create(dir string, shape Shape, opts WriteOptions) (*Writer, error) {
	return create(vfs.FS{}, dir, shape, opts)
}

// BeginWith starts a transaction.
func BeginWith(ctx context.Context, dir string, opts BeginOptions) (*Writer, error) {
	return begin(ctx, vfs.FS{}, dir, opts, nil)
}

// Adopt makes a store of an ESPN data file.
func Adopt(ctx context.Context, dir string, opts AdoptOptions) error {
	return adopt(ctx, vfs.FS{}, dir, opts)
}

// Compact drops replaced and deleted records.
func Compact(ctx context.Context, dir string, opts CompactOptions) error {
	return compact(ctx, vfs.FS{}, dir, opts)
}

// Remove deletes a store.
func Remove(ctx context.Context, dir string) error { return remove(ctx, vfs.FS{}, dir) }

// DiskSpace measures the disk of the folder dir.
func DiskSpace(dir string) (Space, error) {
	folder, err := vfs.FS{}.OpenDir(dir)
	if err != nil {
		return Space{}, err
	}
	defer folder.Close()
	return folder.Space(), nil
}
