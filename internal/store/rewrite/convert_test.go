package rewrite_test

import (
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/store"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
	"github.com/gdsembed/gdsembed/internal/store/rewrite"
	st "github.com/gdsembed/gdsembed/internal/store/storetest"
)

func TestConversionTakesInWhatIsCommittedMeanwhile(t *testing.T) {
	for _, name := range []string{"numeric", "adopted", "empty"} {
		dir, want := st.NewStore(t, st.Shape, store.WriteOptions{}, nil), st.Contents{}
		if name != "empty" {
			dir, want = st.CopyFixture(t, name), st.FixtureContents(name)
		}
		before, late := st.Open(t, dir), st.MakeDocs(3, 20, 7)
		st.Must(t, rewrite.Compact(t.Context(), st.Unsynced, dir, rewrite.CompactOptions{Encoding: manifest.Encoding4Bit, Force: true, Started: func() {
			st.Update(t, dir, late)
			st.Update(t, dir, nil, 20)
		}}))
		after, ids := st.Changed(t, before)
		st.Must(t, want.Compare(t, before))
		want = want.With(late, 20)
		st.Must(t, want.Compare(t, after))
		st.WantTidy(t, dir)
		if info := after.Info(); info.Encoding != manifest.Encoding4Bit || info.Format != manifest.LatestFormat || len(ids) < len(want) {
			t.Errorf("%s: %+v, with changes %v", name, info, ids)
		}
		st.Must(t, rewrite.Compact(t.Context(), st.Unsynced, dir, rewrite.CompactOptions{Encoding: manifest.Encoding4Bit}))
		st.Must(t, want.In(t, dir))
		for _, other := range []manifest.Encoding{manifest.EncodingFP16, manifest.Encoding2Bit, "3bit"} {
			st.WantError(t, rewrite.Compact(t.Context(), st.Unsynced, dir, rewrite.CompactOptions{Encoding: other}), base.ErrInvalid, string(other))
		}
	}
}

func TestAPoorConversionIsRefusedUnlessForced(t *testing.T) {
	shape := base.Shape{BOW: 32}
	docs := st.Topical(shape, 200, 0)
	grown := st.NewStore(t, shape, store.WriteOptions{}, nil)
	for part := range slices.Chunk(docs, 50) {
		st.Update(t, grown, part)
	}
	for word, dir := range map[string]string{"keeps only": grown, "96 documents": st.NewStore(t, shape, store.WriteOptions{}, docs[:95])} {
		before := st.Open(t, dir).Info()
		st.WantError(t, rewrite.Compact(t.Context(), st.Unsynced, dir, rewrite.CompactOptions{Encoding: manifest.Encoding1Bit}), base.ErrPoorRecall, word, "force")
		if after := st.Open(t, dir).Info(); after != before {
			t.Fatalf("%+v became %+v", before, after)
		}
		st.WantTidy(t, dir)
		st.Must(t, rewrite.Compact(t.Context(), st.Unsynced, st.CopyOf(t, dir), rewrite.CompactOptions{Encoding: manifest.EncodingInt8}))
		var warning error
		st.Must(t, rewrite.Compact(t.Context(), st.Unsynced, dir, rewrite.CompactOptions{Encoding: manifest.Encoding1Bit, Force: true, Warn: func(err error) { warning = err }}))
		if info := st.Open(t, dir).Info(); info.Encoding != manifest.Encoding1Bit || errors.Is(warning, base.ErrPoorRecall) != (dir == grown) {
			t.Errorf("%+v, with the warning %v", info, warning)
		}
	}
}

func TestAStoreOfSmallCommitsIsMeasured(t *testing.T) {
	shape := base.Shape{BOW: 32}
	docs := st.Topical(shape, 150, 1)
	for _, encoding := range st.Encodings {
		want := st.Open(t, st.NewStore(t, shape, store.WriteOptions{Encoding: encoding}, docs[:100])).Info().Recall
		dir := st.NewStore(t, shape, store.WriteOptions{Encoding: encoding}, nil)
		for part := range slices.Chunk(docs, 50) {
			st.Update(t, dir, part)
		}
		got := st.Open(t, dir).Info().Recall
		if math.Abs(got-want) > 0.1 {
			t.Errorf("%s: a recall of %v, and %v from the original values", encoding, got, want)
		}
	}
}
