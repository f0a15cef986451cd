package rewrite

import (
	"cmp"
	"context"

	"github.com/gdsembed/gdsembed/internal/store/commit"
	"github.com/gdsembed/gdsembed/internal/store/component"
	"github.com/gdsembed/gdsembed/internal/store/stack"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

// Copy writes a snapshot as a new store in dir.
func Copy(ctx context.Context, fs vfs.FS, s *stack.Stack, dir string, progress func(done, total int64)) error {
	if err := s.View(ctx.Err); err != nil {
		return err
	}
	tx, err := commit.Create(fs, dir, s.Manifest.Shape, commit.CreateOptions{})
	if err != nil {
		return err
	}
	defer func() { _ = tx.End() }() // a file that cannot be removed does not undo a commit
	if err := cmp.Or(tx.Dir.StartGrowing(), tx.Dir.CheckRoom(s.DiskBytes())); err != nil {
		return err
	}
	if tx.Manifest, err = component.Copy(ctx, s, tx.Dir, progress); err != nil {
		return err
	}
	return tx.Publish(ctx)
}
