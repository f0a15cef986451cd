package search

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/gdsembed/gdsembed/gds/internal/fetch"
	"github.com/gdsembed/gdsembed/gds/internal/gpusketch"
	"github.com/gdsembed/gdsembed/gds/internal/ranking"
	"github.com/gdsembed/gdsembed/internal/score"
	"github.com/gdsembed/gdsembed/internal/sketch"
)

// group is some seekers that go in step, so that they share kernel launches and reads.
type group struct {
	Searcher
	*sources
	seekers   []*seeker
	clsWeight float32
	earlier   EarlierScore // or nil
	scores    *fetch.Scores
}

func (g *group) at(step step) (seekers []*seeker) {
	for _, s := range g.seekers {
		if s.step == step {
			seekers = append(seekers, s)
		}
	}
	return seekers
}

// run goes on until every seeker has finished, or needs an exact scan.
func (g *group) run() (err error) {
	queries := make([]score.Query, len(g.seekers))
	for i, s := range g.seekers {
		queries[i] = s.query
	}
	g.scores = fetch.NewScores(nil, queries, g.Snapshot.Codec)
	defer func() { err = cmp.Or(err, g.scores.Close()) }()
	for err == nil && len(g.at(sifting))+len(g.at(reading)) > 0 {
		if err = cmp.Or(context.Cause(g.Ctx), g.sift(g.at(sifting))); err == nil {
			err = g.readWave()
		}
	}
	return err
}

func (g *group) sift(seekers []*seeker) (err error) {
	if len(seekers) > 0 && g.resident != nil {
		return g.siftOnGPU(seekers)
	}
	for i := 0; i < len(seekers) && err == nil; i++ {
		err = g.siftOnHost(seekers[i])
	}
	return err
}

// meet tells a seeker, before its first pass, what the sketch can do for its query.
func (g *group) meet(s *seeker, query *sketch.Rounded, hasResiduals bool) {
	if s.breadth == (sketch.Breadth{}) {
		s.hasTokens, s.noise = query.Panels() > 0, float64(query.Noise)
		s.refines = s.hasTokens && hasResiduals
		s.startBreadth(g.Snapshot.Store.Ordinals(), g.resident != nil)
	}
}

// siftOnHost holds a turn for as long as it holds the query's scores for every centroid.
func (g *group) siftOnHost(s *seeker) error {
	if g.Turns.Acquire(g.Ctx, 1) != nil {
		return context.Cause(g.Ctx)
	}
	defer g.Turns.Release(1)
	query, err := g.host.Start(s.query, g.clsWeight)
	defer query.Finish()
	g.meet(s, query.Rounded(), g.host.Residuals != nil)
	for s.step == sifting && err == nil {
		if !s.needsPass {
			err = query.Refine(s.ranking.Candidates, s.sift())
			continue
		}
		var found sketch.Ranking
		if found, err = query.Rank(s.breadth, s.allowed); err == nil {
			s.takeRanking(found)
		}
	}
	return err
}

// gpuQuery is the memory for a query on its way to the GPU.
type gpuQuery struct {
	rounded sketch.Rounded
	laidOut gpusketch.Query
}

var gpuQueries = sync.Pool{New: func() any { return new(gpuQuery) }}

func (g *group) siftOnGPU(seekers []*seeker) error {
	tasks := make([]*gpusketch.Task, len(seekers))
	for i, s := range seekers {
		q := gpuQueries.Get().(*gpuQuery)
		defer gpuQueries.Put(q)
		defer q.rounded.Release()
		q.rounded.Reset(g.host.Codebook, s.query.CLS, s.query.Tokens, g.clsWeight)
		if g.meet(s, &q.rounded, g.resident.HasResiduals()); s.refines {
			q.rounded.PrepareSigns()
		}
		q.laidOut.Reset(&q.rounded, s.refines)
		tasks[i] = &gpusketch.Task{Resident: g.resident, Query: &q.laidOut, Allowed: s.allowed, AllowedCount: s.allowedCount}
	}
	for {
		var due []*gpusketch.Task
		for i, s := range seekers {
			if s.step == sifting && !s.needsPass {
				s.sift() // a GPU refines all that it keeps, so there is nothing to refine
			}
			if s.step == sifting {
				tasks[i].Breadth, due = s.breadth, append(due, tasks[i])
			}
		}
		if err := context.Cause(g.Ctx); err != nil || len(due) == 0 {
			return err
		}
		if err := g.Launcher.Run(due); err != nil {
			return err
		}
		for i, s := range seekers {
			if s.step == sifting {
				s.takeRanking(tasks[i].Ranking)
			}
		}
	}
}

// readWave reads and scores every reading seeker's next records. A record that several want is read once.
func (g *group) readWave() error {
	lists := make([][]int64, len(g.seekers))
	err := g.Snapshot.Store.View(func() (err error) {
		for i, s := range g.seekers {
			if s.step != reading {
				continue
			}
			s.chooseWave()
			lists[i] = make([]int64, len(s.wave))
			for j := 0; j < len(s.wave) && err == nil; j++ {
				lists[i][j], err = g.Snapshot.Store.IDAt(int(s.wave[j].Tie))
			}
		}
		return err
	})
	if err != nil || !slices.ContainsFunc(lists, func(ids []int64) bool { return len(ids) > 0 }) {
		return err
	}
	candidates, err := ranking.New(g.Ctx, lists, g.clsWeight)
	if err != nil {
		return err
	}
	defer candidates.Close()
	if err := g.restoreScores(candidates, g.earlier); err != nil {
		return err
	}
	documents := g.Select(candidates.Documents(), fetch.Options{Background: g.Background})
	defer documents.Close()
	if err := documents.Fetch(g.scores.For(candidates)); err != nil {
		return err
	}
	var candidate int32
	for i, ids := range lists {
		for j, id := range ids {
			value, _ := candidates.Score(candidate)
			g.seekers[i].takeScore(j, id, value)
			candidate++
		}
	}
	return nil
}
