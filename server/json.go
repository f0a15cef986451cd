package server

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/gdsembed/gdsembed/server/internal/check"

	"github.com/gdsembed/gdsembed/internal/flat"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/internal/view"
	"github.com/gdsembed/gdsembed/server/pb"
)

// The plain JSON routes, for curl. Each makes a call of the service.

const (
	maxJSONQueryBytes = 4 << 20
	maxJSONPutBytes   = 16 << 20
	maxJSONCandidates = 10_000
)

func jsonHandler[Request any](calls pb.EngineHandler, call func(context.Context, pb.EngineHandler, *Request) (any, error)) http.Handler {
	return answering(func(r *http.Request) (any, error) {
		request := new(Request)
		if err := decodeJSON(r.Body, request); err != nil {
			return nil, err
		}
		return call(r.Context(), calls, request)
	})
}

func infoHandler(calls pb.EngineHandler) http.Handler {
	return answering(func(r *http.Request) (any, error) {
		info, err := calls.Info(r.Context(), new(pb.InfoRequest))
		return json.RawMessage(info.GetInfoJson()), err
	})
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

// wire returns nil for a list that was left out.
func (d docIDs) wire() *pb.Ids {
	if d == nil {
		return nil
	}
	ids := &pb.Ids{Names: make([]string, len(d))}
	for i, id := range d {
		ids.Names[i] = string(id)
	}
	return ids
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

type jsonQuery struct {
	embedding
	TopK      integer  `json:"top_k"`
	CLSWeight *float32 `json:"cls_weight"`
	Shortlist integer  `json:"shortlist"`

	After        string `json:"after"`
	AllowPartial bool   `json:"allow_partial"`
}

func (q *jsonQuery) wire() (*pb.Vectors, error) {
	if len(q.CLS) == 0 && q.BOW == nil {
		return nil, invalid.Errorf("the query has neither cls nor bow")
	}
	v := new(pb.Vectors)
	return v, q.addTo(v)
}

type jsonHit struct {
	Doc   string  `json:"doc"`
	Score float32 `json:"score"`
	// Scored is false for a hit beyond depth. It is left out if every hit was scored.
	Scored *bool `json:"scored,omitempty"`
}

func jsonHits(found *pb.Hits, err error) (any, error) {
	hits := []jsonHit{}
	for i, name := range (flat.IDs{Numbers: found.GetIds().GetNumbers(), Names: found.GetIds().GetNames()}).Strings() {
		hits = append(hits, jsonHit{Doc: name, Score: found.Scores[i]})
		if len(found.Scored) > 0 {
			hits[i].Scored = &found.Scored[i]
		}
	}
	return struct {
		Hits          []jsonHit `json:"hits"`
		MissingShards []int32   `json:"missing_shards,omitempty"`
	}{hits, found.GetMissingShards()}, err
}

type jsonSearch struct {
	jsonQuery
	Exact   bool   `json:"exact"`
	Only    docIDs `json:"only"`
	Exclude docIDs `json:"exclude"`
}

func searchJSON(ctx context.Context, calls pb.EngineHandler, r *jsonSearch) (any, error) {
	query, err := r.wire()
	if err != nil {
		return nil, err
	}
	return jsonHits(calls.Search(ctx, &pb.SearchRequest{
		Queries: query, TopK: int64(r.TopK), ClsWeight: r.CLSWeight, Shortlist: int64(r.Shortlist), Exact: r.Exact, Only: r.Only.wire(), Exclude: r.Exclude.wire(),
		After: r.After, AllowPartial: r.AllowPartial,
	}))
}

type jsonRerank struct {
	jsonQuery
	Candidates  docIDs  `json:"candidates"`
	Depth       integer `json:"depth"`
	SkipMissing bool    `json:"skip_missing"`
}

func rerankJSON(ctx context.Context, calls pb.EngineHandler, r *jsonRerank) (any, error) {
	query, err := r.wire()
	if err = cmp.Or(check.Within("the number of candidates", int64(len(r.Candidates)), 0, maxJSONCandidates), err); err != nil {
		return nil, err
	}
	return jsonHits(calls.Rerank(ctx, &pb.RerankRequest{
		Queries: query, TopK: int64(r.TopK), ClsWeight: r.CLSWeight, Shortlist: int64(r.Shortlist), Depth: int64(r.Depth), SkipMissing: r.SkipMissing, Candidates: r.Candidates.wire(),
		After: r.After, AllowPartial: r.AllowPartial,
	}))
}

type jsonPut struct {
	Documents []struct {
		ID docID `json:"id"`
		embedding
	} `json:"documents"`
}

func putJSON(ctx context.Context, calls pb.EngineHandler, r *jsonPut) (any, error) {
	if r.Documents == nil {
		return nil, invalid.Errorf("documents is missing")
	}
	request := &pb.PutRequest{Ids: new(pb.Ids), Documents: new(pb.Vectors)}
	for i, doc := range r.Documents {
		err := doc.addTo(request.Documents)
		switch first := r.Documents[0]; {
		case doc.ID == "":
			err = invalid.Errorf("id is missing")
		case len(doc.CLS) == 0 && doc.BOW == nil:
			err = invalid.Errorf("it has neither cls nor bow")
		case len(doc.CLS) != len(first.CLS) || (doc.BOW == nil) != (first.BOW == nil):
			err = invalid.Errorf("it must have the same fields as the first document, and a cls of the same width")
		}
		if err != nil {
			return nil, fmt.Errorf("documents[%d]: %w", i, err)
		}
		request.Ids.Names = append(request.Ids.Names, string(doc.ID))
	}
	response, err := calls.Put(ctx, request)
	return struct {
		Put   int    `json:"put"`
		Token string `json:"token,omitempty"`
	}{len(r.Documents), response.GetToken()}, err
}

type jsonDelete struct {
	IDs         docIDs `json:"ids"`
	SkipMissing bool   `json:"skip_missing"`
}

func deleteJSON(ctx context.Context, calls pb.EngineHandler, r *jsonDelete) (any, error) {
	if r.IDs == nil {
		return nil, invalid.Errorf("ids is missing")
	}
	response, err := calls.Delete(ctx, &pb.DeleteRequest{Ids: r.IDs.wire(), SkipMissing: r.SkipMissing})
	return struct {
		Present []bool `json:"present"`
		Token   string `json:"token,omitempty"`
	}{append([]bool{}, response.GetPresent()...), response.GetToken()}, err
}
