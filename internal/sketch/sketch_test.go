package sketch

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/x448/float16"
)

const (
	testWidth = 24
	testSalt  = 7
)

var errDamaged = errors.New("damaged")

func damagedFor(format string, args ...any) error {
	return fmt.Errorf("%w: %s", errDamaged, fmt.Sprintf(format, args...))
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// unitVectors returns random ones, both as fp16 and as centroids.
func unitVectors(count int) (halves [][]float16.Float16, centroids *vectors) {
	random := rand.New(rand.NewPCG(1, 2))
	padded := len(newCodebook(0, testWidth).centre)
	centroids = &vectors{width: padded}
	vector, origin := make([]float32, padded), make([]float32, padded)
	for range count {
		for i := range testWidth {
			vector[i] = float32(random.NormFloat64())
		}
		norm, row := length(vector), make([]float16.Float16, testWidth)
		for i := range row {
			vector[i] /= norm
			row[i] = float16.Fromfloat32(vector[i])
		}
		halves = append(halves, row)
		centroids.add(vector, origin)
	}
	return halves, centroids
}

func batchesOf(documents []Document, workers int) Batches {
	return Batches{Workers: workers, All: func(yield func(Batch, error) bool) {
		for batch := range slices.Chunk(documents, 8192) {
			if !yield(func() ([]Document, error) { return batch, nil }, nil) {
				return
			}
		}
	}}
}

// sketchOf makes documents of two tokens that lie on centroids. The first serves as the CLS vector too.
func sketchOf(t testing.TB, centroidCount, documentCount int) (*Codebook, []Document, []byte) {
	words, centroids := unitVectors(centroidCount)
	book := newCodebook(testWidth, testWidth)
	book.setCentroids(centroids, 2)
	book.finish(0)
	documents := make([]Document, documentCount)
	for i := range documents {
		first, second := words[i%centroidCount], words[(i*31+i/centroidCount+1)%centroidCount]
		documents[i] = Document{CLS: first, BOW: slices.Concat(first, second)}
	}
	var file bytes.Buffer
	_, err := book.WriteFiles(t.Context(), Output{Sketch: &file, Salt: testSalt}, batchesOf(documents, 0), func(int64) {})
	check(t, err)
	return book, documents, file.Bytes()
}

func queryOf(book *Codebook, doc Document, clsWeight float32) *Query {
	var q Query
	cls := make([]float32, len(doc.CLS))
	for i, value := range doc.CLS {
		cls[i] = value.Float32()
	}
	q.Reset(book, cls, doc.BOW, clsWeight)
	for piece := range q.Pieces() {
		q.ScoreCentroids(piece)
	}
	for panel := range q.Panels() {
		q.Probe(panel, 8)
	}
	return &q
}

func TestManyCentroidsAndSeveralBlocks(t *testing.T) {
	const count = BlockDocuments + 5000
	book, documents, data := sketchOf(t, count, count)
	file, err := ParseFile(data, testSalt, count, damagedFor)
	check(t, err)
	if book.CodeBytes() != 3 || len(file.Blocks) != 2 || !file.Blocks[0].HasLists() || file.Blocks[1].HasLists() {
		t.Fatalf("codes of %d bytes, in %d blocks", book.CodeBytes(), len(file.Blocks))
	}
	tally := new(Tally)
	for position := 0; position < count; position += 997 {
		q := queryOf(book, documents[position], 0)
		block, doc := file.Find(position)
		estimate, err := q.Estimate(block, doc)
		check(t, err)
		// A token's own centroid may lie outside the cells that it searches, and then a near one stands in.
		if estimate < 1.4 || estimate > 2.1 {
			t.Errorf("document %d scores %v against itself, and has two unit tokens", position, estimate)
		}
		gathered := !block.HasLists()
		check(t, q.Gather(&file.Blocks[0], tally, 100, 0, func(found int, _ float32) float32 {
			gathered = gathered || found == doc
			return 0
		}))
		if !gathered {
			t.Errorf("document %d is not in the lists of its own tokens", position)
		}
	}
}

func TestEveryFlippedByteOfAFileIsNoticed(t *testing.T) {
	const count = 70
	_, _, data := sketchOf(t, 16, count)
	for i := range data {
		data[i] ^= 0x10
		file, err := ParseFile(data, testSalt, count, damagedFor)
		if err == nil {
			err = file.Blocks[0].Verify()
		}
		if !errors.Is(err, errDamaged) {
			t.Fatalf("byte %d of %d: %v", i, len(data), err)
		}
		data[i] ^= 0x10
	}
	if _, err := ParseFile(data, testSalt+1, count, damagedFor); !errors.Is(err, errDamaged) {
		t.Errorf("another segment's file: %v", err)
	}
}

func TestTrainingFindsTheWordsOnAnyNumberOfWorkers(t *testing.T) {
	words, _ := unitVectors(50)
	documents := make([]Document, 20_000)
	for i := range documents {
		documents[i].BOW = words[rand.IntN(len(words))]
	}
	var files [2]bytes.Buffer
	for i, workers := range []int{1, 3} {
		all := batchesOf(documents, workers)
		corpus := Corpus{Width: testWidth, Documents: 20_000, Tokens: 20_000, Sample: func(float64, uint64) Batches { return all }}
		book, err := Train(t.Context(), corpus, 1000, func(_, _ int64) {})
		check(t, err)
		distance, err := book.Error(t.Context(), all)
		check(t, err)
		if distance > 0.01 || book.Centroids() > 2*len(words) {
			t.Errorf("%d centroids for %d words, at a distance of %v", book.Centroids(), len(words), distance)
		}
		check(t, book.Write(&files[i]))
	}
	if !bytes.Equal(files[0].Bytes(), files[1].Bytes()) {
		t.Error("the centroids depend on the number of workers")
	}
}

// FuzzFiles holds that forged files, whose checksums may well be right, cause errors and no panic.
func FuzzFiles(f *testing.F) {
	const count = 70
	book, documents, data := sketchOf(f, 16, count)
	var centroids bytes.Buffer
	check(f, book.Write(&centroids))
	f.Add(centroids.Bytes(), data)
	f.Fuzz(func(t *testing.T, centroids, data []byte) {
		book, err := ParseCodebook(centroids, testWidth, testWidth, 0.1)
		if err != nil {
			return
		}
		_, err = book.WriteFiles(t.Context(), Output{io.Discard, io.Discard, testSalt}, batchesOf(documents, 1), func(int64) {})
		check(t, err)
		file, err := ParseFile(data, testSalt, count, damagedFor)
		if err == nil {
			q := queryOf(book, documents[0], 0.5)
			err = q.Gather(&file.Blocks[0], new(Tally), 100, -math.MaxFloat32, func(doc int, _ float32) float32 {
				if _, err := q.Estimate(&file.Blocks[0], doc); err != nil && !errors.Is(err, errDamaged) {
					t.Fatal(err)
				}
				return -math.MaxFloat32
			})
		}
		if err != nil && !errors.Is(err, errDamaged) {
			t.Fatal(err)
		}
	})
}
