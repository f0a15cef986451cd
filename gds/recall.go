package gds

import (
	"context"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gdsembed/gdsembed/gds/internal/search"
	"github.com/gdsembed/gdsembed/internal/invalid"
)

// RecallReport is how some searches did against an exact scan of the same commit.
type RecallReport struct {
	// Recall is the share of the exact hits that the searches found. A hit that ties with the last exact hit counts.
	Recall  float64 `json:"recall"`
	Queries int     `json:"queries"`
	// These are the mean numbers of documents that each stage scored for a query.
	ByCentroids float64 `json:"by_centroids"`
	ByResiduals float64 `json:"by_residuals"`
	ByRecords   float64 `json:"by_records"`
}

// MeasureRecall runs a search request, and compares its hits with an exact scan, which reads the whole
// store once. progress, unless nil, is told how many of the store's documents the scan has read.
func (e *Engine) MeasureRecall(ctx context.Context, request *Request, progress func(done, total int64)) (_ RecallReport, err error) {
	if request.IsRerank() || request.Queries.Len() == 0 || request.GroupBy != "" {
		return RecallReport{}, invalid.Errorf("recall is measured for a search that has queries, and no candidates or group_by")
	}
	if e.Schema().Named {
		request = withNames(*request)
	}
	job, err := search.NewJob(ctx, e.shape(), request)
	if err != nil {
		return RecallReport{}, err
	}
	c, err := e.compare(ctx, []*search.Job{job}, false, progress)
	each := func(count int64) float64 { return share(count, int64(c.Queries)) }
	return RecallReport{c.Recall(), c.Queries, each(c.ByCentroids), each(c.ByResiduals), each(c.ByRecords)}, err
}

func (e *Engine) compare(ctx context.Context, jobs []*search.Job, giveWay bool, progress func(done, total int64)) (_ search.Comparison, err error) {
	r, err := e.begin(ctx)
	if err != nil {
		return search.Comparison{}, err
	}
	r.background = true
	defer r.end(&err)
	searcher := r.searcher()
	searcher.Background = giveWay
	return searcher.Compare(jobs, func(documents int) {
		if progress != nil {
			progress(int64(documents), r.Snapshot.Info.Documents)
		}
	})
}

// RecallStats is what Options.MonitorRecall has measured, with a sample of the engine's own searches.
type RecallStats struct {
	// Queries counts the searches that have been compared with an exact scan. With none, nothing was measured.
	Queries int64 `json:"queries"`
	// Recall is the share of their exact hits that they found. Later comparisons weigh more than earlier ones.
	Recall float64 `json:"recall,omitempty"`
	// Caution rises while searches fall short of the recall that they ask for, and makes later searches read more.
	Caution float64 `json:"caution"`
}

const (
	// monitorShare is the share of the time that the monitor's scans may take.
	monitorShare = 0.02
	// monitorDelay lets a sample gather before the first scan, and is the least time between two scans.
	monitorDelay = 10 * time.Second
	// monitorSample is the most queries that share a scan. Only searches within the next two limits are sampled.
	monitorSample                   = 32
	mostSampledHits, mostSampledIDs = 100, 1 << 16
	// monitorMemory is about how many of the latest queries RecallStats.Recall describes.
	monitorMemory = 1000

	cautionStep, mostCaution = 0.25, 3
)

// monitor compares a sample of an engine's searches with exact scans.
type monitor struct {
	caution atomic.Uint64 // the bits of a float64

	sampleMu     sync.Mutex // guards the rest
	sample       []*search.Job
	offered      int // since the sample was last taken
	running      bool
	queries      int64
	exact, found float64 // with earlier hits faded
	// These count the hits since the caution last changed: those that were missed, and those that could be.
	missed, allowed float64
}

func (m *monitor) currentCaution() float64 { return math.Float64frombits(m.caution.Load()) }

// offerToMonitor gives one query of a search its chance to be in the sample.
func (e *Engine) offerToMonitor(job *search.Job) {
	if !job.FollowsRule() || len(job.Queries) == 0 || job.Top > mostSampledHits || job.ListedIDs() > mostSampledIDs {
		return
	}
	m := &e.monitor
	m.sampleMu.Lock()
	defer m.sampleMu.Unlock()
	m.offered++
	if len(m.sample) < monitorSample {
		m.sample = append(m.sample, job.CopyOf(rand.IntN(len(job.Queries))))
	} else if place := rand.IntN(m.offered); place < monitorSample {
		m.sample[place] = job.CopyOf(rand.IntN(len(job.Queries)))
	}
	if !m.running {
		m.running = true
		e.inBackground(e.runMonitor)
	}
}

// runMonitor scans for as long as searches keep coming.
func (e *Engine) runMonitor(ctx context.Context) {
	delay := e.runtime.seams.monitorDelay
	if delay == 0 {
		delay = monitorDelay
	}
	turn := e.runtime.monitorTurn
	for sleep(ctx, delay) && turn.Acquire(ctx, 1) == nil {
		jobs, start := e.monitor.takeSample(), time.Now()
		if len(jobs) == 0 {
			turn.Release(1)
			return
		}
		c, err := e.compare(ctx, jobs, true, nil)
		// The turn stays taken for the rest that the scan has earned, so no engine of the runtime scans meanwhile.
		time.AfterFunc(time.Duration(float64(time.Since(start))*(1/monitorShare-1)), func() { turn.Release(1) })
		if err == nil && e.monitor.record(c) {
			e.options.Logger.Warn("searches fell short of the recall that they asked for, and now read more", "recall", c.Recall())
		}
	}
}

// takeSample starts a new sample. If the old one is empty, the monitor is to stop.
func (m *monitor) takeSample() []*search.Job {
	m.sampleMu.Lock()
	defer m.sampleMu.Unlock()
	jobs := m.sample
	m.sample, m.offered, m.running = nil, 0, len(jobs) > 0
	return jobs
}

// record counts a comparison in, and reports whether it has raised the caution. The caution rises once more hits
// were missed than chance explains, and falls after a long run of few misses.
func (m *monitor) record(c search.Comparison) (raised bool) {
	const longRun = 20 // misses that were allowed
	m.sampleMu.Lock()
	defer m.sampleMu.Unlock()
	fading := math.Exp(-float64(c.Queries) / monitorMemory)
	m.queries, m.exact, m.found = m.queries+int64(c.Queries), fading*m.exact+float64(c.Exact), fading*m.found+float64(c.Found)
	m.missed, m.allowed = m.missed+float64(c.Exact-c.Found), m.allowed+c.Allowed
	caution := m.currentCaution()
	switch raised = m.missed > m.allowed+math.Sqrt(m.allowed); {
	case raised:
		caution = min(caution+cautionStep, mostCaution)
	case m.allowed < longRun:
		return false
	case m.missed < m.allowed/2:
		caution = max(caution-cautionStep, 0)
	}
	m.missed, m.allowed = 0, 0
	m.caution.Store(math.Float64bits(caution))
	return raised
}

func (m *monitor) stats() RecallStats {
	m.sampleMu.Lock()
	defer m.sampleMu.Unlock()
	return RecallStats{Queries: m.queries, Recall: m.found / max(m.exact, math.SmallestNonzeroFloat64), Caution: m.currentCaution()}
}
