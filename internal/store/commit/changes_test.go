package commit_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/store"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
	"github.com/gdsembed/gdsembed/internal/store/rewrite"
	st "github.com/gdsembed/gdsembed/internal/store/storetest"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
	"github.com/x448/float16"
)

// change is one way to alter a store. prepare makes the store that it starts from.
type change struct {
	name          string
	prepare       func(t *testing.T, dir string)
	apply         func(t *testing.T, fs vfs.FS, dir string) error
	before, after st.Contents
}

// changes has every change in fp16, and for each other encoding those that depend on it.
func changes() []change {
	all := changesIn(manifest.EncodingFP16)
	for _, encoding := range st.ShortOr(st.Encodings[2:3], st.Encodings) {
		all = append(all, changesIn(encoding)...)
	}
	return all
}

func changesIn(encoding manifest.Encoding) []change {
	docs, newer := st.WithNames(st.MakeDocs(12, 1, 0)), st.WithNames(st.MakeDocs(3, 1, 1))
	full := st.Contents{}.With(docs)
	build := func(t *testing.T, fs vfs.FS, dir string) error {
		w, err := store.Create(fs, dir, st.Shape, store.WriteOptions{Named: true, Order: rewrite.OrderCluster, Encoding: encoding})
		if err != nil {
			return err
		}
		return st.Commit(t, w, docs)
	}
	fragment := func(t *testing.T, dir string) { // ripe for a merge
		st.Must(t, build(t, st.Unsynced, dir))
		for i := range rewrite.LeastToMerge - 1 {
			st.Update(t, dir, docs[i:i+1])
		}
	}
	updating := change{"update " + string(encoding), fragment, func(t *testing.T, fs vfs.FS, dir string) error {
		w, err := store.Begin(t.Context(), fs, dir, store.BeginOptions{}, nil)
		if err != nil {
			return err
		}
		return st.Commit(t, w, newer, 9)
	}, full, full.With(newer, 9)}
	creating := change{"create " + string(encoding), func(*testing.T, string) {}, build, nil, full}
	if encoding != manifest.EncodingFP16 {
		return []change{creating, updating, {"convert to " + string(encoding), changesIn(manifest.EncodingFP16)[1].prepare, func(t *testing.T, fs vfs.FS, dir string) error {
			return rewrite.Compact(t.Context(), fs, dir, rewrite.CompactOptions{Encoding: encoding, Force: true})
		}, full, full}}
	}
	sketched := func(t *testing.T, dir string) {
		fragment(t, dir)
		st.AddSketch(t, dir)
	}
	sketching := func(t *testing.T, fs vfs.FS, dir string) error { return st.SketchWith(t.Context(), fs, dir, func() {}) }
	described := st.WithMetadata(slices.Clone(docs), 0)
	return []change{
		creating, updating,
		replacing(described, func(t *testing.T, dir string) { fragment(t, dir); st.Update(t, dir, described) }),
		{"create empty", func(*testing.T, string) {}, func(t *testing.T, fs vfs.FS, dir string) error {
			return store.CreateEmpty(t.Context(), fs, dir, store.BeginOptions{})
		}, nil, st.Contents{}},
		{"sketch", fragment, sketching, full, full},
		{"sketch again", sketched, sketching, full, full},
		{"update with a sketch", sketched, updating.apply, full, updating.after},
		addingCentroids(),
		{"create in place", func(t *testing.T, dir string) { st.Must(t, os.Mkdir(dir, 0o777)) }, build, nil, full},
		{"adopt", func(*testing.T, string) {}, func(t *testing.T, fs vfs.FS, dir string) error {
			return store.Adopt(t.Context(), fs, dir, store.AdoptOptions{Data: st.FixtureData, Offsets: st.FixtureOffsets, Shape: st.Shape})
		}, nil, st.Contents{}.With(st.FixtureDocs())},
		{"compact", sketched, func(t *testing.T, fs vfs.FS, dir string) error {
			return rewrite.Compact(t.Context(), fs, dir, rewrite.CompactOptions{Order: rewrite.OrderCluster})
		}, full, full},
		{"copy", func(*testing.T, string) {}, func(t *testing.T, fs vfs.FS, dir string) error {
			source, err := store.Open(filepath.Join(st.Fixtures, "adopted"))
			st.Must(t, err)
			defer source.Close()
			return rewrite.Copy(t.Context(), fs, source.Stack, dir, nil)
		}, nil, st.FixtureContents("adopted")},
	}
}

// addingCentroids is a put whose tokens lie far from every centroid, so that it also replaces the centroids' file.
func addingCentroids() change {
	var usual, distant []base.Document
	for id := range int64(40) {
		usual = append(usual, st.MakeDoc(st.Shape, id, 0, 6))
	}
	for id := range int64(10) {
		doc := st.MakeDoc(st.Shape, 100+id, 0, 12)
		for i := range doc.BOW { // each token is another corner of a large cube
			token, axis := i/st.Shape.BOW, i%st.Shape.BOW
			doc.BOW[i] = float16.Fromfloat32(float32(token>>axis&1*200 - 100))
		}
		distant = append(distant, doc)
	}
	before := st.Contents{}.With(usual)
	return change{"add centroids", func(t *testing.T, dir string) {
		w, err := store.Create(st.Unsynced, dir, st.Shape, store.WriteOptions{})
		st.Must(t, err)
		st.Must(t, st.Commit(t, w, usual))
		st.AddSketch(t, dir)
	}, func(t *testing.T, fs vfs.FS, dir string) error {
		w, err := store.Begin(t.Context(), fs, dir, store.BeginOptions{}, nil)
		if err != nil {
			return err
		}
		return st.Commit(t, w, distant)
	}, before, before.With(distant)}
}

func TestDistantTokensAddCentroids(t *testing.T) {
	c, dir := addingCentroids(), filepath.Join(t.TempDir(), "store")
	c.prepare(t, dir)
	before := st.Open(t, dir).Info().Sketch.Centroids
	st.Must(t, c.apply(t, st.Unsynced, dir))
	if after := st.Open(t, dir).Info().Sketch.Centroids; after <= before {
		t.Errorf("%d centroids became %d", before, after)
	}
}

// replacing is one commit that puts document 1, updates the metadata of document 2, and deletes the other
// odd documents. It starts from documents that have metadata, some of it in updates.
func replacing(docs []base.Document, prepare func(*testing.T, string)) change {
	newer := st.WithMetadata(slices.Clone(docs[:3]), 1)
	before := st.Contents{}.With(docs).With(newer[:1])
	write := func(t *testing.T, fs vfs.FS, dir string, m *base.Mutation, puts ...base.Document) error {
		w, err := store.Begin(t.Context(), fs, dir, store.BeginOptions{}, nil)
		if err != nil {
			return err
		}
		for _, doc := range puts {
			err = errors.Join(err, w.Put(doc))
		}
		if _, writeErr := m.Write(t.Context(), w); err != nil || writeErr != nil {
			return errors.Join(err, writeErr, w.Abort())
		}
		return w.Commit(t.Context())
	}
	update := func(doc base.Document) *base.Mutation {
		return &base.Mutation{Updates: base.Keys{Names: []string{doc.Name}}, Changes: []base.Metadata{`{"version":1}`}}
	}
	return change{"replace", func(t *testing.T, dir string) {
		prepare(t, dir)
		st.Must(t, write(t, st.Unsynced, dir, update(docs[0])))
		for range rewrite.LeastToMerge - 2 {
			st.Update(t, dir, docs[4:5])
		}
	}, func(t *testing.T, fs vfs.FS, dir string) error {
		m := update(docs[2])
		m.DeleteWhere = st.Filter(t, `{"odd":true}`)
		return write(t, fs, dir, m, newer[1])
	}, before, before.With(newer, 3, 5, 7, 9, 11)}
}

// recoverFrom checks that an interrupted change left the store before or after, and that the next
// writer can finish it and leaves nothing behind.
func (c change) recoverFrom(t *testing.T, dir string) {
	t.Helper()
	if c.after.In(t, dir) != nil {
		st.Must(t, c.before.In(t, dir))
		st.Must(t, c.apply(t, st.Unsynced, dir))
		st.Must(t, c.after.In(t, dir))
	}
	st.Update(t, dir, nil)
	st.WantTidy(t, dir)
}
