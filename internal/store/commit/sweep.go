package commit

import (
	"math"
	"slices"
	"strings"

	"github.com/gdsembed/gdsembed/internal/store/component"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

const (
	// NextManifestFile is the name of a commit's manifest until it replaces the store's.
	NextManifestFile = manifest.Name + ".new"
	// partialFile marks a folder whose store is not whole yet. See staging.go.
	partialFile = "PARTIAL"
)

// numbersAhead exceeds the count of file numbers that one transaction uses. A file whose number lies
// farther past the manifest's next number, such as 20240131.data, is not the store's.
const numbersAhead = 100

// CompactingSuffix ends the names of a compaction's files until it commits.
const CompactingSuffix = ".compacting"

// isWorkFile reports whether a writer that has used only numbers below limit can have made a file.
// No other file is ever removed, apart from the manifest and the locks.
func isWorkFile(name string, limit uint64) bool {
	ending, numbers := manifest.ParseFileName(strings.TrimSuffix(name, CompactingSuffix))
	if component.Find(ending) != nil || ending == component.AdoptedEnding {
		return slices.Max(numbers) < limit
	}
	return name == NextManifestFile || name == partialFile || strings.HasPrefix(name, vfs.ScratchPrefix)
}

// inProgress reports whether a file belongs to the running compaction, which may be building a sketch.
func inProgress(name string, compacting uint64) bool {
	_, numbers := manifest.ParseFileName(name)
	return compacting != 0 && (strings.HasSuffix(name, CompactingSuffix) || slices.Contains(numbers, compacting))
}

// sweep removes the work files that neither the manifest on disk lists nor a compaction is writing.
// compacting is the running compaction's number, or 0.
func sweep(dir *vfs.Dir, compacting uint64) error {
	m, err := component.ReadManifest(&dir.Folder)
	if err != nil {
		return err
	}
	listed := make(map[string]bool)
	for _, f := range m.AllFiles() {
		listed[dir.Path(f.Name)] = true
	}
	return removeWorkFiles(dir, m.NextSegment+numbersAhead, func(name string) bool { return listed[dir.Path(name)] || inProgress(name, compacting) })
}

func removeWorkFiles(dir *vfs.Dir, limit uint64, keep func(name string) bool) error {
	names, err := dir.List()
	if err != nil {
		return err
	}
	names = slices.DeleteFunc(names, func(name string) bool { return !isWorkFile(name, limit) || keep(name) })
	if len(names) == 0 {
		return nil
	}
	// A power loss must not bring back an older manifest that lists these files.
	if err := dir.Sync(); err != nil && limit != unpublished {
		return err
	}
	for _, name := range names {
		if err := dir.Remove(name); err != nil {
			return err
		}
	}
	return nil
}

// unpublished is the limit on the numbers in a folder that holds no store yet. Every file there with
// a writer's name is disposable.
const unpublished = math.MaxUint64

// clearUnpublished removes a store that was never published. The marker goes last, in case this is
// cut short too.
func clearUnpublished(dir *vfs.Dir) error {
	if err := dir.Remove(manifest.Name); err != nil {
		return err
	}
	if err := removeWorkFiles(dir, unpublished, func(name string) bool { return name == partialFile }); err != nil {
		return err
	}
	return removeWorkFiles(dir, unpublished, func(string) bool { return false })
}
