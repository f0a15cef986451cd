// Package hostsketch makes passes over a store's sketch on the host, as package gpusketch does on a GPU:
//
//	score the centroids ─▶ gather from the best ones' lists ─▶ estimate by centroids ─▶ refine by residuals
package hostsketch

import (
	"math"
	"slices"
	"sync"

	"github.com/bits-and-blooms/bitset"
	"github.com/gdsembed/gdsembed/internal/collector"
	"github.com/gdsembed/gdsembed/internal/score"
	"github.com/gdsembed/gdsembed/internal/sketch"
	"github.com/gdsembed/gdsembed/internal/store"
)

const (
	// Against one panel, a piece of work estimates or refines this many documents. That takes about 40 µs, so
	// the workers finish a short stage at nearly the same time.
	estimatedEach = 192
	refinedEach   = 32
	// keptBytes is the most memory that a Query keeps for the next one.
	keptBytes = 16 << 20
)

var (
	unlisted  = float32(math.Inf(1)) // the rough score of a document that did not come from the lists
	unrefined = float32(math.NaN())
)

// Source is a snapshot's sketch, and the workers that search it.
type Source struct {
	Store *store.Store
	*store.Sketch
	// Each runs pieces of work, several at once, until one fails.
	Each func(pieces int, do func(piece int) error) error
}

// Query is one query with its scores for every centroid. Only one goroutine may use it at a time.
type Query struct {
	*Source
	query sketch.Query
}

var queries = sync.Pool{New: func() any { return new(Query) }}

// Start scores the centroids for a query. Call Finish afterwards, whatever the error.
func (s *Source) Start(query score.Query, clsWeight float32) (*Query, error) {
	q := queries.Get().(*Query)
	q.Source = s
	q.query.Reset(s.Codebook, query.CLS, query.Tokens, clsWeight)
	signPanels := 0
	if s.Residuals != nil && q.query.Panels() > 0 {
		q.query.PrepareSigns()
		signPanels = q.query.Panels()
	}
	return q, s.Each(signPanels+q.query.Pieces(), func(piece int) error {
		if piece < signPanels {
			q.query.FillSigns(piece)
		} else {
			q.query.ScoreCentroids(piece - signPanels)
		}
		return nil
	})
}

// Rounded returns the query as the estimates use it.
func (q *Query) Rounded() *sketch.Rounded { return &q.query.Rounded }

// Finish lets go of the query.
func (q *Query) Finish() {
	q.Source = nil
	q.query.Release(keptBytes)
	queries.Put(q)
}

// block is one of a segment's blocks.
type block struct {
	*sketch.Block
	first int // its first ordinal
}

// Rank makes one pass. It returns every document that it estimates, unless those are very many more than
// breadth.Kept. allowed is nil if every ordinal is.
func (q *Query) Rank(breadth sketch.Breadth, allowed *bitset.BitSet) (r sketch.Ranking, err error) {
	var listed, whole []block
	for i, file := range q.Segments {
		for j := range file.Blocks {
			b := block{&file.Blocks[j], q.Store.FirstOrdinal(i) + file.Blocks[j].First}
			if breadth.Probes > 0 && (b.HasLists() && q.query.Panels() > 0 || q.query.Panels() == 0 && q.query.UsesCLS()) {
				listed = append(listed, b)
			} else {
				whole = append(whole, b)
			}
		}
	}
	if r.Candidates, r.MiddleRough, err = q.gather(listed, breadth, allowed); err != nil {
		return r, err
	}
	r.Gathered, r.Estimated = len(r.Candidates), len(r.Candidates)
	if err := q.estimate(r.Candidates); err != nil {
		return r, err
	}
	return r, q.addWhole(&r, whole, allowed, breadth.Kept)
}

var tallies = sync.Pool{New: func() any { return new(sketch.Tally) }}

// gather returns the documents that the lists favour most, and their middle rough score.
func (q *Query) gather(blocks []block, breadth sketch.Breadth, allowed *bitset.BitSet) (_ []sketch.Candidate, middle float32, err error) {
	if len(blocks) == 0 {
		return nil, 0, nil
	}
	err = q.Each(q.query.Panels(), func(panel int) error {
		q.query.Probe(panel, breadth.Probes)
		q.query.LowerFloors(panel)
		return nil
	})
	if err != nil {
		return nil, 0, err
	}
	gathered, wanted := collector.Shared{Best: collector.New(breadth.Gathered)}, breadth.Gathered
	if allowed != nil {
		wanted = sketch.BlockDocuments // a block's best documents may not be allowed
	}
	err = q.Each(len(blocks), func(piece int) error {
		tally, b := tallies.Get().(*sketch.Tally), blocks[piece]
		err := gathered.Fill(func(own *collector.Best) error {
			return q.Store.View(func() error {
				return q.query.Gather(b.Block, tally, wanted, own.Floor(), func(doc int, rough float32) float32 {
					if ordinal := b.first + doc; allowed == nil || allowed.Test(uint(ordinal)) {
						own.Add(rough, int64(ordinal))
					}
					return own.Floor()
				})
			})
		})
		if err == nil {
			tallies.Put(tally)
		}
		return err
	})
	entries := gathered.Entries()
	candidates, upperHalf := make([]sketch.Candidate, len(entries)), collector.New(len(entries)/2)
	for i, entry := range entries {
		candidates[i] = sketch.Candidate{Ordinal: entry.Tie, Rough: entry.Score, Refined: unrefined}
		upperHalf.Add(entry.Score, entry.Tie)
	}
	upperHalf.Entries()
	return candidates, upperHalf.Floor(), err
}

// addWhole estimates every allowed document of some blocks, and adds the best of them to a ranking.
func (q *Query) addWhole(r *sketch.Ranking, blocks []block, allowed *bitset.BitSet, kept int) error {
	const plenty = 1 << 18 // keeping this many costs little, and saves a second pass
	best := collector.New(max(kept, plenty))
	var candidates []sketch.Candidate
	for _, b := range blocks {
		candidates = candidates[:0]
		for ordinal := b.first; ordinal < b.first+b.Documents(); ordinal++ {
			if allowed != nil {
				next, found := allowed.NextSet(uint(ordinal))
				if ordinal = int(next); !found || ordinal >= b.first+b.Documents() {
					break
				}
			}
			candidates = append(candidates, sketch.Candidate{Ordinal: int64(ordinal)})
		}
		if err := q.estimate(candidates); err != nil {
			return err
		}
		for _, c := range candidates {
			best.Add(c.Estimate, c.Ordinal)
		}
		r.Estimated += len(candidates)
	}
	r.Candidates = slices.Grow(r.Candidates, len(best.Entries()))
	for _, entry := range best.Entries() {
		r.Candidates = append(r.Candidates, sketch.Candidate{Ordinal: entry.Tie, Rough: unlisted, Estimate: entry.Score, Refined: unrefined})
	}
	return nil
}

// find returns where a candidate lies in the sketch.
func (q *Query) find(c *sketch.Candidate) (segment int, b *sketch.Block, doc int) {
	segment, position := q.Store.Place(int(c.Ordinal))
	b, doc = q.Segments[segment].Find(position)
	return segment, b, doc
}

func (q *Query) estimate(candidates []sketch.Candidate) error {
	return q.inPieces(len(candidates), estimatedEach, func(i int) sketch.Row {
		_, b, doc := q.find(&candidates[i])
		return b.Codes(doc)
	}, func(i int) (err error) {
		_, b, doc := q.find(&candidates[i])
		candidates[i].Estimate, err = q.query.Estimate(b, doc)
		return err
	})
}

// Refine scores the candidates at some positions by their residuals.
func (q *Query) Refine(candidates []sketch.Candidate, which []int) error {
	return q.inPieces(len(which), refinedEach, func(i int) sketch.Row {
		segment, b, doc := q.find(&candidates[which[i]])
		return q.Residuals[segment].Blocks[b.Number].Of(doc)
	}, func(i int) (err error) {
		c := &candidates[which[i]]
		segment, b, doc := q.find(c)
		c.Refined, err = q.query.Refine(b, q.Residuals[segment], doc)
		return err
	})
}

// inPieces calls do for the numbers below count, while the sketch may be read. rowOf says what do will read.
func (q *Query) inPieces(count, eachForOnePanel int, rowOf func(i int) sketch.Row, do func(i int) error) error {
	each := max(eachForOnePanel/max(q.query.Panels(), 1), 1)
	return q.Each((count+each-1)/each, func(piece int) error {
		return q.Store.View(func() error { return sketch.EachRow(piece*each, min((piece+1)*each, count), rowOf, do) })
	})
}
