package store

import (
	"bufio"
	"io"

	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

// writeFile creates, fills and syncs a file.
func writeFile(dir *vfs.Dir, name string, fill func(io.Writer) error) error {
	file, err := dir.Create(name)
	if err != nil {
		return err
	}
	defer file.Close()
	w := bufio.NewWriterSize(file, 64<<10)
	if err := fill(w); err != nil {
		return err
	}
	if err := w.Flush(); err != nil {
		return err
	}
	return file.Sync()
}
