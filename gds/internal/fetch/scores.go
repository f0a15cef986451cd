package fetch

import (
	"context"
	"slices"

	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/gds/internal/ranking"
	"github.com/gdsembed/gdsembed/gds/internal/scheduler"
	"github.com/gdsembed/gdsembed/gds/internal/workers"
	"github.com/gdsembed/gdsembed/internal/codec"
	"github.com/gdsembed/gdsembed/internal/score"
)

// scoring is the part of a sink that scores documents where they lie.
type scoring struct {
	queries  []score.Query
	codec    *codec.Codec
	weight   int64
	prepared *score.Queries
}

func newScoring(queries []score.Query, c *codec.Codec) scoring {
	s := scoring{queries: queries, codec: c, weight: 1}
	for _, q := range queries {
		s.weight = max(s.weight, int64(q.Groups(c.Width)))
	}
	return s
}

// Close frees the queries' device memory.
func (s *scoring) Close() error { return s.prepared.Free() }

// Prepare implements Sink: it puts the queries on the device.
func (s *scoring) Prepare(r *Request) (err error) {
	if s.prepared == nil {
		s.prepared, err = score.Prepare(r.Ctx, r.Device, r.Pool, s.codec, s.queries)
	}
	return err
}

// Prepared implements Sink.
func (s *scoring) Prepared() bool { return s.prepared != nil }

// Weight implements Sink.
func (s *scoring) Weight() int64 { return s.weight }

// score fills in the results of the workspace's pairs.
func (s *scoring) score(w *Workspace, cls, bow device.Buffer, alongside func() error) error {
	k, err := w.kernelsFor(s.codec)
	if err != nil {
		return err
	}
	return k.scorer.Score(s.prepared, cls, bow, w.pairs, alongside)
}

// Scores is the sink that scores a ranking's candidates. The selection must list the ranking's Documents.
// Each candidate is one use of its document.
type Scores struct {
	scoring
	ranking *ranking.Ranking
}

// NewScores returns a sink that gives a ranking the scores of queries with documents of a codec.
// Close it afterwards.
func NewScores(ranking *ranking.Ranking, queries []score.Query, c *codec.Codec) *Scores {
	return &Scores{newScoring(queries, c), ranking}
}

// For points the sink at another ranking of the same queries, which stay on the device.
func (s *Scores) For(ranking *ranking.Ranking) *Scores {
	s.ranking = ranking
	return s
}

// Uses implements Sink.
func (s *Scores) Uses(doc int) int { return len(s.ranking.CandidatesOf(doc)) }

// UsedOnce implements Sink.
func (s *Scores) UsedOnce() bool { return s.ranking.SoleCandidates() != nil }

// Take implements Sink.
func (s *Scores) Take(w *Workspace, p *Piece) error {
	w.pairs = s.listPairs(w.pairs[:0], p)
	if err := s.scorePiece(w, p); err != nil {
		return err
	}
	s.ranking.SetScores(w.pairs)
	return nil
}

// listPairs returns a pair for each use in a piece, in the memory of pairs. Its loops are a good part of a
// cached request's time, so they fill the pairs in place, and keep what they need in variables.
func (s *Scores) listPairs(pairs []score.Pair, p *Piece) []score.Pair {
	clsBytes, ranks, locations := int64(s.codec.CLSBytes()), s.ranking, p.locations
	fill := func(pair *score.Pair, r *scheduler.Record, candidate int32) {
		pair.CLS, pair.BOW, pair.Tokens = r.At, r.At+clsBytes, locations[r.Doc].Tokens
		pair.Query, pair.Tag = ranks.QueryOf(candidate), candidate
	}
	if sole := ranks.SoleCandidates(); sole != nil {
		records := p.records
		pairs, sole = resize(pairs, len(records)), sole[p.first:]
		for i := range records {
			fill(&pairs[i], &records[i], sole[records[i].Doc])
		}
		return pairs
	}
	for i, r := range p.records {
		candidates := ranks.CandidatesOf(p.doc(r))
		if p.endUse > 0 {
			candidates = candidates[p.firstUse:p.endUse]
		}
		for _, candidate := range candidates {
			pairs = slices.Grow(pairs, 1)[:len(pairs)+1]
			fill(&pairs[len(pairs)-1], &p.records[i], candidate)
		}
	}
	return pairs
}

// ScoreMatrices scores documents that were fetched earlier. The ranking has one query, whose
// candidates are the matrices' documents in order.
func (s *Scores) ScoreMatrices(r *Request, m *Matrices) error {
	if len(s.ranking.Documents()) == 0 {
		return nil
	}
	if err := s.Prepare(r); err != nil {
		return err
	}
	return workers.Run(r.Workers, &matrixScoring{Request: r, sink: s, matrices: m})
}

// matrixScoring's pieces are ranges of the ranking's documents.
type matrixScoring struct {
	*Request
	sink     *Scores
	matrices *Matrices
	next     int
}

// position is where one of the ranking's documents lies in the matrices.
func (m *matrixScoring) position(doc int) int32 { return m.sink.ranking.CandidatesOf(doc)[0] }

func (m *matrixScoring) Next() (piece [2]int, more bool) {
	first, count, rate := m.next, len(m.sink.ranking.Documents()), newWorkRate(m.Snapshot.Info.Shape, m.sink.weight)
	for left := m.pieceWork(); left > 0 && m.next < min(count, first+maxPieceUses); m.next++ {
		left -= rate.of(m.matrices.Rows.Lengths[m.position(m.next)])
	}
	return [2]int{first, m.next}, m.next < count
}

func (m *matrixScoring) Do(w *Workspace, piece [2]int) error {
	if err := context.Cause(m.Ctx); err != nil {
		return err
	}
	rows, clsBytes, rowBytes := &m.matrices.Rows, int64(m.sink.codec.CLSBytes()), int64(m.sink.codec.TokenBytes())
	w.pairs = w.pairs[:0]
	for doc := piece[0]; doc < piece[1]; doc++ {
		at := m.position(doc)
		w.pairs = append(w.pairs, score.Pair{CLS: int64(at) * clsBytes, BOW: rows.Start(int(at)) * rowBytes, Tokens: rows.Lengths[at], Tag: at})
	}
	if err := m.sink.score(w, m.matrices.CLS, m.matrices.BOW, func() error { return nil }); err != nil {
		return err
	}
	m.sink.ranking.SetScores(w.pairs)
	return nil
}
