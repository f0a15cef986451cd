package segment

import (
	"github.com/gdsembed/gdsembed/internal/store/manifest"
	"github.com/gdsembed/gdsembed/internal/view"
)

func withChecks(l layout, data []byte) []byte {
	file := make([]byte, l.fileBytes())
	copy(file, data)
	copy(file, l.header)
	entries, keys := view.As[[2]uint64](file[HeaderBytes:])[:l.Length], view.As[uint64](file[HeaderBytes+l.Length*EntryBytes:])
	for i, words := range entries {
		e := Entry{keys[i], Place(words[0]), uint32(words[1])}
		entries[i][1] = uint64(e.check(l.salt, i))<<32 | uint64(e.Checksum)
	}
	return file
}

// WithAllChecks returns a table and a names file whose headers and checks are right, whatever they hold.
func WithAllChecks(m manifest.Manifest, meta manifest.Segment, tableFile, namesFile []byte) ([]byte, []byte) {
	return withChecks(tableLayout(m.UUID, meta), tableFile), withChecks(namesLayout(m.UUID, meta), namesFile)
}
