package storetest

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/store"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
	"github.com/gdsembed/gdsembed/internal/store/rewrite"
	"github.com/gdsembed/gdsembed/internal/store/stack"
	"github.com/x448/float16"
)

// testdata is the folder of stores in each released format, as the first build to have that format
// wrote them. They are never written again: every later build must read them as they are.
var testdata = findTestdata()

// The stores of format 1, and the ESPN index among them.
var (
	Fixtures       = testdata + "/format1"
	FixtureData    = Fixtures + "/espn.bin"
	FixtureOffsets = Fixtures + "/espn.json"
)

// findTestdata works from package store and from the packages under it.
func findTestdata() string {
	if _, err := os.Stat("testdata/format1"); err == nil {
		return "testdata"
	}
	return "../testdata"
}

// FixtureDocs are the documents of the ESPN file.
func FixtureDocs() []base.Document { return MakeDocs(3, 2, 0) }

// FixtureContents replays the two commits that made a fixture.
func FixtureContents(name string) Contents {
	switch name {
	case "numeric":
		return Contents{}.With(MakeDocs(10, 1, 0)).With(MakeDocs(4, 9, 1), 4)
	case "named":
		return Contents{}.With(WithNames(MakeDocs(10, 1, 0))).With(WithNames(MakeDocs(3, 5, 1)), 4)
	case "adopted":
		return Contents{}.With(FixtureDocs(), 2)
	}
	return Contents{}.With(WithSpacedNames(MakeDocs(10, 1, 0))).With(WithSpacedNames(MakeDocs(3, 5, 1)), 4)
}

// CopyFixture returns the path of a copy of a store in testdata.
func CopyFixture(t *testing.T, name string) string {
	dir := t.TempDir()
	Must(t, os.CopyFS(dir, os.DirFS(Fixtures)))
	Must(t, os.CopyFS(dir, os.DirFS(testdata+"/format2")))
	return filepath.Join(dir, name)
}

// WithSpacedNames gives each document a string id with a space.
func WithSpacedNames(docs []base.Document) []base.Document {
	for i := range docs {
		docs[i].Name = fmt.Sprint("Annual Report.pdf#", docs[i].ID)
	}
	return docs
}

// Seed returns a file of the fixtures, for a fuzz test.
func Seed(f *testing.F, path string) []byte {
	data, err := os.ReadFile(filepath.Join(Fixtures, path))
	Must(f, err)
	return data
}

// Exercise uses a store that may be damaged. Every failure must be one of the package's errors.
func Exercise(t *testing.T, dir string) {
	s, err := store.Open(dir)
	errs := []error{err}
	if err == nil {
		defer s.Close()
		_, err := s.Verify(t.Context(), nil)
		Must(t, err)
		for _, doc := range FixtureContents("named") {
			errs = append(errs, Uses(t, s, doc)...)
		}
		s.Close()
		errs = append(errs, rewrite.Compact(t.Context(), Unsynced, dir, rewrite.CompactOptions{Order: rewrite.OrderCluster}))
	}
	for _, err := range errs {
		if err != nil && !errors.Is(err, base.ErrCorrupt) && !errors.Is(err, base.ErrNotFound) && !errors.Is(err, base.ErrInvalid) && !errors.Is(err, base.ErrVersion) {
			t.Fatal(err)
		}
	}
}

// Uses calls every method that touches a snapshot's files.
func Uses(t *testing.T, s *store.Store, doc base.Document) []error {
	s.Warm(t.Context(), manifest.TableComponent, manifest.NamesComponent)
	_, get := s.Get(doc.ID)
	_, name := s.Name(doc.ID)
	_, resolve := s.Resolve(doc.Name)
	var ids error
	for _, err := range s.IDs() {
		ids = err
	}
	return []error{get, name, resolve, ids, s.Locate([]int64{doc.ID}, make([]stack.Location, 1))}
}

// Topical returns documents whose tokens are drawn round a few centres, as real ones are, or with no
// spread round 0.
func Topical(shape base.Shape, count int, spread float64) (docs []base.Document) {
	random := rand.New(rand.NewPCG(1, 2))
	for id := range int64(count) {
		doc := MakeDoc(shape, id, 0, 20+random.IntN(110))
		for i := range doc.BOW {
			centre := rand.New(rand.NewPCG(uint64(id%16), uint64(i%(8*shape.BOW)))).NormFloat64()
			doc.BOW[i] = float16.Fromfloat32(float32(spread*centre + random.NormFloat64()))
		}
		docs = append(docs, doc)
	}
	return docs
}
