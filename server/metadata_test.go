package server

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gdsembed/gdsembed/gds"
)

const threePassages = `{"documents": [{"id": 1, "bow": [[3, 1]], "metadata": {"file": "a", "n": 9007199254740993}},
	{"id": 2, "bow": [[2, 1]], "metadata": {"file": "a"}}, {"id": 3, "bow": [[1, 1]], "metadata": {"file": "b"}}]}`

func emptyRig(t *testing.T) *rig {
	return serveStore(t, filepath.Join(t.TempDir(), "store"), Options{Engine: gds.Options{Create: true}})
}

func TestMetadataThroughJSON(t *testing.T) {
	r := emptyRig(t)
	r.expect("POST /search", topQuery, 200, `{"hits":[]`)
	r.expect("POST /ids", `{}`, 200, `{"ids":[],"next":"","total":0}`)
	r.expect("POST /put", threePassages, 200, `{"put":3}`)
	r.expect("GET /info", "", 200, `"named":false`)
	r.expect("POST /search", `{"bow": [[1, 0]], "top_k": 1, "metadata": ["n"]}`, 200, `[{"doc":"1","score":3,"metadata":{"n":9007199254740993}}]`)
	r.expect("POST /update_metadata", `{"ids": [1, 9], "changes": {"n": null, "k": 1}, "skip_missing": true}`, 200, `{"present":[true,false]}`)
	r.expect("POST /update_metadata", `{"ids": [2, 3], "changes": [{"k": 2}, {"k": 3}]}`, 200, `{"present":[true,true]}`)
	r.expect("POST /metadata", `{"ids": [1, 9], "skip_missing": true}`, 200, `{"metadata":[{"file":"a","k":1},null]}`)
	r.expect("POST /ids", `{"where": {"k": 3}, "metadata": ["k"]}`, 200, `{"ids":["3"],"metadata":[{"k":3}],"next":"","total":1}`)
	r.expect("POST /put", `{"documents": [{"id": 2, "bow": [[5, 1]]}], "replace": {"file": "a"}}`, 200, `{"put":1,"deleted":1}`)
	r.expect("POST /delete", `{"where": {"file": "b"}}`, 200, `{"deleted":1}`)
	r.expect("POST /delete", `{"where": {}}`, 400, "empty")
	r.expect("POST /delete", `{"where": null}`, 400, "missing")
	r.expect("POST /put", `{"documents": [], "replace": {}}`, 400, "empty")
	r.expect("POST /put", `{"documents": [{"id": 4, "bow": [[5, 1]], "metadata": [1]}]}`, 400, "JSON object")
	r.expect("POST /search", `{"bow": [[1, 0]], "where": {"k": {"$like": 1}}}`, 400, "$like")
	r.expect("POST /search", `{"bow": [[1, 0]], "top_k": 1000, "group_by": "file", "group_size": 1000}`, 400, "group_size")
	r.expect("POST /count", `{"where": {"k": 2}}`, 200, `{"count":1}`)
	r.expect("POST /count", `{}`, 200, `{"count":1}`)
}

func TestTheMetadataOfAnAnswerIsLimited(t *testing.T) {
	r := newRig(t, Options{})
	r.expect("POST /update_metadata", fmt.Sprintf(`{"ids": ["d1"], "changes": {"text": %q}}`, strings.Repeat("x", 1e6)), 200, "")
	many := `"d1"` + strings.Repeat(`, "d1"`, 100)
	r.expect("POST /metadata", `{"ids": [`+many+`]}`, 400, "64 MiB")
	r.expect("POST /metadata", `{"ids": [`+many+`], "fields": ["n"]}`, 200, "[{},{},")
}

func TestFiltersAndGroupsThroughJSON(t *testing.T) {
	r := emptyRig(t)
	r.expect("POST /put", threePassages, 200, "")
	r.expect("POST /search", `{"bow": [[1, 0]], "where": {"file": "b"}}`, 200, `[{"doc":"3","score":1}]`)
	r.expect("POST /search", `{"bow": [[1, 0]], "group_by": "file"}`, 200, `[{"doc":"1","score":3},{"doc":"3","score":1}]`)
	r.expect("POST /rerank", `{"bow": [[1, 0]], "candidates": [3, 2], "min_score": 1.5}`, 200, `[{"doc":"2","score":2}]`)
}
