package store

import (
	"cmp"
	"context"

	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

// copyStore writes a snapshot as a new store in dir.
func copyStore(ctx context.Context, fs vfs.FS, s *Stack, dir string, progress func(done, total int64)) error {
	if err := s.View(ctx.Err); err != nil {
		return err
	}
	tx, err := createTransaction(fs, dir, s.manifest.Shape, newStoreOptions{})
	if err != nil {
		return err
	}
	defer func() { _ = tx.end() }() // a file that cannot be removed does not undo a commit
	if err := cmp.Or(tx.dir.StartGrowing(), tx.dir.CheckRoom(s.diskBytes())); err != nil {
		return err
	}
	if tx.manifest, err = copyAll(ctx, s, tx.dir, progress); err != nil {
		return err
	}
	return tx.publish(ctx)
}
