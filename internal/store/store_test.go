package store

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
)

func TestRoundTrip(t *testing.T) {
	spillEarly(t)
	for _, shape := range []Shape{{CLS: 128, BOW: 32}, {CLS: 1, BOW: 0}, {CLS: 0, BOW: 1}, {CLS: 3, BOW: 7}, {CLS: 0, BOW: 128}, {CLS: MaxWidth, BOW: 300}} {
		for _, order := range []Order{OrderGiven, OrderCluster} {
			t.Run(fmt.Sprint(shape, order), func(t *testing.T) {
				random := rand.New(rand.NewPCG(1, 2))
				var docs []Document
				for _, id := range random.Perm(200) {
					docs = append(docs, makeDoc(shape, int64(id), 0, id%90))
				}
				s := open(t, newStore(t, shape, WriteOptions{Order: order}, docs))
				must(t, contents{}.with(docs).compare(t, s))
				for _, doc := range docs {
					at := locate(t, s, doc.ID)
					size := shape.RecordBytes(int(at.Tokens))
					if at.Offset%recordAlign != 0 || roundUp(int(at.Offset%blockBytes)+size, blockBytes) != roundUp(size, blockBytes) {
						t.Fatalf("%d bytes at %d touch too many blocks", size, at.Offset)
					}
				}
				if s.Segments()[0].Bytes%blockBytes != 0 {
					t.Fatal(s.Segments())
				}
			})
		}
	}
}

func TestLargestDocuments(t *testing.T) {
	t.Parallel()
	for shape, tokens := range map[Shape]int{{BOW: MaxWidth}: 1024, {CLS: 1, BOW: 1}: MaxTokens} {
		docs := []Document{makeDoc(shape, 0, 0, 1), makeDoc(shape, math.MaxInt64, 0, tokens), makeDoc(shape, 2, 0, 0)}
		must(t, contents{}.with(docs).in(t, newStore(t, shape, WriteOptions{}, docs)))
	}
}

func TestEmptyStore(t *testing.T) {
	dir := newStore(t, testShape, WriteOptions{Order: OrderCluster}, nil)
	must(t, contents{}.in(t, dir))
	must(t, compact(t.Context(), unsynced, dir, CompactOptions{Order: OrderCluster}))
	update(t, dir, nil)
	wantTidy(t, dir)
	if info := open(t, dir).Info(); info.Generation != 1 {
		t.Fatalf("doing nothing gave %+v", info)
	}
}

func TestLocateUnevenIDs(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	want := contents{}
	var docs []Document
	for len(docs) < 20_000 {
		if id := random.Int64() >> random.IntN(63); want[id].CLS == nil {
			want[id] = makeDoc(testShape, id, 0, 1)
			docs = append(docs, want[id])
		}
	}
	s := open(t, newStore(t, testShape, WriteOptions{}, docs))
	ids := []int64{-1, math.MinInt64, math.MaxInt64}
	for id := range want {
		ids = append(ids, id-1, id, id+1)
	}
	found := make([]Location, len(ids))
	if allocations := testing.AllocsPerRun(5, func() { must(t, s.Locate(ids, found)) }); allocations > 0 {
		t.Errorf("Locate allocates %v times", allocations)
	}
	for i, id := range ids {
		if _, ok := want[id]; ok != (found[i].Segment == 0) {
			t.Fatalf("id %d is at %+v", id, found[i])
		}
	}
	wantError(t, s.Locate(ids, nil), ErrInvalid)
}

func TestNames(t *testing.T) {
	// The last two have the same CRC-32C.
	names := append([]string{"7", "文書", strings.Repeat("x", MaxNameBytes)}, collidingNames()...)
	docs := makeDocs(len(names), 1, 0)
	for i := range docs {
		docs[i].Name = names[i]
	}
	dir := newStore(t, testShape, WriteOptions{Named: true}, docs[:4])
	_, err := open(t, dir).Resolve(names[4])
	wantError(t, err, ErrNotFound, names[4])

	replacement := makeDoc(testShape, 1, 1, 3)
	replacement.Name = names[1]
	update(t, dir, []Document{docs[4], replacement}, 0)
	want := contents{}.with(docs).with([]Document{replacement}, 0)
	must(t, want.in(t, dir))
	s := open(t, dir)
	for _, name := range []string{"7", "1", ""} {
		_, err = s.Resolve(name)
		wantError(t, err, ErrNotFound)
	}
	_, err = s.Name(0)
	wantError(t, err, ErrNotFound)
	must(t, compact(t.Context(), unsynced, dir, CompactOptions{}))
	must(t, want.in(t, dir))
}

func collidingNames() []string {
	seen := make(map[uint32]string)
	for i := uint64(1); ; i++ {
		name := fmt.Sprint(mix(i))
		if other, ok := seen[checksum([]byte(name))]; ok {
			return []string{other, name}
		}
		seen[checksum([]byte(name))] = name
	}
}

func TestNumericNames(t *testing.T) {
	s := open(t, newStore(t, testShape, WriteOptions{}, nil))
	if id, err := s.Resolve("0012"); id != 12 || err != nil {
		t.Fatal(id, err)
	}
	for _, name := range []string{"", "-1", "D12", "1.0", "9223372036854775808"} {
		_, err := s.Resolve(name)
		wantError(t, err, ErrNotFound, name, "whole numbers")
	}
}

func TestOpenRefusesOtherPaths(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, manifestFile)
	for _, bad := range []string{dir, path} {
		_, err := Open(bad)
		wantError(t, err, ErrNotStore, bad)
	}
	for text, kind := range map[string]error{
		"include *.py\n":                ErrNotStore,
		"gdsembed-store 4 anything\n":   ErrVersion,
		"gdsembed-store 1 00000000\n{}": ErrCorrupt,
	} {
		must(t, os.WriteFile(path, []byte(text), 0o666))
		_, err := Open(dir)
		wantError(t, err, kind, path)
		_, err = begin(t.Context(), unsynced, dir, BeginOptions{}, nil)
		wantError(t, err, kind, path)
	}
	_, err := Open(path)
	wantError(t, err, ErrNotStore)
	if files := list(t, dir); len(files) != 1 {
		t.Fatalf("left %v", files)
	}
}

func TestReadOnlyFolder(t *testing.T) {
	docs := makeDocs(5, 1, 0)
	dir := newStore(t, testShape, WriteOptions{}, docs)
	for _, name := range list(t, dir) {
		must(t, os.Chmod(filepath.Join(dir, name), 0o444))
	}
	must(t, os.Chmod(dir, 0o555))
	defer func() { must(t, os.Chmod(dir, 0o755)) }()
	must(t, contents{}.with(docs).in(t, dir))
	wantTidy(t, dir)
}

// uses calls every method that touches a snapshot's files.
func uses(t *testing.T, s *Store, doc Document) []error {
	s.Warm(t.Context())
	_, get := s.Get(doc.ID)
	_, name := s.Name(doc.ID)
	_, resolve := s.Resolve(doc.Name)
	var ids error
	for _, err := range s.IDs() {
		ids = err
	}
	return []error{get, name, resolve, ids, s.Locate([]int64{doc.ID}, make([]Location, 1))}
}

func TestCloseDuringUse(t *testing.T) {
	docs := withNames(makeDocs(50, 1, 0))
	s := open(t, newStore(t, testShape, WriteOptions{Named: true}, docs))
	var started, users sync.WaitGroup
	for i := range 8 {
		started.Add(1)
		users.Go(func() {
			started.Done()
			for closed := false; !closed; {
				damage, err := s.Verify(t.Context(), nil)
				for _, err := range append(uses(t, s, docs[i]), err) {
					if closed = err != nil; closed && !errors.Is(err, ErrClosed) || len(damage) > 0 {
						t.Error(err, damage)
					}
				}
			}
		})
	}
	started.Wait()
	for range s.IDs() {
		must(t, s.Close())
	}
	users.Wait()
	if errs := uses(t, s, docs[0]); slices.ContainsFunc(errs, func(err error) bool { return !errors.Is(err, ErrClosed) }) {
		t.Fatal(errs)
	}
}

// A reader that opens while files come and go sees whole commits: every document of one version.
func TestOpenDuringCompaction(t *testing.T) {
	t.Parallel()
	dir := newStore(t, testShape, WriteOptions{}, makeDocs(10, 1, 0))
	done := make(chan struct{})
	var reader sync.WaitGroup
	defer reader.Wait()
	defer close(done)
	reader.Go(func() {
		for {
			s, err := Open(dir)
			if err == nil {
				err = contents{}.with(makeDocs(10, 1, s.Info().Generation/2)).compare(t, s)
				s.Close()
			}
			if err != nil {
				t.Error(err)
				return
			}
			select {
			case <-done:
				return
			default:
			}
		}
	})
	for version := range uint64(80) {
		update(t, dir, makeDocs(10, 1, version+1))
		must(t, compact(t.Context(), unsynced, dir, CompactOptions{}))
	}
}
