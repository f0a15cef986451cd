package component_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/store"
	"github.com/gdsembed/gdsembed/internal/store/commit"
	"github.com/gdsembed/gdsembed/internal/store/component"
	"github.com/gdsembed/gdsembed/internal/store/damage"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
	"github.com/gdsembed/gdsembed/internal/store/rewrite"
	"github.com/gdsembed/gdsembed/internal/store/segment"
	"github.com/gdsembed/gdsembed/internal/store/stack"
	st "github.com/gdsembed/gdsembed/internal/store/storetest"
)

// notes is a toy component, shaped like metadata: a segment may have lines of text, with or without
// records. A commit writes what is in *next, and a merge joins its segments' lines.
func notes(next *string) *component.Component {
	add := func(j *component.Job, text string) error {
		if text == "" {
			return nil
		}
		return j.Builder.AddFile("notes", []uint64{j.Builder.Meta.Number}, func(w io.Writer) (uint32, error) {
			_, err := io.WriteString(w, text)
			return damage.Checksum([]byte(text)), err
		})
	}
	return &component.Component{
		Name: "notes",
		Write: func(_ context.Context, j *component.Job) error {
			defer func() { *next = "" }()
			return add(j, *next)
		},
		Merge: func(_ context.Context, j *component.Job) error {
			text, err := readNotes(j.Source, j.Source.Segments[j.From:j.To])
			return errors.Join(err, add(j, text))
		},
		Verify: func(v *component.Verifier, at int, _ *segment.File) error {
			_, err := readNotes(v.Stack, v.Segments[at:at+1])
			return err
		},
	}
}

func readNotes(s *stack.Stack, segments []*segment.Segment) (text string, err error) {
	err = s.View(func() error {
		for _, g := range segments {
			if f := g.Files.Of("notes"); f != nil {
				if damage.Checksum(f.Mapped) != f.Check {
					return f.Damaged("checksum mismatch")
				}
				text += string(f.Mapped)
			}
		}
		return nil
	})
	return text, err
}

func TestANewComponentNeedsNoOtherChange(t *testing.T) {
	known, next, written := component.All, "", ""
	component.All = append(slices.Clone(known), notes(&next))
	defer func() { component.All = known }()
	dir, want := st.CopyFixture(t, "numeric"), st.FixtureContents("numeric") // whose segments have no notes
	expect := func(dir string) {
		t.Helper()
		st.Must(t, want.In(t, dir))
		st.WantTidy(t, dir)
		s := st.Open(t, dir).Stack
		if text, err := readNotes(s, s.Segments); text != written || err != nil {
			t.Fatalf("the notes are %q, %v; want %q", text, err, written)
		}
	}
	note := func(docs ...base.Document) {
		next = fmt.Sprintln("note", len(written))
		written, want = written+next, want.With(docs)
		st.Update(t, dir, docs)
		expect(dir)
	}
	note()
	st.AddSketch(t, dir)
	for version := range uint64(12) { // enough for merges
		note(st.MakeDocs(int(version%3), 5, version)...)
		st.WantSketched(t, dir)
	}
	if segments := st.Open(t, dir).Segments(); len(segments) > 8 {
		t.Errorf("%d segments were not merged", len(segments))
	}
	st.Must(t, os.WriteFile(filepath.Join(dir, "000050.notes"), nil, 0o666)) // as a killed writer leaves it
	st.Must(t, rewrite.Compact(t.Context(), st.Unsynced, dir, rewrite.CompactOptions{Started: func() { next, written = "late\n", written+"late\n"; st.Update(t, dir, nil) }}))
	expect(dir)
	backup := st.CopyOf(t, dir)
	expect(backup)
	st.Must(t, rewrite.Compact(t.Context(), st.Unsynced, dir, rewrite.CompactOptions{Encoding: manifest.EncodingInt8}))
	expect(dir)

	file := st.Open(t, backup).Stack.Segments[0].Files.Of("notes").Path
	st.Flip(t, file, 0, 0)
	if found, err := st.Open(t, backup).Verify(t.Context(), nil); err != nil || len(found) != 1 || found[0].File != file {
		t.Errorf("the damage is %v, %v", found, err)
	}
	st.Must(t, commit.Remove(t.Context(), st.Unsynced, backup))
	_, err := os.Stat(backup)
	st.WantError(t, err, os.ErrNotExist)

	next, written, want = "adopted\n", "adopted\n", st.Contents{}.With(st.FixtureDocs())
	st.Must(t, store.Adopt(t.Context(), st.Unsynced, backup, store.AdoptOptions{Data: st.FixtureData, Offsets: st.FixtureOffsets, Shape: st.Shape}))
	expect(backup)

	component.All = known
	files := st.List(t, dir)
	_, openErr := store.Open(dir)
	_, beginErr := store.Begin(t.Context(), st.Unsynced, dir, store.BeginOptions{}, nil)
	for _, err := range []error{openErr, beginErr, rewrite.Compact(t.Context(), st.Unsynced, dir, rewrite.CompactOptions{}), commit.Remove(t.Context(), st.Unsynced, dir)} {
		st.WantError(t, err, base.ErrVersion, `"notes"`)
	}
	if now := st.List(t, dir); !slices.Equal(now, files) {
		t.Errorf("%v became %v", files, now)
	}
}
