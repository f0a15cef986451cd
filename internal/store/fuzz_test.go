package store

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/gdsembed/gdsembed/internal/view"
)

func seed(f *testing.F, path string) []byte {
	data, err := os.ReadFile(filepath.Join(fixtures, path))
	must(f, err)
	return data
}

// exercise uses a store that may be damaged. Every failure must be one of the package's errors.
func exercise(t *testing.T, dir string) {
	s, err := Open(dir)
	errs := []error{err}
	if err == nil {
		defer s.Close()
		_, err := s.Verify(t.Context(), nil)
		must(t, err)
		for _, doc := range fixtureContents("named") {
			errs = append(errs, uses(t, s, doc)...)
		}
		s.Close()
		errs = append(errs, compact(t.Context(), unsynced, dir, CompactOptions{Order: OrderCluster}))
	}
	for _, err := range errs {
		if err != nil && !errors.Is(err, ErrCorrupt) && !errors.Is(err, ErrNotFound) && !errors.Is(err, ErrInvalid) && !errors.Is(err, ErrVersion) {
			t.Fatal(err)
		}
	}
}

func FuzzManifestFile(f *testing.F) {
	f.Add(seed(f, "named/MANIFEST"))
	f.Add(seed(f, "../format2/2bit/MANIFEST"))
	f.Add([]byte("gdsembed-store 99999999999999999999 0\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := parseManifest("MANIFEST", data)
		if err != nil {
			return
		}
		data, err = m.encode()
		must(t, err)
		_, err = parseManifest("MANIFEST", data)
		must(t, err)
	})
}

// FuzzManifestJSON gives each input a valid checksum, to reach what lies behind it.
func FuzzManifestJSON(f *testing.F) {
	for _, name := range []string{"named", "numeric", "../format2/2bit"} {
		_, body, _ := bytes.Cut(seed(f, name+"/MANIFEST"), []byte("\n"))
		f.Add(body, false)
		m, err := manifestIn(filepath.Join(fixtures, name))
		must(f, err)
		body, err = json.Marshal(m)
		must(f, err)
		f.Add(body, true)
	}
	f.Fuzz(func(t *testing.T, body []byte, listsFiles bool) {
		data := append([]byte(manifestLine(map[bool]int{false: 2, true: latestFormat}[listsFiles], body)+"\n"), body...)
		m, err := parseManifest("MANIFEST", data)
		if err != nil {
			if !errors.Is(err, ErrVersion) {
				wantError(t, err, ErrCorrupt)
			}
			return
		}
		for _, meta := range m.Segments {
			if meta.adopted() {
				t.Skip("the path could lead outside the test's folder")
			}
		}
		dir := copyFixture(t, "named")
		must(t, os.WriteFile(filepath.Join(dir, manifestFile), data, 0o666))
		exercise(t, dir)
	})
}

// FuzzTables can also recompute the checks, to reach what lies behind them.
func FuzzTables(f *testing.F) {
	table, names := seed(f, "named/000002.table"), seed(f, "named/000002.names")
	f.Add(table, names, false)
	f.Add(bytes.Repeat([]byte{0xfe}, len(table)), names, true)
	f.Add(table, bytes.Repeat([]byte{0xfe}, len(names)), true)
	f.Fuzz(func(t *testing.T, tableFile, namesFile []byte, recheck bool) {
		dir := copyFixture(t, "named")
		m, err := manifestIn(dir)
		must(t, err)
		meta := m.Segments[1]
		if recheck {
			tableFile, namesFile = withChecks(tableLayout(m.UUID, meta), tableFile), withChecks(namesLayout(m.UUID, meta), namesFile)
		}
		must(t, os.WriteFile(filepath.Join(dir, fileName(tableComponent, meta.Number)), tableFile, 0o666))
		must(t, os.WriteFile(filepath.Join(dir, fileName(namesComponent, meta.Number)), namesFile, 0o666))
		exercise(t, dir)
	})
}

func withChecks(l layout, data []byte) []byte {
	file := make([]byte, l.fileBytes())
	copy(file, data)
	copy(file, l.header)
	entries, keys := view.As[[2]uint64](file[headerBytes:])[:l.length], view.As[uint64](file[headerBytes+l.length*entryBytes:])
	for i, words := range entries {
		e := entry{keys[i], place(words[0]), uint32(words[1])}
		entries[i][1] = uint64(e.check(l.salt, i))<<32 | uint64(e.checksum)
	}
	return file
}

func FuzzOffsets(f *testing.F) {
	f.Add(seed(f, "espn.json"))
	f.Add([]byte(`[{"doc_id":"\u00e9","offset_size":16.0,"io_size":32},null]`))
	f.Fuzz(func(t *testing.T, data []byte) {
		dir := t.TempDir()
		opts := AdoptOptions{Data: fixtureData, Offsets: filepath.Join(dir, "offsets"), Shape: testShape}
		must(t, os.WriteFile(opts.Offsets, data, 0o666))
		if err := adopt(t.Context(), unsynced, filepath.Join(dir, "store"), opts); err != nil {
			wantError(t, err, ErrInvalid)
		} else if damage, err := open(t, filepath.Join(dir, "store")).Verify(t.Context(), nil); err != nil || damage != nil {
			t.Fatal(damage, err)
		}
	})
}
