package importer_test

import (
	"encoding/json"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/x448/float16"

	"github.com/gdsembed/gdsembed/index/importer"
)

func TestScoresAgreeWithFastPlaids(t *testing.T) {
	for _, dir := range []string{"testdata/plaid/2bit", "testdata/plaid/4bit"} {
		docs := must(drain(importer.OpenPlaid(importer.Plaid{Dir: dir})))
		var answers []struct {
			Query  [][]float64
			Scores map[int]float64
		}
		check(t, json.Unmarshal(must(os.ReadFile(dir+"/answers.json")), &answers))
		if len(docs) != 59 || len(answers) != 3 || len(answers[0].Scores) != 10 {
			t.Fatalf("%s: %d documents, and the answers %v", dir, len(docs), answers)
		}
		for _, answer := range answers {
			for id, want := range answer.Scores {
				var score float64
				for _, queryToken := range answer.Query {
					best := math.Inf(-1)
					for token := range slices.Chunk(docs[id].BOW, len(queryToken)) {
						var dot float64
						for i, value := range token {
							dot += queryToken[i] * float64(value.Float32())
						}
						best = max(best, dot)
					}
					score += best
				}
				if math.Abs(score-want) > 0.003 { // FastPlaid scores in fp16
					t.Errorf("%s: document %d scores %v, and in FastPlaid %v", dir, id, score, want)
				}
			}
		}
	}
}

func TestPlaidWithAnEmptiedChunk(t *testing.T) {
	scratch(t)
	check(t, os.CopyFS("x", os.DirFS("testdata/plaid/2bit")))
	want := outcome(importer.OpenPlaid(importer.Plaid{Dir: "x"}))
	check(t, os.Rename("x/doclens.0.json", "x/doclens.1.json"))
	writeFile(t, "x/doclens.0.json", "[]")
	writeFile(t, "x/metadata.json", `{"num_chunks": 2}`)
	writeArray[int64](t, "x/0.codes.npy", nil, 0)
	if got := outcome(importer.OpenPlaid(importer.Plaid{Dir: "x"})); got != want {
		t.Errorf("got %.200s\nwant %.200s", got, want)
	}
}

func TestPlaidFaults(t *testing.T) {
	var ids string
	for want, spoil := range map[string]func(){
		"not a FastPlaid index": func() { check(t, os.Remove("x/bucket_weights.npy")) },
		"for each of 9999 tokens": func() {
			writeFile(t, "x/doclens.0.json", "[9999]")
			writeFile(t, "x/metadata.json", `{"num_chunks": 1}`)
		},
		"part of a PyLate index":  func() { writeFile(t, "plaid_ids_to_documents_ids.pkl", ""); ids = "" },
		"names centroid":          func() { writeArray(t, "x/centroids.npy", make([]float16.Float16, 16), 1, 16) },
		"no such file":            func() { writeFile(t, "x/metadata.json", `{"num_chunks": 1000000000000}`) },
		"has 60 ids; expected 59": func() { writeFile(t, "ids.txt", strings.Repeat("1\n", 60)) },
	} {
		t.Run(want, func(t *testing.T) {
			scratch(t)
			check(t, os.CopyFS("x", os.DirFS("testdata/plaid/2bit")))
			ids = writeFile(t, "ids.txt", strings.Repeat("1\n", 59))
			spoil()
			_, err := drain(importer.OpenPlaid(importer.Plaid{Dir: "x", IDs: ids}))
			wantError(t, err, want)
		})
	}
}
