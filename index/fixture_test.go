package index

import (
	"os"
	"path/filepath"
	"testing"
)

// testdata/format1 holds stores as the first release wrote them. They are never written again:
// every later build must read them as they are.
const (
	fixtures       = "testdata/format1"
	fixtureData    = fixtures + "/espn.bin"
	fixtureOffsets = fixtures + "/espn.json"
)

// fixtureDocs are the documents of the ESPN file.
func fixtureDocs() []Document { return makeDocs(3, 2, 0) }

// fixtureContents replays the two commits that made a fixture.
func fixtureContents(name string) contents {
	switch name {
	case "numeric":
		return contents{}.with(makeDocs(10, 1, 0)).with(makeDocs(4, 9, 1), 4)
	case "named":
		return contents{}.with(withNames(makeDocs(10, 1, 0))).with(withNames(makeDocs(3, 5, 1)), 4)
	}
	return contents{}.with(fixtureDocs(), 2)
}

func copyFixture(t *testing.T, name string) string {
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS(fixtures)))
	return filepath.Join(dir, name)
}

func TestFormat1(t *testing.T) {
	for _, name := range []string{"numeric", "named", "adopted"} {
		dir, want := copyFixture(t, name), fixtureContents(name)
		must(t, want.in(t, dir))
		update(t, dir, nil, 0)
		must(t, Compact(t.Context(), dir, CompactOptions{}))
		must(t, want.with(nil, 0).in(t, dir))
	}
}
