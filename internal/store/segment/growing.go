package segment

import (
	"github.com/gdsembed/gdsembed/internal/store/manifest"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

// GrowingFile is a component's file that is written while the segment's documents still arrive. Each chunk
// goes to the disk at once, so the commit has little left to wait for. The first chunk creates the file.
type GrowingFile struct {
	builder *Builder
	meta    manifest.File
	file    *vfs.File
	written int64
	pending []byte
}

// GrowingFile returns the segment's file of a component. The caller must close it.
func (b *Builder) GrowingFile(component string) *GrowingFile {
	return &GrowingFile{builder: b, meta: manifest.File{Component: component, Name: manifest.FileName(component, b.Meta.Number)}}
}

func (g *GrowingFile) Write(data []byte) (int, error) {
	if g.pending = append(g.pending, data...); len(g.pending) < gentleChunkBytes {
		return len(data), nil
	}
	start := g.written
	if err := g.flush(); err != nil {
		return 0, err
	}
	return len(data), g.file.WriteBack(start, g.written-start, false)
}

func (g *GrowingFile) flush() (err error) {
	if b := g.builder; g.file == nil {
		b.created = append(b.created, g.meta.Name+b.Suffix)
		if g.file, err = b.Dir.Create(g.meta.Name + b.Suffix); err != nil {
			return err
		}
	}
	_, err = g.file.Write(g.pending)
	g.written, g.pending = g.written+int64(len(g.pending)), g.pending[:0]
	return err
}

// Finish syncs the file, and lists it for the manifest with its Check.
func (g *GrowingFile) Finish(check uint32) error {
	if err := g.flush(); err != nil {
		return err
	}
	if err := g.file.Sync(); err != nil {
		return err
	}
	g.meta.Check = check
	g.builder.Files = append(g.builder.Files, g.meta)
	return nil
}

// Close frees the file's descriptor. The file stays.
func (g *GrowingFile) Close() {
	if g.file != nil {
		g.file.Close() // Finish has synced whatever matters
	}
}
