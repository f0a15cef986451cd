package store

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

// components lists every component that this build knows, in the order in which they are written.
var components = []*Component{&recordFiles, &tableFiles, &nameFiles, &centroidFiles, &sketchFiles}

// findComponent returns the component with a name, or nil.
func findComponent(name string) *Component {
	if i := slices.IndexFunc(components, func(c *Component) bool { return c.Name == name }); i >= 0 {
		return components[i]
	}
	return nil
}

// readManifest reads a store's manifest. It returns ErrVersion if that names an unknown component.
func readManifest(folder *vfs.Folder) (manifest, error) {
	m, err := readManifestAs(folder, manifestFile)
	for _, f := range m.allFiles() {
		if err == nil && findComponent(f.Component) == nil {
			err = fmt.Errorf("%w: %s has the component %.40q, which this build does not read; upgrade gdsembed",
				ErrVersion, folder.Path(manifestFile), f.Component)
		}
	}
	return m, err
}

// openSnapshot opens the files that m lists. It shares what files it can with earlier, which may be nil.
func openSnapshot(folder *vfs.Folder, m manifest, earlier *Stack) (*Stack, error) {
	return openStack(opener{folder: folder, advice: func(name string) string { return findComponent(name).Advice }}, m, earlier)
}

// finishSegment has every component write its file, or merge if the job replaces segments. It returns
// the manifest's entry for the new segment, or no entry if nothing was written. It runs under vfs.Guard.
func finishSegment(ctx context.Context, j *job) ([]segmentMeta, error) {
	if err := j.builder.seal(ctx); err != nil {
		return nil, err
	}
	for _, c := range components {
		write := c.Write
		if j.from < j.to && c.Merge != nil {
			write = c.Merge
		}
		if write == nil {
			continue
		}
		if err := write(ctx, j); err != nil {
			return nil, err
		}
	}
	return j.builder.result(), nil
}

// copyAll copies a snapshot's files into dir, and returns the manifest that lists the copies.
func copyAll(ctx context.Context, s *Stack, dir *vfs.Dir, progress func(done, total int64)) (m manifest, err error) {
	c := copier{source: s, dir: dir, meter: meter{ctx: ctx, report: progress, total: s.diskBytes()}}
	copyEach := func(files openFiles) (list fileList, err error) {
		list = make(fileList, len(files))
		for i := 0; i < len(files) && err == nil; i++ {
			if own := findComponent(files[i].Component).Copy; own != nil {
				list[i], err = own(&c, files[i])
			} else {
				list[i], err = c.copyMapped(files[i])
			}
		}
		return list, err
	}
	m = s.manifest
	m.Segments = slices.Clone(m.Segments)
	m.Files, err = copyEach(s.files)
	for i := 0; i < len(m.Segments) && err == nil; i++ {
		m.Segments[i].Files, err = copyEach(s.segments[i].files)
	}
	return m, err
}

// verifyAll has each file of a snapshot checked by its component, and lists the damage.
func verifyAll(ctx context.Context, s *Stack, progress func(done, total int64)) ([]Damage, error) {
	v := verifier{Stack: s, meter: meter{ctx: ctx, report: progress}}
	for _, g := range s.segments {
		v.meter.total += g.DataBytes
	}
	err := s.View(ctx.Err)
	verifyEach := func(segment int, files openFiles) {
		for i := 0; i < len(files) && err == nil; i++ {
			f := files[i]
			// The documents of a missing data file are still listed one by one.
			if err = f.checkPresent(); err == nil || f.Component == dataComponent {
				err = findComponent(f.Component).Verify(&v, segment, f)
			}
			err = cmp.Or(v.Note(noRecord, err), ctx.Err())
		}
	}
	for i, g := range s.segments {
		verifyEach(i, g.files)
	}
	verifyEach(-1, s.files)
	return v.found, err
}
