package store

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

// workFile matches the names that writers make, other than the manifest and the locks. Its first
// group is the number of a segment or sketch.
var workFile = regexp.MustCompile(`^(?:(\d{6}|[1-9]\d{6,})\.(?:data|table|names|adopted|centroids|\d{6,}\.sketch)(?:` + regexp.QuoteMeta(compactingSuffix) + `)?|` +
	regexp.QuoteMeta(vfs.ScratchPrefix) + `\d+|` + regexp.QuoteMeta(nextManifestFile) + `|` + partialFile + `)$`)

// numbersAhead is more numbers than one transaction uses. A file whose number lies farther past the
// manifest's next one, such as 20240131.data, is not the store's.
const numbersAhead = 100

// isWorkFile reports whether a writer that has used only numbers below limit can have made a file.
// No other file is ever removed.
func isWorkFile(name string, limit uint64) bool {
	match := workFile.FindStringSubmatch(name)
	if match == nil {
		return false
	}
	number, err := strconv.ParseUint(cmp.Or(match[1], "0"), 10, 64)
	return err == nil && number < limit
}

// sweep removes the work files that neither the manifest on disk lists nor a compaction is writing.
func (t *transaction) sweep() error {
	m, err := readManifest(&t.dir.Folder)
	if err != nil {
		return err
	}
	listed := make(map[string]bool)
	for _, meta := range m.Segments {
		for _, name := range m.filesOf(meta) {
			listed[t.dir.Path(name)] = true
		}
	}
	if m.Sketch != nil {
		listed[t.dir.Path(m.Sketch.centroidsFile())] = true
	}
	return t.removeWorkFiles(m.NextSegment+numbersAhead, func(name string) bool { return listed[t.dir.Path(name)] || t.inProgress(name) })
}

// inProgress reports whether a file belongs to the running compaction, which may be building a sketch.
func (t *transaction) inProgress(name string) bool {
	building := sketchMeta{Number: t.compacting}
	return t.compacting != 0 &&
		(strings.HasSuffix(name, compactingSuffix) || name == building.centroidsFile() || strings.HasSuffix(name, sketchEnding(t.compacting)))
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
