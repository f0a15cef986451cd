package search

import (
	"slices"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/collector"
	"github.com/gdsembed/gdsembed/internal/half"
	"github.com/gdsembed/gdsembed/internal/score"
	"github.com/gdsembed/gdsembed/internal/view"
)

// Comparison is how some searches did against an exact scan.
type Comparison struct {
	Queries int
	// Exact counts the hits of the exact scan, and Found those that the searches found too. A hit that ties with
	// the last exact hit counts as found.
	Exact, Found int
	// Allowed is how many hits the searches could miss, and still have the recall that they asked for.
	Allowed float64
	// These count the documents that each stage scored, over all queries.
	ByCentroids, ByResiduals, ByRecords int64
}

// Recall is the share of the exact hits that were found, or 1 if there were none.
func (c Comparison) Recall() float64 {
	if c.Exact == 0 {
		return 1
	}
	return float64(c.Found) / float64(c.Exact)
}

// Compare runs some searches, and compares them all with one exact scan. progress is told of the documents
// that the scan has read.
func (r Searcher) Compare(jobs []*Job, progress func(documents int)) (c Comparison, err error) {
	var exact []exactQuery
	var outcomes []outcome
	var asked []*base.Options
	for _, job := range jobs {
		matches, err := r.matches(job)
		if err != nil {
			return c, err
		}
		allowed, err := r.filter(job, matches)
		if err != nil {
			return c, err
		}
		found, err := r.seek(job, func(query int) (allowedSet, error) { return allowed[query], nil }, true, nil)
		if err != nil {
			return c, err
		}
		outcomes = append(outcomes, found...)
		for i, query := range job.Queries {
			exact, asked = append(exact, exactQuery{query, job.CLSWeight, job.Top, allowed[i].ordinals}), append(asked, &job.Options)
		}
	}
	best, err := r.scan(exact, progress)
	for i := 0; i < len(best) && err == nil; i++ {
		c.add(outcomes[i], best[i], asked[i])
	}
	return c, err
}

func (c *Comparison) add(o outcome, exact []collector.Entry, options *base.Options) {
	if least := options.MinScore; least != nil {
		below := func(hit collector.Entry) bool { return hit.Score < *least }
		o.hits, exact = slices.DeleteFunc(o.hits, below), slices.DeleteFunc(exact, below)
	}
	recall := options.WantedRecall()
	missed := slices.DeleteFunc(o.hits, func(hit collector.Entry) bool { return hit.Score >= exact[len(exact)-1].Score })
	c.Queries, c.Exact, c.Found, c.Allowed = c.Queries+1, c.Exact+len(exact), c.Found+len(o.hits)-len(missed), c.Allowed+(1-recall)*float64(len(exact))
	c.ByCentroids, c.ByResiduals, c.ByRecords = c.ByCentroids+int64(o.byCentroids), c.ByResiduals+int64(o.byResiduals), c.ByRecords+int64(o.byRecords)
}

// StandIns returns a search for each of up to count evenly spaced documents. Its query is up to 32 of that
// document's tokens, and it may not find the document itself.
func (r Searcher) StandIns(count int, clsWeight float32) (jobs []*Job, err error) {
	const mostTokens = 32
	store, width, position := r.Snapshot.Store, r.Snapshot.Info.Shape.BOW, 0
	every := max(int(r.Snapshot.Info.Documents)/count, 1)
	for id, err := range store.IDs() {
		if position++; err == nil && (position%every != 0 || len(jobs) == count) {
			continue
		}
		var doc base.Document
		if err == nil {
			doc, err = store.Get(id)
		}
		if err != nil {
			return nil, err
		}
		query := score.Query{CLS: make([]float32, len(doc.CLS))}
		half.Widen(query.CLS, view.Bytes(doc.CLS))
		tokens := len(doc.BOW) / max(width, 1)
		for i := range min(tokens, mostTokens) {
			query.Tokens = append(query.Tokens, doc.BOW[i*tokens/min(tokens, mostTokens)*width:][:width]...)
		}
		if len(query.Tokens) > 0 || clsWeight > 0 {
			jobs = append(jobs, &Job{base.Options{Except: &base.IDSet{IDs: []int64{id}}}, []score.Query{query}, clsWeight, base.DefaultTopK})
		}
	}
	return jobs, nil
}
