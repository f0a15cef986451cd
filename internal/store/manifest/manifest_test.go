package manifest_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/store"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
	st "github.com/gdsembed/gdsembed/internal/store/storetest"
)

func TestHugeClaims(t *testing.T) {
	for _, claim := range []func(*manifest.Manifest){
		func(m *manifest.Manifest) { m.Segments[0].Entries, m.Segments[0].LastID = 1<<60, 1<<61 },
		func(m *manifest.Manifest) { m.Segments[0].Entries, m.Segments[0].LastID = base.MaxDocuments, 1<<61 },
		func(m *manifest.Manifest) { m.Segments[0].NameBytes = 1<<63 - 1 },
		func(m *manifest.Manifest) { m.Segments[0].DataBytes = -1 },
		func(m *manifest.Manifest) { m.Shape.BOW = 1 << 40 },
		func(m *manifest.Manifest) { m.Documents = 1 << 40 },
	} {
		dir := st.CopyFixture(t, "numeric")
		m, err := st.ManifestIn(dir)
		st.Must(t, err)
		claim(&m)
		data, err := m.Encode()
		st.Must(t, err)
		st.Must(t, os.WriteFile(filepath.Join(dir, manifest.Name), data, 0o666))
		_, err = store.Open(dir)
		st.WantError(t, err, base.ErrCorrupt)
	}
}

func TestOpenRefusesOtherPaths(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, manifest.Name)
	for _, bad := range []string{dir, path} {
		_, err := store.Open(bad)
		st.WantError(t, err, base.ErrNotStore, bad)
	}
	for text, kind := range map[string]error{
		"include *.py\n":                base.ErrNotStore,
		"gdsembed-store 4 anything\n":   base.ErrVersion,
		"gdsembed-store 1 00000000\n{}": base.ErrCorrupt,
	} {
		st.Must(t, os.WriteFile(path, []byte(text), 0o666))
		_, err := store.Open(dir)
		st.WantError(t, err, kind, path)
		_, err = store.Begin(t.Context(), st.Unsynced, dir, store.BeginOptions{}, nil)
		st.WantError(t, err, kind, path)
	}
	_, err := store.Open(path)
	st.WantError(t, err, base.ErrNotStore)
	if files := st.List(t, dir); len(files) != 1 {
		t.Fatalf("left %v", files)
	}
}

func TestWhatThisBuildDoesNotKnowIsRefusedByName(t *testing.T) {
	for word, edit := range map[string][2]string{"3bit": {"2bit", "3bit"}, "hologram": {`"model"`, `"hologram"`}} {
		path := filepath.Join(st.CopyFixture(t, "2bit"), manifest.Name)
		data, err := os.ReadFile(path)
		st.Must(t, err)
		_, body, _ := bytes.Cut(bytes.Replace(data, []byte(edit[0]), []byte(edit[1]), 1), []byte("\n"))
		st.Must(t, os.WriteFile(path, fmt.Appendf(nil, "%s\n%s", manifest.FirstLine(2, body), body), 0o666))
		_, err = store.Open(filepath.Dir(path))
		st.WantError(t, err, base.ErrVersion, word)
	}
	_, err := store.Create(st.Unsynced, t.TempDir(), st.Shape, store.WriteOptions{Encoding: "3bit"})
	st.WantError(t, err, base.ErrInvalid, "3bit")
	_, err = store.Create(st.Unsynced, t.TempDir(), base.Shape{CLS: 8}, store.WriteOptions{Encoding: manifest.Encoding1Bit})
	st.WantError(t, err, base.ErrInvalid, "token vectors")
}

func FuzzManifestFile(f *testing.F) {
	f.Add(st.Seed(f, "named/MANIFEST"))
	f.Add(st.Seed(f, "../format2/2bit/MANIFEST"))
	f.Add([]byte("gdsembed-store 99999999999999999999 0\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := manifest.Parse("MANIFEST", data)
		if err != nil {
			return
		}
		data, err = m.Encode()
		st.Must(t, err)
		_, err = manifest.Parse("MANIFEST", data)
		st.Must(t, err)
	})
}

// FuzzManifestJSON gives each input a valid checksum, to reach what lies behind it.
func FuzzManifestJSON(f *testing.F) {
	for _, name := range []string{"named", "numeric", "../format2/2bit"} {
		_, body, _ := bytes.Cut(st.Seed(f, name+"/MANIFEST"), []byte("\n"))
		f.Add(body, false)
		m, err := st.ManifestIn(filepath.Join(st.Fixtures, name))
		st.Must(f, err)
		body, err = json.Marshal(m)
		st.Must(f, err)
		f.Add(body, true)
	}
	f.Fuzz(func(t *testing.T, body []byte, listsFiles bool) {
		data := append([]byte(manifest.FirstLine(map[bool]int{false: 2, true: manifest.LatestFormat}[listsFiles], body)+"\n"), body...)
		m, err := manifest.Parse("MANIFEST", data)
		if err != nil {
			if !errors.Is(err, base.ErrVersion) {
				st.WantError(t, err, base.ErrCorrupt)
			}
			return
		}
		for _, meta := range m.Segments {
			if meta.Adopted() {
				t.Skip("the path could lead outside the test's folder")
			}
		}
		dir := st.CopyFixture(t, "named")
		st.Must(t, os.WriteFile(filepath.Join(dir, manifest.Name), data, 0o666))
		st.Exercise(t, dir)
	})
}
