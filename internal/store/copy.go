package store

import (
	"cmp"
	"context"
	"os"
	"slices"

	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

// CopyTo writes the snapshot as a new store in dir, which must be absent or an empty folder. It
// needs no lock, and commits and compactions meanwhile do not affect it. The copy appears whole or
// not at all, shares no file with the store, and has the store's UUID and history.
//
// The files are copied as they are, checksums and any damage included. progress, if not nil, is
// called with the bytes copied so far and in all.
func (s *Store) CopyTo(ctx context.Context, dir string, progress func(done, total int64)) error {
	return s.copyTo(ctx, vfs.FS{}, dir, progress)
}

func (s *Store) copyTo(ctx context.Context, fs vfs.FS, dir string, progress func(done, total int64)) error {
	if err := s.View(ctx.Err); err != nil {
		return err
	}
	tx, err := createTransaction(fs, dir, s.manifest.Shape, WriteOptions{})
	if err != nil {
		return err
	}
	defer func() { _ = tx.end() }() // a file that cannot be removed does not undo a commit
	if err := cmp.Or(tx.dir.StartGrowing(), tx.dir.CheckRoom(s.Info().DiskBytes)); err != nil {
		return err
	}
	tx.manifest = s.manifest
	tx.manifest.Segments = slices.Clone(s.manifest.Segments)
	c := copier{store: s, dir: tx.dir, meter: meter{ctx: ctx, report: progress, total: s.Info().DiskBytes}}
	for i, g := range s.segments {
		meta := &tx.manifest.Segments[i]
		if meta.Adopted != "" {
			meta.Adopted = meta.file(adoptedSuffix)
		}
		if err := c.copySegment(g, *meta); err != nil {
			return err
		}
	}
	for _, f := range s.sketchFiles() {
		if f.opened == nil {
			continue // the records are whole without it, and worth a copy
		}
		if err := c.copyMapping(f.name, f.mapped); err != nil {
			return err
		}
	}
	return tx.publish(ctx)
}

type copier struct {
	store *Store
	dir   *vfs.Dir
	meter meter
}

func (c *copier) copySegment(g *segment, meta segmentMeta) error {
	if g.data.file == nil {
		return missing(g.data.path, os.ErrNotExist)
	}
	if err := c.copyFile(meta.dataFile(), g.DataBytes, g.data.read); err != nil {
		return err
	}
	if err := c.copyMapping(meta.file(tableSuffix), g.table.file); err != nil || g.names.file == nil {
		return err
	}
	return c.copyMapping(meta.file(namesSuffix), g.names.file)
}

// copyMapping reads memory, since a compaction may have removed the file's name.
func (c *copier) copyMapping(name string, file mapping) error {
	return c.copyFile(name, int64(len(file)), func(into []byte, offset int64) error {
		return c.store.View(func() error {
			copy(into, file[offset:])
			return nil
		})
	})
}

// copyFile waits for each chunk to reach the disk, so that readers never queue behind a burst.
func (c *copier) copyFile(name string, size int64, read func(into []byte, offset int64) error) error {
	file, err := c.dir.Create(name)
	if err != nil {
		return err
	}
	defer file.Close()
	buffer := make([]byte, min(size, chunkBytes))
	for offset := int64(0); offset < size; offset += chunkBytes {
		chunk := buffer[:min(size-offset, chunkBytes)]
		if err := read(chunk, offset); err != nil {
			return err
		}
		if _, err := file.Write(chunk); err != nil {
			return err
		}
		if err := file.WriteBack(offset, int64(len(chunk)), true); err != nil {
			return err
		}
		if err := c.meter.add(int64(len(chunk))); err != nil {
			return err
		}
	}
	return file.Sync()
}
