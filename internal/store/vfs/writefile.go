package vfs

import (
	"bufio"
	"io"
)

// WriteFile creates, fills and syncs a file.
func WriteFile(dir *Dir, name string, fill func(io.Writer) error) error {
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
