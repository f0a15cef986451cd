package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

// notes is a toy component, shaped like metadata: a segment may have lines of text, with or without
// records. A commit writes what is in *next, and a merge joins its segments' lines.
func notes(next *string) *Component {
	add := func(j *job, text string) error {
		if text == "" {
			return nil
		}
		return j.builder.addFile("notes", []uint64{j.builder.meta.Number}, func(w io.Writer) (uint32, error) {
			_, err := io.WriteString(w, text)
			return checksum([]byte(text)), err
		})
	}
	return &Component{
		Name: "notes",
		Write: func(_ context.Context, j *job) error {
			defer func() { *next = "" }()
			return add(j, *next)
		},
		Merge: func(_ context.Context, j *job) error {
			text, err := readNotes(j.source, j.source.segments[j.from:j.to])
			return errors.Join(err, add(j, text))
		},
		Verify: func(v *verifier, at int, _ *openFile) error {
			_, err := readNotes(v.Stack, v.segments[at:at+1])
			return err
		},
	}
}

func readNotes(s *Stack, segments []*segment) (text string, err error) {
	err = s.View(func() error {
		for _, g := range segments {
			if f := g.files.of("notes"); f != nil {
				if checksum(f.mapped) != f.Check {
					return f.damaged("checksum mismatch")
				}
				text += string(f.mapped)
			}
		}
		return nil
	})
	return text, err
}

func TestANewComponentNeedsNoOtherChange(t *testing.T) {
	known, next, written := components, "", ""
	components = append(slices.Clone(known), notes(&next))
	defer func() { components = known }()
	dir, want := copyFixture(t, "numeric"), fixtureContents("numeric") // whose segments have no notes
	expect := func(dir string) {
		t.Helper()
		must(t, want.in(t, dir))
		wantTidy(t, dir)
		s := open(t, dir).Stack
		if text, err := readNotes(s, s.segments); text != written || err != nil {
			t.Fatalf("the notes are %q, %v; want %q", text, err, written)
		}
	}
	note := func(docs ...Document) {
		next = fmt.Sprintln("note", len(written))
		written, want = written+next, want.with(docs)
		update(t, dir, docs)
		expect(dir)
	}
	note()
	addSketch(t, dir)
	for version := range uint64(12) { // enough for merges
		note(makeDocs(int(version%3), 5, version)...)
		wantSketched(t, dir)
	}
	if segments := open(t, dir).Segments(); len(segments) > 8 {
		t.Errorf("%d segments were not merged", len(segments))
	}
	must(t, os.WriteFile(filepath.Join(dir, "000050.notes"), nil, 0o666)) // as a killed writer leaves it
	must(t, compact(t.Context(), unsynced, dir, CompactOptions{Started: func() { next, written = "late\n", written+"late\n"; update(t, dir, nil) }}))
	expect(dir)
	backup := copyOf(t, dir)
	expect(backup)
	must(t, compact(t.Context(), unsynced, dir, CompactOptions{Encoding: EncodingInt8}))
	expect(dir)

	file := open(t, backup).Stack.segments[0].files.of("notes").path
	flip(t, file, 0, 0)
	if found, err := open(t, backup).Verify(t.Context(), nil); err != nil || len(found) != 1 || found[0].File != file {
		t.Errorf("the damage is %v, %v", found, err)
	}
	must(t, remove(t.Context(), unsynced, backup))
	_, err := os.Stat(backup)
	wantError(t, err, os.ErrNotExist)

	next, written, want = "adopted\n", "adopted\n", contents{}.with(fixtureDocs())
	must(t, adopt(t.Context(), unsynced, backup, AdoptOptions{Data: fixtureData, Offsets: fixtureOffsets, Shape: testShape}))
	expect(backup)

	components = known
	files := list(t, dir)
	_, openErr := Open(dir)
	_, beginErr := begin(t.Context(), unsynced, dir, BeginOptions{}, nil)
	for _, err := range []error{openErr, beginErr, compact(t.Context(), unsynced, dir, CompactOptions{}), remove(t.Context(), unsynced, dir)} {
		wantError(t, err, ErrVersion, `"notes"`)
	}
	if now := list(t, dir); !slices.Equal(now, files) {
		t.Errorf("%v became %v", files, now)
	}
}
