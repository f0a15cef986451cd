package segment_test

import (
	"errors"
	"math"
	"path/filepath"
	"testing"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/store"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
	"github.com/gdsembed/gdsembed/internal/store/segment"
	st "github.com/gdsembed/gdsembed/internal/store/storetest"
)

func TestEncodedStoresAreSmallAndKnowTheirLoss(t *testing.T) {
	t.Parallel()
	shape := base.Shape{BOW: 128}
	docs, previous := st.Topical(shape, 600, 0), 1.01
	for _, encoding := range st.Encodings {
		dir := filepath.Join(t.TempDir(), "store")
		w, err := store.Create(st.Unsynced, dir, shape, store.WriteOptions{Encoding: encoding})
		st.Must(t, err)
		st.Must(t, st.Commit(t, w, docs))
		st.Must(t, st.Contents{}.With(docs).In(t, dir))
		info := st.Open(t, dir).Info()
		warned := errors.Is(errors.Join(w.Warnings()...), base.ErrPoorRecall)
		if float64(info.DiskBytes) > 1.2*float64(info.VectorBytes) || info.Recall <= 0 || info.Recall >= previous || warned != (info.Recall < segment.PoorRecall) {
			t.Errorf("%+v, with warnings %v", info, w.Warnings())
		}
		previous = info.Recall
	}
	if previous >= segment.PoorRecall {
		t.Errorf("1 bit keeps %v of the ranking of noise", previous)
	}
}

func squaredError(t *testing.T, dir string, docs []base.Document) (sum float64) {
	s := st.Open(t, dir)
	for _, want := range docs {
		got, err := s.Get(want.ID)
		st.Must(t, err)
		for i, value := range want.BOW {
			sum += math.Pow(float64(value.Float32()-got.BOW[i].Float32()), 2)
		}
	}
	return sum
}

func TestAStoreThatStartsWithOneDocumentOrNoneIsNoWorse(t *testing.T) {
	shape := base.Shape{BOW: 48}
	docs := st.Topical(shape, 120, 1)
	atOnce := squaredError(t, st.NewStore(t, shape, store.WriteOptions{Encoding: manifest.Encoding2Bit}, docs), docs)
	for _, first := range [][]base.Document{nil, {st.MakeDoc(shape, 999, 0, 0)}, {st.MakeDoc(shape, 999, 0, 1)}} {
		dir := st.NewStore(t, shape, store.WriteOptions{Encoding: manifest.Encoding2Bit}, first)
		if recall := st.Open(t, dir).Info().Recall; recall != 0 {
			t.Errorf("a recall of %v was measured on %d documents", recall, len(first))
		}
		st.Update(t, dir, docs)
		st.Must(t, st.Contents{}.With(first).With(docs).In(t, dir))
		if grown := squaredError(t, dir, docs); grown > 1.1*atOnce || st.Open(t, dir).Info().Recall == 0 {
			t.Errorf("an error of %v against %v, in %+v", grown, atOnce, st.Open(t, dir).Info())
		}
	}
}
