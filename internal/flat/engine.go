package flat

import (
	"context"
	"slices"

	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/invalid"
)

// Engine is an engine that takes either kind of id, and returns the store's own kind.
type Engine struct {
	*gds.Engine
	Shape index.Shape
	Named bool
}

// Open is gds.Open.
func Open(dir string, options gds.Options) (*Engine, error) {
	engine, err := gds.Open(dir, options)
	if err != nil {
		return nil, err
	}
	info := engine.Info().Store
	return &Engine{engine, info.Shape, info.Named}, nil
}

// Hits are the hits of some queries, one query's after another's.
type Hits struct {
	Lengths []int32 // how many each query has
	IDs     IDs
	Scores  []float32
	Scored  []bool
}

// newHits makes room for the hits of some lists.
func newHits[H any](lists [][]H) Hits {
	lengths, total := make([]int32, len(lists)), 0
	for i, list := range lists {
		lengths[i] = int32(len(list))
		total += len(list)
	}
	return Hits{lengths, IDs{Numbers: make([]int64, 0, total)}, make([]float32, 0, total), make([]bool, 0, total)}
}

func (h *Hits) add(hit gds.Hit) {
	h.Scores, h.Scored = append(h.Scores, hit.Score), append(h.Scored, hit.Scored)
}

func numberedHits(lists [][]gds.Hit, err error) (Hits, error) {
	h := newHits(lists)
	for _, list := range lists {
		for _, hit := range list {
			h.IDs.Numbers = append(h.IDs.Numbers, hit.ID)
			h.add(hit)
		}
	}
	return h, err
}

func (e *Engine) namedHits(lists [][]gds.NamedHit, err error) (Hits, error) {
	h := newHits(lists)
	for _, list := range lists {
		for _, hit := range list {
			if e.Named {
				h.IDs.Names = append(h.IDs.Names, hit.Name)
			} else {
				h.IDs.Numbers = append(h.IDs.Numbers, hit.ID)
			}
			h.add(hit.Hit)
		}
	}
	return h, err
}

// asGiven reports whether ids are the numbers that the engine itself uses.
func (e *Engine) asGiven(ids IDs) bool { return !e.Named && ids.Names == nil }

// Numbers returns the engine's numbers for ids, and -1 for a string id that the store lacks.
func (e *Engine) Numbers(ids IDs) ([]int64, error) {
	if e.asGiven(ids) {
		return ids.Numbers, nil
	}
	return e.Resolve(ids.Strings())
}

// KnownNumbers is Numbers for calls that fail on an unknown id, which the error then names.
func (e *Engine) KnownNumbers(ids IDs) ([]int64, error) {
	numbers, err := e.Numbers(ids)
	if e.asGiven(ids) || err != nil {
		return numbers, err
	}
	if i := slices.Index(numbers, -1); i >= 0 {
		return nil, &gds.DocumentError{ID: -1, Name: ids.Strings()[i], Err: gds.ErrNotFound}
	}
	return numbers, nil
}

// KnownLengths is KnownNumbers with each document's number of tokens.
func (e *Engine) KnownLengths(ids IDs) (numbers []int64, lengths []int32, err error) {
	if numbers, err = e.KnownNumbers(ids); err != nil {
		return nil, nil, err
	}
	lengths, err = e.Lengths(numbers)
	return numbers, lengths, err
}

// Set returns ids as a search's filter.
func (e *Engine) Set(ids IDs) *gds.IDSet {
	if e.asGiven(ids) {
		return &gds.IDSet{IDs: ids.Numbers}
	}
	return &gds.IDSet{Names: ids.Strings()}
}

// requireTokens refuses a query without the only part that the store has. Every score would be 0.
func (e *Engine) requireTokens(queries []gds.Query) error {
	if e.Shape.CLS == 0 && slices.ContainsFunc(queries, func(q gds.Query) bool { return q.BOW == nil }) {
		return invalid.Errorf("the query has no bow, and the store has only token vectors")
	}
	return nil
}

// Search is gds.Engine.SearchBatch.
func (e *Engine) Search(ctx context.Context, queries []gds.Query, options gds.SearchOptions) (Hits, error) {
	if err := e.requireTokens(queries); err != nil {
		return Hits{}, err
	}
	if e.Named {
		return e.namedHits(e.SearchBatchNames(ctx, queries, options))
	}
	return numberedHits(e.SearchBatch(ctx, queries, options))
}

// Rerank is gds.Engine.RerankBatch. Each query has so many of the candidates as lengths says.
func (e *Engine) Rerank(ctx context.Context, queries []gds.Query, candidates IDs, lengths []int32, options gds.RerankOptions) (Hits, error) {
	if err := e.requireTokens(queries); err != nil {
		return Hits{}, err
	}
	if e.asGiven(candidates) {
		lists, err := Split(candidates.Numbers, lengths, "candidates")
		if err != nil {
			return Hits{}, err
		}
		return numberedHits(e.RerankBatch(ctx, queries, lists, options))
	}
	lists, err := Split(candidates.Strings(), lengths, "candidates")
	if err != nil {
		return Hits{}, err
	}
	return e.namedHits(e.RerankBatchNames(ctx, queries, lists, options))
}

// Finish is gds.Prefetch.Finish, for a prefetch that was started with these options.
func (e *Engine) Finish(ctx context.Context, prefetch *gds.Prefetch, candidates IDs, options gds.RerankOptions) (Hits, gds.PrefetchReport, error) {
	numbers, err := e.Numbers(candidates)
	if err != nil {
		return Hits{}, gds.PrefetchReport{}, err
	}
	names := map[int64]string{}
	if !e.asGiven(candidates) {
		for i, name := range candidates.Strings() {
			if numbers[i] < 0 && name != Filler && !options.SkipMissing {
				return Hits{}, gds.PrefetchReport{}, &gds.DocumentError{ID: -1, Name: name, Err: gds.ErrNotFound}
			}
			names[numbers[i]] = name
		}
	}
	hits, report, err := prefetch.Finish(ctx, numbers)
	named := make([]gds.NamedHit, len(hits))
	for i, hit := range hits {
		named[i] = gds.NamedHit{Name: names[hit.ID], Hit: hit}
	}
	found, err := e.namedHits([][]gds.NamedHit{named}, err)
	return found, report, err
}

// Explain is gds.Engine.Explain, for one id. It returns each match's token and similarity.
func (e *Engine) Explain(ctx context.Context, query gds.Query, id IDs) (tokens []int32, similarities []float32, err error) {
	if id.Len() != 1 {
		return nil, nil, invalid.Errorf("%d ids, where one is expected", id.Len())
	}
	numbers, err := e.KnownNumbers(id)
	if err != nil {
		return nil, nil, err
	}
	matches, err := e.Engine.Explain(ctx, query, numbers[0])
	for _, match := range matches {
		tokens, similarities = append(tokens, int32(match.Token)), append(similarities, match.Similarity)
	}
	return tokens, similarities, err
}

// Order is the order of records that a flag asks for.
func Order(cluster bool) index.Order {
	if cluster {
		return index.OrderCluster
	}
	return index.OrderGiven
}
