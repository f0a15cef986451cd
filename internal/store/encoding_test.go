package store

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/x448/float16"
)

// topical returns documents whose tokens are drawn round a few centres, as real ones are, or with no
// spread round 0.
func topical(shape Shape, count int, spread float64) (docs []Document) {
	random := rand.New(rand.NewPCG(1, 2))
	for id := range int64(count) {
		doc := makeDoc(shape, id, 0, 20+random.IntN(110))
		for i := range doc.BOW {
			centre := rand.New(rand.NewPCG(uint64(id%16), uint64(i%(8*shape.BOW)))).NormFloat64()
			doc.BOW[i] = float16.Fromfloat32(float32(spread*centre + random.NormFloat64()))
		}
		docs = append(docs, doc)
	}
	return docs
}

func TestEncodedStoresAreSmallAndKnowTheirLoss(t *testing.T) {
	t.Parallel()
	shape := Shape{BOW: 128}
	docs, previous := topical(shape, 600, 0), 1.01
	for _, encoding := range encodings {
		dir := filepath.Join(t.TempDir(), "store")
		w, err := create(unsynced, dir, shape, WriteOptions{Encoding: encoding})
		must(t, err)
		must(t, commit(t, w, docs))
		must(t, contents{}.with(docs).in(t, dir))
		info := open(t, dir).Info()
		warned := errors.Is(errors.Join(w.Warnings()...), ErrPoorRecall)
		if float64(info.DiskBytes) > 1.2*float64(info.VectorBytes) || info.Recall <= 0 || info.Recall >= previous || warned != (info.Recall < poorRecall) {
			t.Errorf("%+v, with warnings %v", info, w.Warnings())
		}
		previous = info.Recall
	}
	if previous >= poorRecall {
		t.Errorf("1 bit keeps %v of the ranking of noise", previous)
	}
}

func squaredError(t *testing.T, dir string, docs []Document) (sum float64) {
	s := open(t, dir)
	for _, want := range docs {
		got, err := s.Get(want.ID)
		must(t, err)
		for i, value := range want.BOW {
			sum += math.Pow(float64(value.Float32()-got.BOW[i].Float32()), 2)
		}
	}
	return sum
}

func TestAStoreThatStartsWithOneDocumentOrNoneIsNoWorse(t *testing.T) {
	shape := Shape{BOW: 48}
	docs := topical(shape, 120, 1)
	atOnce := squaredError(t, newStore(t, shape, WriteOptions{Encoding: Encoding2Bit}, docs), docs)
	for _, first := range [][]Document{nil, {makeDoc(shape, 999, 0, 0)}, {makeDoc(shape, 999, 0, 1)}} {
		dir := newStore(t, shape, WriteOptions{Encoding: Encoding2Bit}, first)
		if recall := open(t, dir).Info().Recall; recall != 0 {
			t.Errorf("a recall of %v was measured on %d documents", recall, len(first))
		}
		update(t, dir, docs)
		must(t, contents{}.with(first).with(docs).in(t, dir))
		if grown := squaredError(t, dir, docs); grown > 1.1*atOnce || open(t, dir).Info().Recall == 0 {
			t.Errorf("an error of %v against %v, in %+v", grown, atOnce, open(t, dir).Info())
		}
	}
}

func TestConversionTakesInWhatIsCommittedMeanwhile(t *testing.T) {
	for _, name := range []string{"numeric", "adopted", "empty"} {
		dir, want := newStore(t, testShape, WriteOptions{}, nil), contents{}
		if name != "empty" {
			dir, want = copyFixture(t, name), fixtureContents(name)
		}
		before, late := open(t, dir), makeDocs(3, 20, 7)
		must(t, compact(t.Context(), unsynced, dir, CompactOptions{Encoding: Encoding4Bit, Force: true, Started: func() {
			update(t, dir, late)
			update(t, dir, nil, 20)
		}}))
		after, ids := changed(t, before)
		must(t, want.compare(t, before))
		want = want.with(late, 20)
		must(t, want.compare(t, after))
		wantTidy(t, dir)
		if info := after.Info(); info.Encoding != Encoding4Bit || info.Format != latestFormat || len(ids) < len(want) {
			t.Errorf("%s: %+v, with changes %v", name, info, ids)
		}
		must(t, compact(t.Context(), unsynced, dir, CompactOptions{Encoding: Encoding4Bit}))
		must(t, want.in(t, dir))
		for _, other := range []Encoding{EncodingFP16, Encoding2Bit, "3bit"} {
			wantError(t, compact(t.Context(), unsynced, dir, CompactOptions{Encoding: other}), ErrInvalid, string(other))
		}
	}
}

func TestWhatThisBuildDoesNotKnowIsRefusedByName(t *testing.T) {
	for word, edit := range map[string][2]string{"3bit": {"2bit", "3bit"}, "hologram": {`"model"`, `"hologram"`}} {
		path := filepath.Join(copyFixture(t, "2bit"), manifestFile)
		data, err := os.ReadFile(path)
		must(t, err)
		_, body, _ := bytes.Cut(bytes.Replace(data, []byte(edit[0]), []byte(edit[1]), 1), []byte("\n"))
		must(t, os.WriteFile(path, fmt.Appendf(nil, "%s\n%s", manifestLine(2, body), body), 0o666))
		_, err = Open(filepath.Dir(path))
		wantError(t, err, ErrVersion, word)
	}
	_, err := create(unsynced, t.TempDir(), testShape, WriteOptions{Encoding: "3bit"})
	wantError(t, err, ErrInvalid, "3bit")
	_, err = create(unsynced, t.TempDir(), Shape{CLS: 8}, WriteOptions{Encoding: Encoding1Bit})
	wantError(t, err, ErrInvalid, "token vectors")
}

func TestAStoreOfFormat1TakesWhatLaterFormatsAdded(t *testing.T) {
	spaced := withSpacedNames([]Document{makeDoc(testShape, 11, 0, 1)})
	for name, change := range map[string]func(*Writer) error{
		"name":     func(w *Writer) error { return w.Put(spaced[0]) },
		"model":    func(w *Writer) error { return w.SetModel("m") },
		"position": func(w *Writer) error { return w.SetPosition(Position{Log: "log", Sequence: 3}) },
	} {
		dir, want := copyFixture(t, "named"), fixtureContents("named")
		for _, end := range []func(*Writer) error{(*Writer).Abort, func(w *Writer) error { return w.Commit(t.Context()) }} {
			if info := open(t, dir).Info(); info.Format != 1 || info.Model != "" || info.Position != (Position{}) {
				t.Fatalf("before the commit: %+v", info)
			}
			w, err := begin(t.Context(), unsynced, dir, BeginOptions{}, nil)
			must(t, err)
			must(t, errors.Join(change(w), end(w)))
		}
		if name == "name" {
			want = want.with(spaced)
		}
		update(t, dir, nil, 0)
		must(t, compact(t.Context(), unsynced, dir, CompactOptions{}))
		must(t, want.with(nil, 0).in(t, dir))
		if info := open(t, dir).Info(); info.Format != latestFormat || (info.Model == "m") != (name == "model") || (info.Position.Sequence == 3) != (name == "position") {
			t.Errorf("%s: %+v", name, info)
		}
	}
}

func TestAnotherModelIsRefused(t *testing.T) {
	labelled, unlabelled := copyFixture(t, "int8"), copyFixture(t, "numeric")
	must(t, errors.Join(open(t, labelled).CheckModel("example/model"), open(t, labelled).CheckModel("")))
	for _, dir := range []string{labelled, unlabelled} {
		_, err := begin(t.Context(), unsynced, dir, BeginOptions{Model: "other"}, nil)
		wantError(t, err, ErrWrongModel, "other")
		wantError(t, err, ErrInvalid)
		wantTidy(t, dir)
	}
}

func TestAPoorConversionIsRefusedUnlessForced(t *testing.T) {
	shape := Shape{BOW: 32}
	docs := topical(shape, 200, 0)
	grown := newStore(t, shape, WriteOptions{}, nil)
	for part := range slices.Chunk(docs, 50) {
		update(t, grown, part)
	}
	for word, dir := range map[string]string{"keeps only": grown, "96 documents": newStore(t, shape, WriteOptions{}, docs[:95])} {
		before := open(t, dir).Info()
		wantError(t, compact(t.Context(), unsynced, dir, CompactOptions{Encoding: Encoding1Bit}), ErrPoorRecall, word, "force")
		if after := open(t, dir).Info(); after != before {
			t.Fatalf("%+v became %+v", before, after)
		}
		wantTidy(t, dir)
		must(t, compact(t.Context(), unsynced, copyOf(t, dir), CompactOptions{Encoding: EncodingInt8}))
		var warning error
		must(t, compact(t.Context(), unsynced, dir, CompactOptions{Encoding: Encoding1Bit, Force: true, Warn: func(err error) { warning = err }}))
		if info := open(t, dir).Info(); info.Encoding != Encoding1Bit || errors.Is(warning, ErrPoorRecall) != (dir == grown) {
			t.Errorf("%+v, with the warning %v", info, warning)
		}
	}
}

func TestAStoreOfSmallCommitsIsMeasured(t *testing.T) {
	shape := Shape{BOW: 32}
	docs := topical(shape, 150, 1)
	for _, encoding := range encodings {
		want := open(t, newStore(t, shape, WriteOptions{Encoding: encoding}, docs[:100])).Info().Recall
		dir := newStore(t, shape, WriteOptions{Encoding: encoding}, nil)
		for part := range slices.Chunk(docs, 50) {
			update(t, dir, part)
		}
		got := open(t, dir).Info().Recall
		if math.Abs(got-want) > 0.1 {
			t.Errorf("%s: a recall of %v, and %v from the original values", encoding, got, want)
		}
	}
}
