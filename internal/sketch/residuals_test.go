package sketch

import (
	"bytes"
	"errors"
	"math"
	"testing"
)

// residualsOf sketches one-token documents with far fewer centroids than there are documents.
func residualsOf(t *testing.T, count int) (*Codebook, []Document, *File, []byte) {
	const centroidCount = 16
	_, centroids := unitVectors(centroidCount)
	book := newCodebook(0, testWidth)
	book.setCentroids(centroids, 1)
	book.finish(0)
	tokens, _ := unitVectors(centroidCount + count)
	var documents []Document
	for _, token := range tokens[centroidCount:] {
		documents = append(documents, Document{BOW: token})
	}
	var sketch, residuals bytes.Buffer
	_, err := book.WriteFiles(t.Context(), Output{Sketch: &sketch, Residuals: &residuals, Salt: testSalt}, batchesOf(documents, 0), func(int64) {})
	check(t, err)
	file, err := ParseFile(sketch.Bytes(), testSalt, count, damagedFor)
	check(t, err)
	return book, documents, file, residuals.Bytes()
}

func TestResidualsEstimateBetterThanCentroids(t *testing.T) {
	book, documents, file, data := residualsOf(t, 200)
	residuals, err := ParseResiduals(data, testSalt, file, damagedFor)
	check(t, err)
	var byCentroids, byResiduals float64 // sums of squared errors
	for _, query := range documents[:20] {
		q := queryOf(book, query, 0)
		q.PrepareSigns()
		q.FillSigns(0)
		for i, doc := range documents {
			var exact float32
			for k, value := range doc.BOW {
				exact += value.Float32() * query.BOW[k].Float32()
			}
			estimate, err := q.Estimate(&file.Blocks[0], i)
			check(t, err)
			refined, err := q.Refine(&file.Blocks[0], residuals, i)
			check(t, err)
			byCentroids += math.Pow(float64(estimate-exact), 2)
			byResiduals += math.Pow(float64(refined-exact), 2)
		}
	}
	if !(byResiduals < byCentroids/2) {
		t.Errorf("squared errors: %.1f by residuals, and %.1f by centroids", byResiduals, byCentroids)
	}
}

func TestEveryFlippedByteOfResidualsIsNoticed(t *testing.T) {
	const count = 20
	_, _, file, data := residualsOf(t, count)
	for i := range data {
		data[i] ^= 0x10
		residuals, err := ParseResiduals(data, testSalt, file, damagedFor)
		for doc := 0; doc < count && err == nil; doc++ {
			_, err = residuals.Blocks[0].row(doc)
		}
		if !errors.Is(err, errDamaged) {
			t.Fatalf("byte %d of %d: %v", i, len(data), err)
		}
		data[i] ^= 0x10
	}
}
