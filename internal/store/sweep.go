package store

import (
	"slices"
	"strings"

	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

// numbersAhead is more numbers than one transaction uses. A file whose number lies farther past the
// manifest's next one, such as 20240131.data, is not the store's.
const numbersAhead = 100

// compactingSuffix ends the names of a compaction's files until it commits.
const compactingSuffix = ".compacting"

// isWorkFile reports whether a writer that has used only numbers below limit can have made a file.
// No other file is ever removed, apart from the manifest and the locks.
func isWorkFile(name string, limit uint64) bool {
	ending, numbers := parseFileName(strings.TrimSuffix(name, compactingSuffix))
	if findComponent(ending) != nil || ending == adoptedEnding {
		return slices.Max(numbers) < limit
	}
	return name == nextManifestFile || name == partialFile || strings.HasPrefix(name, vfs.ScratchPrefix)
}

// inProgress reports whether a file belongs to the running compaction, which may be building a sketch.
func (t *transaction) inProgress(name string) bool {
	_, numbers := parseFileName(name)
	return t.compacting != 0 && (strings.HasSuffix(name, compactingSuffix) || slices.Contains(numbers, t.compacting))
}

// sweep removes the work files that neither the manifest on disk lists nor a compaction is writing.
func (t *transaction) sweep() error {
	m, err := readManifest(&t.dir.Folder)
	if err != nil {
		return err
	}
	listed := make(map[string]bool)
	for _, f := range m.allFiles() {
		listed[t.dir.Path(f.Name)] = true
	}
	return t.removeWorkFiles(m.NextSegment+numbersAhead, func(name string) bool { return listed[t.dir.Path(name)] || t.inProgress(name) })
}

func (t *transaction) removeWorkFiles(limit uint64, keep func(name string) bool) error {
	names, err := t.dir.List()
	if err != nil {
		return err
	}
	names = slices.DeleteFunc(names, func(name string) bool { return !isWorkFile(name, limit) || keep(name) })
	if len(names) == 0 {
		return nil
	}
	// A power loss must not bring back an older manifest that lists these files.
	if err := t.dir.Sync(); err != nil && !t.creating {
		return err
	}
	for _, name := range names {
		if err := t.dir.Remove(name); err != nil {
			return err
		}
	}
	return nil
}
