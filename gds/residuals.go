package gds

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"sync"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/dustin/go-humanize"
	"github.com/gdsembed/gdsembed/gds/internal/gpusketch"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
)

// SearchInfo says how searches run.
type SearchInfo struct {
	// Device is where the sketch is searched: "cpu" or "cuda:N". It is empty for a store without a sketch.
	Device string `json:"device,omitempty"`
	// Residuals says whether searches use them. Without them, a search reads more records for the same recall.
	Residuals bool `json:"residuals"`
	// Reason says why searches do without the sketch, the GPU or the residuals.
	Reason string `json:"reason,omitempty"`
}

// sketchShare is the share of the host's memory that a runtime's sketches with their residuals may take. A search looks at the
// residuals of hundreds of documents, so waiting for the disk to bring each would cost more than they save.
const sketchShare = 0.6

// memoryLimit returns the memory that the process may use: its cgroup's limit, or else the machine's.
var memoryLimit = sync.OnceValue(func() int64 {
	limit, err := memlimit.ApplyFallback(memlimit.FromCgroup, memlimit.FromSystem)()
	if err != nil {
		return math.MaxInt64
	}
	return int64(limit)
})

// residualBudget counts the sketches whose residuals a runtime's engines use on the host. An engine keeps its part
// until it closes, or until its sketch no longer fits.
type residualBudget struct {
	mu    sync.Mutex
	held  map[*Engine]int64
	total int64
}

func (b *residualBudget) release(e *Engine) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.total -= b.held[e]
	delete(b.held, e)
}

// hostHoldsResiduals reports whether a sketch fits beside the other engines' sketches. With claim, it also
// counts the sketch against them.
func (e *Engine) hostHoldsResiduals(sketch index.SketchInfo, claim bool) bool {
	b, limit := &e.runtime.residuals, cmp.Or(e.runtime.seams.memoryLimit, memoryLimit())
	b.mu.Lock()
	defer b.mu.Unlock()
	others := b.total - b.held[e]
	fits := float64(others+sketch.Bytes) <= sketchShare*float64(limit)
	if claim {
		if b.held[e] = 0; fits {
			b.held[e] = sketch.Bytes
		}
		b.total = others + b.held[e]
	}
	return fits
}

// hostResiduals reports whether a search on the host is to use residuals. The first such search also starts to
// bring the sketch into the page cache.
func (r *call) hostResiduals() bool {
	if !r.engine.hostHoldsResiduals(r.Snapshot.Info.Sketch, true) {
		return false
	}
	if r.engine.gpuSketch == nil && !r.engine.sketchIsWarm.Swap(true) {
		r.engine.warm(manifest.SketchComponent, manifest.ResidualsComponent)
	}
	return true
}

// warm reads the files of some components into the page cache, in the background.
func (e *Engine) warm(components ...string) {
	e.inBackground(func(ctx context.Context) {
		current := e.snapshots.Pin()
		defer current.Release()
		current.Store.Warm(ctx, components...)
	})
}

func (e *Engine) searchInfo(store index.Info) SearchInfo {
	if !store.HasSketch() {
		return SearchInfo{Reason: "the store has no sketch, so a search reads all of it"}
	}
	info := SearchInfo{Device: e.dev.String(), Residuals: store.Sketch.ResidualBytes > 0}
	if !info.Residuals && store.Shape.BOW > 0 {
		info.Reason = "the sketch has no residuals"
	}
	if e.gpuSketch != nil {
		switch e.gpuSketch.ShortOf() {
		case "":
			return info
		case gpusketch.ShortOfResiduals:
			return SearchInfo{Device: info.Device, Reason: "the residuals do not fit the GPU"}
		}
		info.Device, info.Reason = "cpu", "the sketch does not fit the GPU"
	}
	if info.Residuals && !e.hostHoldsResiduals(store.Sketch, false) {
		info.Residuals = false
		info.Reason = fmt.Sprintf("with its residuals the sketch takes %s, and all open sketches together may take %.0f%% of the host's memory", humanize.IBytes(uint64(store.Sketch.Bytes)), 100*sketchShare)
	}
	return info
}
