package store_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/store"
	"github.com/gdsembed/gdsembed/internal/store/damage"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
	"github.com/gdsembed/gdsembed/internal/store/rewrite"
	st "github.com/gdsembed/gdsembed/internal/store/storetest"
	"github.com/gdsembed/gdsembed/internal/view"
	"github.com/x448/float16"
)

func TestFormat1(t *testing.T) {
	for _, name := range []string{"numeric", "named", "adopted"} {
		dir, want := st.CopyFixture(t, name), st.FixtureContents(name)
		st.Must(t, want.In(t, dir))
		before := st.Open(t, dir).Info().Format
		st.Update(t, dir, nil, 0)
		st.Must(t, want.With(nil, 0).In(t, dir))
		st.Must(t, rewrite.Compact(t.Context(), st.Unsynced, dir, rewrite.CompactOptions{}))
		st.Must(t, want.With(nil, 0).In(t, dir))
		if after := st.Open(t, dir).Info().Format; before != 1 || after != manifest.LatestFormat {
			t.Errorf("a write has taken %s from format %d to %d", name, before, after)
		}
	}
}

// The checksums are of the decoded values, so that a change to the rotation or the levels is noticed.
func TestFormat2(t *testing.T) {
	for encoding, wantSum := range map[manifest.Encoding]uint32{manifest.EncodingInt8: 0xa79497d3, manifest.Encoding4Bit: 0x81332b0b, manifest.Encoding2Bit: 0x6b81bf70, manifest.Encoding1Bit: 0x801fc4cd} {
		dir := st.CopyFixture(t, string(encoding))
		s := st.Open(t, dir)
		var values []float16.Float16
		for id, err := range s.IDs() {
			doc, getErr := s.Get(id)
			st.Must(t, errors.Join(err, getErr))
			values = append(values, doc.BOW...)
		}
		info := s.Info()
		if sum := damage.Checksum(view.Bytes(values)); sum != wantSum || info.Format != 2 || info.Encoding != encoding ||
			info.Model != "example/model" || info.Position != (manifest.Position{Log: "example log", Sequence: 7}) {
			t.Errorf("%+v, with values of checksum %#x", info, sum)
		}
		st.Update(t, dir, nil, 0)
		st.Must(t, rewrite.Compact(t.Context(), st.Unsynced, dir, rewrite.CompactOptions{}))
		st.Must(t, st.FixtureContents(string(encoding)).With(nil, 0).In(t, dir))
	}
}

func TestAStoreOfLinkedFilesOpensAndTakesWrites(t *testing.T) {
	original, dir := st.CopyFixture(t, "numeric"), t.TempDir()
	for _, name := range st.List(t, original) {
		st.Must(t, os.Symlink(filepath.Join(original, name), filepath.Join(dir, name)))
	}
	st.Update(t, dir, nil, 0)
	st.Must(t, rewrite.Compact(t.Context(), st.Unsynced, dir, rewrite.CompactOptions{}))
	st.Must(t, st.FixtureContents("numeric").With(nil, 0).In(t, dir))
	st.Must(t, st.FixtureContents("numeric").In(t, original))
}

func TestAStoreOfFormat1TakesWhatLaterFormatsAdded(t *testing.T) {
	spaced := st.WithSpacedNames([]base.Document{st.MakeDoc(st.Shape, 11, 0, 1)})
	for name, change := range map[string]func(*store.Writer) error{
		"name":     func(w *store.Writer) error { return w.Put(spaced[0]) },
		"model":    func(w *store.Writer) error { return w.SetModel("m") },
		"position": func(w *store.Writer) error { return w.SetPosition(manifest.Position{Log: "log", Sequence: 3}) },
	} {
		dir, want := st.CopyFixture(t, "named"), st.FixtureContents("named")
		for _, end := range []func(*store.Writer) error{(*store.Writer).Abort, func(w *store.Writer) error { return w.Commit(t.Context()) }} {
			if info := st.Open(t, dir).Info(); info.Format != 1 || info.Model != "" || info.Position != (manifest.Position{}) {
				t.Fatalf("before the commit: %+v", info)
			}
			w, err := store.Begin(t.Context(), st.Unsynced, dir, store.BeginOptions{}, nil)
			st.Must(t, err)
			st.Must(t, errors.Join(change(w), end(w)))
		}
		if name == "name" {
			want = want.With(spaced)
		}
		st.Update(t, dir, nil, 0)
		st.Must(t, rewrite.Compact(t.Context(), st.Unsynced, dir, rewrite.CompactOptions{}))
		st.Must(t, want.With(nil, 0).In(t, dir))
		if info := st.Open(t, dir).Info(); info.Format != manifest.LatestFormat || (info.Model == "m") != (name == "model") || (info.Position.Sequence == 3) != (name == "position") {
			t.Errorf("%s: %+v", name, info)
		}
	}
}

func TestFormat2Sketch(t *testing.T) {
	dir := st.CopyFixture(t, "sketched")
	st.WantSketched(t, dir)
	st.Must(t, st.FixtureContents("sketched").In(t, dir))
	if info := st.Open(t, dir).Info().Sketch; info.Centroids < 2 || info.Queries != 0 || info.ResidualBytes != 0 {
		t.Errorf("%+v", info)
	}
}
