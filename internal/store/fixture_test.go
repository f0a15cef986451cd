package store

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/gdsembed/gdsembed/internal/view"
	"github.com/x448/float16"
)

// testdata holds stores of each format, as the first build to have it wrote them. They are never
// written again: every later build must read them as they are.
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
	case "adopted":
		return contents{}.with(fixtureDocs(), 2)
	}
	return contents{}.with(withSpacedNames(makeDocs(10, 1, 0))).with(withSpacedNames(makeDocs(3, 5, 1)), 4)
}

func copyFixture(t *testing.T, name string) string {
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS(fixtures)))
	must(t, os.CopyFS(dir, os.DirFS("testdata/format2")))
	return filepath.Join(dir, name)
}

func TestFormat1(t *testing.T) {
	for _, name := range []string{"numeric", "named", "adopted"} {
		dir, want := copyFixture(t, name), fixtureContents(name)
		must(t, want.in(t, dir))
		before := open(t, dir).Info().Format
		update(t, dir, nil, 0)
		must(t, want.with(nil, 0).in(t, dir))
		must(t, compact(t.Context(), unsynced, dir, CompactOptions{}))
		must(t, want.with(nil, 0).in(t, dir))
		if after := open(t, dir).Info().Format; before != 1 || after != latestFormat {
			t.Errorf("a write has taken %s from format %d to %d", name, before, after)
		}
	}
}

func withSpacedNames(docs []Document) []Document {
	for i := range docs {
		docs[i].Name = fmt.Sprint("Annual Report.pdf#", docs[i].ID)
	}
	return docs
}

// The checksums are of the decoded values, so that a change to the rotation or the levels is noticed.
func TestFormat2(t *testing.T) {
	for encoding, wantSum := range map[Encoding]uint32{EncodingInt8: 0xa79497d3, Encoding4Bit: 0x81332b0b, Encoding2Bit: 0x6b81bf70, Encoding1Bit: 0x801fc4cd} {
		dir := copyFixture(t, string(encoding))
		s := open(t, dir)
		var values []float16.Float16
		for id, err := range s.IDs() {
			doc, getErr := s.Get(id)
			must(t, errors.Join(err, getErr))
			values = append(values, doc.BOW...)
		}
		info := s.Info()
		if sum := checksum(view.Bytes(values)); sum != wantSum || info.Format != 2 || info.Encoding != encoding ||
			info.Model != "example/model" || info.Position != (Position{Log: "example log", Sequence: 7}) {
			t.Errorf("%+v, with values of checksum %#x", info, sum)
		}
		update(t, dir, nil, 0)
		must(t, compact(t.Context(), unsynced, dir, CompactOptions{}))
		must(t, fixtureContents(string(encoding)).with(nil, 0).in(t, dir))
	}
}
