package gds

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/gdsembed/gdsembed/index"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
)

func TestEveryCallSeesAnotherEnginesCommit(t *testing.T) {
	c, r := newCorpus(t, tiny, 20, 3), seeded(1)
	writer, reader, pinned := c.open(t, Options{}), c.open(t, Options{CacheBytes: 1 << 20}), c.open(t, Options{ManualRefresh: true})
	first := c.clone()
	// Manifests of one size follow each other quickly, and a file system would reuse their inodes.
	for range 20 {
		for range 1 + r.IntN(3) {
			dt.Check(t, writer.Put(t.Context(), []index.Document{c.expect(randomDoc(r, tiny, 7, 2))}))
		}
		c.mustRead(t, reader, []int64{7})
	}
	dt.Check(t, writer.Delete(t.Context(), []int64{7}))
	if documents := reader.Info().Store.Documents; documents != 19 {
		t.Errorf("Info counts %d documents", documents)
	}
	wantDocumentError(t, second(reader.Read(t.Context(), []int64{7})), 7, ErrNotFound)

	first.mustRead(t, pinned, []int64{7})
	dt.Check(t, pinned.Refresh())
	wantDocumentError(t, second(pinned.Read(t.Context(), []int64{7})), 7, ErrNotFound)
}

func TestReadsGoOnWhileTheStoreIsAwayFromItsPath(t *testing.T) {
	c, stranger := newCorpus(t, tiny, 20, 3), newCorpus(t, tiny, 5, 3)
	e, aside := c.open(t, Options{}), c.dir+".aside"
	dt.Check(t, os.Rename(c.dir, aside))
	c.mustRead(t, e, span(0, 20))
	dt.Check(t, os.Rename(stranger.dir, c.dir))
	c.mustRead(t, e, span(0, 20))

	dt.Check(t, errors.Join(os.Rename(c.dir, stranger.dir), os.Rename(aside, c.dir)))
	dt.Check(t, c.open(t, Options{}).Delete(t.Context(), []int64{3}))
	wantDocumentError(t, second(e.Read(t.Context(), []int64{3})), 3, ErrNotFound)
}

func TestACommitThatCannotBeOpenedFailsTheCall(t *testing.T) {
	c := newCorpus(t, tiny, 20, 3)
	e := c.open(t, Options{})
	dt.Check(t, c.open(t, Options{}).Delete(t.Context(), []int64{3}))
	manifest := filepath.Join(c.dir, "MANIFEST")
	flipBit(t, manifest, 100)
	if err := second(e.Read(t.Context(), []int64{3})); !errors.Is(err, ErrCorrupt) {
		t.Errorf("reading a deleted document, with a damaged manifest: %v", err)
	}
	flipBit(t, manifest, 100)
	c.mustRead(t, e, []int64{4})
}

// BenchmarkIdleCheck gives what a call pays for looking for new commits, when there is none.
func BenchmarkIdleCheck(b *testing.B) {
	e := newCorpus(b, tiny, 20, 3).open(b, Options{})
	for b.Loop() {
		dt.Check(b, e.catchUp(b.Context()))
	}
}
