package component

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
	"github.com/gdsembed/gdsembed/internal/store/segment"
	"github.com/gdsembed/gdsembed/internal/store/stack"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

// All lists every component that this build knows, in the order in which they are written.
var All = []*Component{&recordFiles, &tableFiles, &nameFiles, &metadataFiles, &updateFiles, &centroidFiles, &sketchFiles, &residualFiles}

// Find returns the component with a name, or nil.
func Find(name string) *Component {
	if i := slices.IndexFunc(All, func(c *Component) bool { return c.Name == name }); i >= 0 {
		return All[i]
	}
	return nil
}

// ReadManifest reads a store's manifest. It returns ErrVersion if that names an unknown component.
func ReadManifest(folder *vfs.Folder) (manifest.Manifest, error) {
	m, err := manifest.Read(folder, manifest.Name)
	for _, f := range m.AllFiles() {
		if err == nil && Find(f.Component) == nil {
			err = fmt.Errorf("%w: %s has the component %.40q, which this build does not read; upgrade gdsembed",
				base.ErrVersion, folder.Path(manifest.Name), f.Component)
		}
	}
	return m, err
}

// Open opens the files that m lists. It shares what files it can with earlier, which may be nil.
func Open(folder *vfs.Folder, m manifest.Manifest, earlier *stack.Stack) (*stack.Stack, error) {
	return stack.Open(segment.Opener{Folder: folder, Advice: func(name string) string { return Find(name).Advice }}, m, earlier)
}

// FinishSegment has every component write its file, or merge if the job replaces segments. It returns
// the manifest's entry for the new segment, or no entry if nothing was written. It runs under vfs.Guard.
func FinishSegment(ctx context.Context, j *Job) ([]manifest.Segment, error) {
	if err := j.Builder.Seal(ctx); err != nil {
		return nil, err
	}
	for _, c := range All {
		write := c.Write
		if j.From < j.To && c.Merge != nil {
			write = c.Merge
		}
		if write == nil {
			continue
		}
		if err := write(ctx, j); err != nil {
			return nil, err
		}
	}
	return j.Builder.Result(), nil
}

// Copy copies a snapshot's files into dir, and returns the manifest that lists the copies.
func Copy(ctx context.Context, s *stack.Stack, dir *vfs.Dir, progress func(done, total int64)) (m manifest.Manifest, err error) {
	c := copier{source: s, dir: dir, meter: segment.Meter{Ctx: ctx, Report: progress, Total: s.DiskBytes()}}
	copyEach := func(files segment.Files) (list manifest.Files, err error) {
		list = make(manifest.Files, len(files))
		for i := 0; i < len(files) && err == nil; i++ {
			if own := Find(files[i].Component).Copy; own != nil {
				list[i], err = own(&c, files[i])
			} else {
				list[i], err = c.copyMapped(files[i])
			}
		}
		return list, err
	}
	m = s.Manifest
	m.Segments = slices.Clone(m.Segments)
	m.Files, err = copyEach(s.Files)
	for i := 0; i < len(m.Segments) && err == nil; i++ {
		m.Segments[i].Files, err = copyEach(s.Segments[i].Files)
	}
	return m, err
}

// Verify has each file of a snapshot checked by its component, and lists the damage.
func Verify(ctx context.Context, s *stack.Stack, progress func(done, total int64)) ([]Damage, error) {
	v := Verifier{Stack: s, meter: segment.Meter{Ctx: ctx, Report: progress}}
	for _, g := range s.Segments {
		v.meter.Total += g.DataBytes
	}
	err := s.View(ctx.Err)
	verifyEach := func(seg int, files segment.Files) {
		for i := 0; i < len(files) && err == nil; i++ {
			f := files[i]
			// The documents of a missing data file are still listed one by one.
			if err = f.CheckPresent(); err == nil || f.Component == manifest.DataComponent {
				err = Find(f.Component).Verify(&v, seg, f)
			}
			err = cmp.Or(v.Note(noRecord, err), ctx.Err())
		}
	}
	for i, g := range s.Segments {
		verifyEach(i, g.Files)
	}
	verifyEach(-1, s.Files)
	return v.found, err
}
