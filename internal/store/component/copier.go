package component

import (
	"github.com/gdsembed/gdsembed/internal/store/manifest"
	"github.com/gdsembed/gdsembed/internal/store/segment"
	"github.com/gdsembed/gdsembed/internal/store/stack"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

// copier copies the files of a snapshot into another folder.
type copier struct {
	source *stack.Stack
	dir    *vfs.Dir
	meter  segment.Meter
}

// copyMapped copies a mapped file. It reads memory, since a compaction may have removed the file's name.
func (c *copier) copyMapped(f *segment.File) (manifest.File, error) {
	if err := f.CheckPresent(); err != nil {
		return f.File, err
	}
	return f.File, c.copyFile(f.Name, int64(len(f.Mapped)), func(into []byte, offset int64) error {
		return c.source.View(func() error {
			copy(into, f.Mapped[offset:])
			return nil
		})
	})
}

// copyFile waits for each chunk to reach the disk, so that readers never queue behind a burst.
func (c *copier) copyFile(name string, size int64, read func(into []byte, offset int64) error) error {
	const chunkBytes = 2 << 20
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
		if err := c.meter.Add(int64(len(chunk))); err != nil {
			return err
		}
	}
	return file.Sync()
}
