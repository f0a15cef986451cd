package server

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/internal/view"
	"github.com/gdsembed/gdsembed/server/internal/wire"
	"github.com/gdsembed/gdsembed/server/pb"
)

// The plain JSON routes, for curl. Each makes one call of the collection.

const (
	maxJSONQueryBytes = 4 << 20
	maxJSONPutBytes   = 16 << 20
	maxJSONCandidates = 10_000
)

func jsonHandler[Request any](call func(context.Context, base.Collection, *Request) (any, error)) http.Handler {
	return answering(func(r *http.Request) (any, error) {
		request := new(Request)
		if err := decodeJSON(r.Body, request); err != nil {
			return nil, err
		}
		return call(r.Context(), storeOf(r.Context()).collection, request)
	})
}

func infoJSON(r *http.Request) (any, error) {
	description, err := storeOf(r.Context()).collection.Describe(r.Context())
	if err != nil {
		return nil, err
	}
	return description.Info, nil
}

func answering(answer func(*http.Request) (any, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := answer(r)
		var text []byte
		if err == nil {
			text, err = json.Marshal(body)
		}
		if err := ticketOf(r.Context()).finish(len(text), err); err != nil {
			replyError(w, r, err)
			return
		}
		replyText(w, http.StatusOK, text)
	})
}

func reply(w http.ResponseWriter, status int, body any) {
	text, _ := json.Marshal(body) // callers pass only strings and integers
	replyText(w, status, text)
}

func replyText(w http.ResponseWriter, status int, text []byte) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_, _ = w.Write(append(text, '\n')) // fails only if the client has gone
}

// embedding is a query's or a document's vectors.
type embedding struct {
	CLS numbers[float32]   `json:"cls"`
	BOW numbers[[]float32] `json:"bow"`
}

// addTo appends the embedding to v.
func (e embedding) addTo(v *pb.Vectors) error {
	addRow := func(field string, m *pb.Matrix, row []float32) error {
		if m.Width = cmp.Or(m.Width, int32(len(row))); len(row) != int(m.Width) || len(row) == 0 {
			return invalid.Errorf("%s has a vector of width %d, but all its vectors must have the same width, above 0", field, len(row))
		}
		m.Values = append(m.Values, view.Bytes(row)...)
		return nil
	}
	if len(e.CLS) > 0 {
		v.Cls = cmp.Or(v.Cls, new(pb.Matrix))
		if err := addRow("cls", v.Cls, e.CLS); err != nil {
			return err
		}
	}
	if e.BOW != nil {
		v.Bow, v.Lengths = cmp.Or(v.Bow, new(pb.Matrix)), append(v.Lengths, int32(len(e.BOW)))
	}
	for _, token := range e.BOW {
		if err := addRow("bow", v.Bow, token); err != nil {
			return err
		}
	}
	return nil
}

// jsonQuery is the body of a search or a re-rank, by field.
type jsonQuery map[string]json.RawMessage

// request converts the body. A field is either listed in own, or is a field of base.Request.
func (q jsonQuery) request(shape base.Shape, own map[string]any) (*base.Request, error) {
	request, query := new(base.Request), new(embedding)
	own["cls"], own["bow"] = &query.CLS, &query.BOW
	seen := map[string]bool{}
	for given, text := range q {
		name := strings.ToLower(given) // as the decoder does for the other routes
		if seen[name] {
			return nil, invalid.Errorf("the body has the field %s twice, in different letter cases", name)
		}
		seen[name] = true
		field := cmp.Or(own[name], wire.Field(request, name))
		if field == nil {
			return nil, invalid.Errorf("the body has the unknown field %.100q", given)
		}
		if err := decodeField(text, field); err != nil {
			return nil, invalid.Errorf("%s: %w", name, err)
		}
	}
	if len(query.CLS) == 0 && query.BOW == nil {
		return nil, invalid.Errorf("the query has neither cls nor bow")
	}
	vectors := new(pb.Vectors)
	err := query.addTo(vectors)
	request.Queries = wire.DecodeVectors(vectors, shape)
	return request, err
}

type jsonHit struct {
	Doc   string  `json:"doc"`
	Score float32 `json:"score"`
	// Scored is false for a hit beyond depth. It is left out if every hit was scored.
	Scored   *bool         `json:"scored,omitempty"`
	Metadata base.Metadata `json:"metadata,omitempty"`
}

func jsonHits(found *base.Result, err error) (any, error) {
	if err != nil {
		return nil, err
	}
	hits, allScored := []jsonHit{}, !slices.Contains(found.Scored, false)
	for i, name := range found.Keys.Strings() {
		hits = append(hits, jsonHit{Doc: name, Score: found.Scores[i]})
		if found.Metadata != nil {
			hits[i].Metadata = found.Metadata[i]
		}
		if !allScored {
			hits[i].Scored = &found.Scored[i]
		}
	}
	return struct {
		Hits          []jsonHit `json:"hits"`
		MissingShards []int32   `json:"missing_shards,omitempty"`
		*base.StageCounts
	}{hits, found.MissingShards, found.StagesOf(0)}, nil
}

func searchJSON(ctx context.Context, c base.Collection, body *jsonQuery) (any, error) {
	request, err := body.request(c.Schema().Shape, map[string]any{})
	if err != nil {
		return nil, err
	}
	return jsonHits(c.Query(ctx, request))
}

func rerankJSON(ctx context.Context, c base.Collection, body *jsonQuery) (any, error) {
	var candidates docIDs
	request, err := body.request(c.Schema().Shape, map[string]any{"candidates": &candidates})
	if err = cmp.Or(atMost("the number of candidates", len(candidates), maxJSONCandidates), err); err != nil {
		return nil, err
	}
	request.Candidates = []base.Keys{candidates.keys()}
	return jsonHits(c.Query(ctx, request))
}

// jsonWrite has the fields that every write takes.
type jsonWrite struct {
	IdempotencyKey string  `json:"idempotency_key"`
	Deadline       float64 `json:"deadline"`
}

func (w jsonWrite) mutation() *base.Mutation {
	return &base.Mutation{IdempotencyKey: w.IdempotencyKey, Deadline: w.Deadline}
}

// jsonReceipt is the answer to a write. Each route fills in the fields that apply.
type jsonReceipt struct {
	Put     *int   `json:"put,omitzero"`
	Present []bool `json:"present,omitzero"`
	Deleted *int64 `json:"deleted,omitzero"` // by the write's filter
	Token   string `json:"token,omitzero"`
}

func receiptOf(m *base.Mutation, receipt *base.Receipt) jsonReceipt {
	if m.DeleteWhere == nil {
		return jsonReceipt{Token: receipt.Token}
	}
	return jsonReceipt{Deleted: &receipt.Count, Token: receipt.Token}
}

type jsonPut struct {
	jsonWrite
	Documents []struct {
		ID       putID         `json:"id"`
		Metadata base.Metadata `json:"metadata"`
		embedding
	} `json:"documents"`
	Replace *base.Filter `json:"replace"`
}

func putJSON(ctx context.Context, c base.Collection, r *jsonPut) (any, error) {
	if r.Documents == nil {
		return nil, invalid.Errorf("documents is missing")
	}
	m, vectors := r.mutation(), new(pb.Vectors)
	for i, doc := range r.Documents {
		err := doc.addTo(vectors)
		switch first := r.Documents[0]; {
		case doc.ID.text == "":
			err = invalid.Errorf("id is missing")
		case len(doc.CLS) == 0 && doc.BOW == nil:
			err = invalid.Errorf("it has neither cls nor bow")
		case len(doc.CLS) != len(first.CLS) || (doc.BOW == nil) != (first.BOW == nil):
			err = invalid.Errorf("it must have the same fields as the first document, and a cls of the same width")
		}
		if err != nil {
			return nil, fmt.Errorf("documents[%d]: %w", i, err)
		}
		m.Puts.Append(doc.ID.key())
		m.Metadata = append(m.Metadata, doc.Metadata)
	}
	if !slices.ContainsFunc(m.Metadata, func(object base.Metadata) bool { return object != "" }) {
		m.Metadata = nil
	}
	m.Documents, m.DeleteWhere = wire.DecodeVectors(vectors, c.Schema().Shape), r.Replace
	receipt, err := c.Apply(ctx, m)
	if err != nil {
		return nil, err
	}
	answer := receiptOf(m, receipt)
	answer.Put = new(len(r.Documents))
	return answer, nil
}

type jsonDelete struct {
	jsonWrite
	IDs         docIDs       `json:"ids"`
	Where       *base.Filter `json:"where"`
	SkipMissing bool         `json:"skip_missing"`
}

func deleteJSON(ctx context.Context, c base.Collection, r *jsonDelete) (any, error) {
	if r.IDs == nil && r.Where == nil {
		return nil, invalid.Errorf("ids is missing, and so is where")
	}
	m := r.mutation()
	m.Deletes, m.DeleteWhere, m.SkipMissing = r.IDs.keys(), r.Where, r.SkipMissing
	receipt, err := c.Apply(ctx, m)
	if err != nil {
		return nil, err
	}
	answer := receiptOf(m, receipt)
	if r.IDs != nil {
		answer.Present = append([]bool{}, receipt.Deleted...)
	}
	return answer, nil
}
