//go:build cuda

package gpusketch

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/bits-and-blooms/bitset"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/internal/sketch"
)

// twin is a task, with what the host makes of every document for it.
type twin struct {
	*Task
	want []sketch.Candidate // by ordinal; Rough is a bin, or -1 for a document that cannot be gathered
}

func newTwin(t *testing.T, s shape, resident *Resident, source Source, tokens int, clsWeight float32, breadth sketch.Breadth, every int) twin {
	r := rand.New(rand.NewPCG(uint64(tokens), 3))
	cls := make([]float32, s.cls)
	for i := range cls {
		cls[i] = r.Float32() - 0.5
	}
	q := new(sketch.Query)
	q.Reset(source.Codebook, cls, dt.RandomHalves(r, tokens*s.width), clsWeight)
	refines := resident.HasResiduals() && q.Panels() > 0
	for piece := range q.Pieces() {
		q.ScoreCentroids(piece)
	}
	for panel := range q.Panels() {
		q.PrepareSigns()
		q.FillSigns(panel)
		q.Probe(panel, breadth.Probes)
	}
	w := twin{Task: &Task{Resident: resident, Query: new(Query), AllowedCount: resident.ordinals, Breadth: breadth}}
	w.Query.Reset(&q.Rounded, refines)
	if every > 1 {
		w.Allowed = bitset.New(uint(resident.ordinals))
		for ordinal := 0; ordinal < resident.ordinals; ordinal += every {
			w.Allowed.Set(uint(ordinal))
		}
		w.AllowedCount = int(w.Allowed.Count())
	}
	roughScale := w.row(0, 0).roughScale
	for i, file := range source.Segments {
		for j := range file.Blocks {
			b, first := &file.Blocks[j], len(w.want)
			listed := breadth.Probes > 0 && (q.Panels() > 0 && b.HasLists() || q.Panels() == 0 && q.UsesCLS())
			for doc := range b.Documents() {
				c := sketch.Candidate{Ordinal: int64(first + doc), Rough: sketch.Unsure, Refined: float32(math.NaN())}
				var err error
				if c.Estimate, err = q.Estimate(b, doc); err == nil && refines {
					c.Refined, err = q.Refine(b, source.Residuals[i], doc)
				}
				if dt.Check(t, err); listed {
					c.Rough = -1
				}
				w.want = append(w.want, c)
			}
			if listed {
				dt.Check(t, q.Gather(b, new(sketch.Tally), b.Documents(), -math.MaxFloat32, func(doc int, rough float32) float32 {
					w.want[first+doc].Rough = roughScale.bin(rough)
					return -math.MaxFloat32
				}))
			}
		}
	}
	return w
}

func (s scale) bin(value float32) float32 {
	return float32(int(min(max(float32(value-s.lowest)*s.binsPerUnit, 0), bins-2)))
}

// cut is find_cut in search.cu. It returns the candidates from the cut up.
func cut(candidates []sketch.Candidate, wanted int, bin func(sketch.Candidate) float32) []sketch.Candidate {
	candidates = slices.SortedFunc(slices.Values(candidates), func(a, b sketch.Candidate) int { return int(bin(b) - bin(a)) })
	if len(candidates) <= wanted {
		return candidates
	}
	last := bin(candidates[wanted-1])
	with := slices.DeleteFunc(slices.Clone(candidates), func(c sketch.Candidate) bool { return bin(c) < last })
	if len(with) <= 2*wanted {
		return with
	}
	return slices.DeleteFunc(with, func(c sketch.Candidate) bool { return bin(c) == last })
}

// check compares the task's ranking with the one that the host's estimates give.
func (w twin) check() error {
	var listed, always []sketch.Candidate
	for _, c := range w.want {
		switch {
		case c.Rough < 0 || w.Allowed != nil && !w.Allowed.Test(uint(c.Ordinal)):
		case c.Rough == sketch.Unsure:
			always = append(always, c)
		default:
			listed = append(listed, c)
		}
	}
	row, rough := w.row(0, 0), func(c sketch.Candidate) float32 { return c.Rough }
	gathered := cut(listed, int(row.gatherCount), rough)
	want := cut(slices.Concat(gathered, always), int(row.keepCount), func(c sketch.Candidate) float32 {
		if c.Estimate == sketch.Unsure {
			return bins - 1
		}
		return row.estimateScale.bin(c.Estimate)
	})
	got, byOrdinal := w.Ranking, func(a, b sketch.Candidate) int { return int(a.Ordinal - b.Ordinal) }
	if got.Gathered != len(gathered) || got.Estimated != len(gathered)+len(always) || len(got.Candidates) != len(want) {
		return fmt.Errorf("gathered %d, estimated %d and kept %d; want %d, %d more and %d", got.Gathered, got.Estimated, len(got.Candidates), len(gathered), len(always), len(want))
	}
	if len(gathered) > 0 && math.Abs(float64(got.MiddleRough-gathered[len(gathered)/2].Rough)) > 1 {
		return fmt.Errorf("the middle rough score is %v, want %v", got.MiddleRough, gathered[len(gathered)/2].Rough)
	}
	slices.SortFunc(got.Candidates, byOrdinal)
	slices.SortFunc(want, byOrdinal)
	for i := range want {
		if fmt.Sprint(got.Candidates[i]) != fmt.Sprint(want[i]) { // unlike ==, this takes NaN for NaN
			return fmt.Errorf("kept %+v, want %+v", got.Candidates[i], want[i])
		}
	}
	return nil
}

func newLauncher(t *testing.T, gpu GPU) *Launcher {
	l := NewLauncher(gpu)
	t.Cleanup(func() { dt.Check(t, l.Close()) })
	return l
}

// compare checks a resident's estimates of every document against the host's.
func (s shape) compare(t *testing.T, resident *Resident, source Source, tokens int, clsWeight float32) {
	w := newTwin(t, s, resident, source, tokens, clsWeight, sketch.Breadth{Kept: resident.ordinals}, 1)
	dt.Check(t, newLauncher(t, poisoning(t)).Run([]*Task{w.Task}))
	dt.Check(t, w.check())
}

func TestTheGPUFindsWhatTheHostsEstimatesGive(t *testing.T) {
	for _, s := range shapes() {
		t.Run(fmt.Sprint(s), func(t *testing.T) {
			documents, gpu := s.randomDocuments(), poisoning(t)
			source := sourceOf(t, s.train(t, documents, nil), documents[:1], documents, documents[1:3])
			if s.centroids > 1<<16 && source.Codebook.CodeBytes() != 3 {
				t.Fatalf("only %d centroids", source.Codebook.Centroids())
			}
			resident, launcher := mustPin(t, newKeeper(t, gpu), source), newLauncher(t, gpu)
			breadths := []sketch.Breadth{{Kept: 20}, {Probes: 3, Gathered: 25, Kept: 1000}, {Probes: sketch.MostProbes, Gathered: 300, Kept: 7}}
			weights := map[int]float32{0: 0.5, 1: 0, 5: 1, 32: 0.25, 70: 0}
			if s.width == 33 {
				weights[1024] = 0.5
			}
			// Several callers bring several tasks each, so that unlike tasks share launches.
			var callers sync.WaitGroup
			for tokens, clsWeight := range weights {
				var twins []twin
				var tasks []*Task
				for i, breadth := range breadths {
					twins = append(twins, newTwin(t, s, resident, source, tokens, clsWeight, breadth, 1+(i+tokens)%3))
					tasks = append(tasks, twins[i].Task)
				}
				callers.Go(func() {
					err := launcher.Run(tasks)
					for i := 0; i < len(twins) && err == nil; i++ {
						if err = twins[i].check(); err != nil {
							err = fmt.Errorf("%+v: %w", twins[i].Breadth, err)
						}
					}
					if err != nil {
						t.Errorf("%d query tokens, and a CLS weight of %v: %v", tokens, clsWeight, err)
					}
				})
			}
			callers.Wait()
			dt.Check(t, resident.Release())
		})
	}
}
