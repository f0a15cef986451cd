package gds

import (
	"cmp"
	"log/slog"
	"slices"
	"time"

	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/cpus"
	"github.com/gdsembed/gdsembed/internal/directio"
	"github.com/gdsembed/gdsembed/internal/invalid"
)

// Limits on one call.
const (
	MaxIDs         = base.MaxIDs // the ids of all its queries together
	MaxQueryTokens = base.MaxQueryTokens
)

const (
	defaultArenaBytes  = 64 << 20
	minArenaBytes      = 64 << 10
	defaultPoolBytes   = 1 << 30
	defaultDepth       = 1024
	bufferedDepth      = 4096 // two batches for each of the many queues that read the page cache
	maxDepth           = 1 << 15
	maxQueues          = 64
	defaultGap         = 12 << 10
	defaultReadTimeout = 30 * time.Second
	// gpuWorkers is enough streams to keep a GPU fed.
	gpuWorkers = 8
)

// Options configures [Open]. The zero value suits most services.
type Options struct {
	// Model, if set, is the model that makes the caller's queries. Open fails with [index.ErrWrongModel]
	// unless the store records that the same model made its vectors.
	Model string
	// Create makes an empty store if the path has none, and records Model in it. The first put fixes the
	// store's widths and its kind of id.
	Create bool
	// Runtime, if set, is shared with other engines. Open then ignores the options that [NewRuntime]
	// takes, apart from Logger, and Close leaves the runtime open.
	Runtime *Runtime
	// OwnCache gives an engine on a shared Runtime a cache of its own, of CacheBytes, in place of the runtime's.
	OwnCache bool
	// Device is "cpu", "cuda:N", or "auto" (the default): the first GPU if there is one.
	Device string
	// SharedDevice, if set, is used in place of Device. Close leaves it open, so batches outlive the
	// engine. Close it after the engines that use it, but leave it open if an engine's Close has returned
	// [ErrTimeout].
	SharedDevice *device.Device
	// IO is "cufile", "uring", "pread", or "auto" (the default): cuFile where it does real DMA and a brief
	// probe finds it no slower, else io_uring, else pread. If a transport is named and does not work, Open
	// fails with the cause and tries no other.
	IO string
	// Buffered reads through the page cache. The default is O_DIRECT where the filesystem allows.
	Buffered bool
	// SkipChecksums turns verification off. Damage then goes unnoticed.
	SkipChecksums bool
	// CacheBytes is the size of the [Cache] at the start. The default is none.
	CacheBytes int64

	// ArenaBytes is the staging memory that all reads pass through: 64 MiB by default, at least
	// 64 KiB. It must exceed the largest record by 8 KiB.
	ArenaBytes int64
	// PoolBytes caps the released result memory that is kept for reuse: 1 GiB if nil. 0 keeps none.
	PoolBytes *int64
	// MergeGap is the longest gap between two records that is read through, to save a read:
	// 12 KiB if nil. "gdsbench doctor STORE" measures the best value for a disk.
	MergeGap *int64
	// Depth is the most reads in flight: 1,024 by default, or 4,096 if Buffered; at most 32,768. One
	// request may have up to 3/8 of Depth in flight, or 5/8 through cuFile.
	Depth int
	// Queues is the number of threads that submit reads, each with a ring or batch handles of its
	// own: at most 64. The default suits the transport and the number of CPUs.
	Queues int
	// ReadTimeout is how long a batch of reads may take before it is given up: 30 s by default.
	ReadTimeout time.Duration
	// WriteWait limits a write's wait for writers in other engines or processes, after which the error is
	// [index.ErrLocked]. By default the wait ends only with the context. With [index.NoWait] a write does
	// not wait at all.
	WriteWait time.Duration
	// ManualRefresh keeps the engine on one commit, until it writes or [Engine.Refresh] is called. By
	// default each call sees every commit that was durable when the call began, whoever made it.
	ManualRefresh bool
	// ManualRetraining leaves it to the caller to run [Engine.BuildSketch] when a new sketch is due. By
	// default the engine builds the sketch in the background, while reads and writes go on.
	ManualRetraining bool
	// MonitorRecall compares a sample of the engine's searches with exact scans in the background, for at
	// most 2% of the time. Stats().Recall has the result. While the measured recall is too low, searches
	// read more documents.
	MonitorRecall bool

	// Workers is the most goroutines that verify, split and score on the host at a time. Its default and
	// its limit are the number of CPUs that the process may use. With a GPU, Workers is the number of
	// calls that may launch kernels at once: 8 by default.
	Workers int
	// CPUs pins the host's workers to these processors, and allows at most one worker for each. Open fails
	// if it cannot pin them.
	CPUs []int
	// Executor, if set, runs the workers' tasks in place of the engine's goroutines, at most Workers at a
	// time. If it leaves a task unstarted for a second, the engine runs that task itself, and the
	// executor's copy does nothing.
	Executor func(task func())

	// Logger receives the choices made at Open, refreshes and faults. The default is silence.
	Logger *slog.Logger
}

// withDefaults checks the options, and fills in the defaults that do not depend on the hardware.
func (o Options) withDefaults() (Options, error) {
	if o.Buffered {
		o.Depth = cmp.Or(o.Depth, bufferedDepth)
	}
	o.ArenaBytes, o.Depth = cmp.Or(o.ArenaBytes, defaultArenaBytes), cmp.Or(o.Depth, defaultDepth)
	o.PoolBytes, o.MergeGap = cmp.Or(o.PoolBytes, new(int64(defaultPoolBytes))), cmp.Or(o.MergeGap, new(int64(defaultGap)))
	o.ReadTimeout, o.Logger = cmp.Or(o.ReadTimeout, defaultReadTimeout), cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	switch {
	case o.ArenaBytes < minArenaBytes:
		return o, invalid.Errorf("ArenaBytes is %d, and must be at least %d", o.ArenaBytes, minArenaBytes)
	case o.Depth < 0 || o.Depth > maxDepth:
		return o, invalid.Errorf("Depth is %d, outside 1 to %d", o.Depth, maxDepth)
	case o.Queues < 0 || o.Queues > maxQueues:
		return o, invalid.Errorf("Queues is %d, outside 1 to %d", o.Queues, maxQueues)
	case min(o.CacheBytes, *o.PoolBytes, *o.MergeGap, int64(o.ReadTimeout), int64(o.Workers)) < 0:
		return o, invalid.Errorf("CacheBytes, PoolBytes, MergeGap, ReadTimeout and Workers cannot be negative")
	}
	o.ArenaBytes &^= directio.Block - 1
	o.CPUs = slices.Compact(slices.Sorted(slices.Values(o.CPUs)))
	return o, nil
}

func (o Options) workerCount(gpu bool) int {
	limit := cpus.Available()
	if len(o.CPUs) > 0 {
		limit = min(limit, len(o.CPUs))
	}
	if o.Workers == 0 && gpu {
		return min(limit, gpuWorkers)
	}
	return min(limit, cmp.Or(o.Workers, limit))
}

// Placement says who decides where the workers run. A GPU is driven by the callers' goroutines,
// so its placement is always free.
type Placement string

// The placements.
const (
	PlacementFree     Placement = "free"     // the operating system
	PlacementExact    Placement = "exact"    // the engine: each is pinned to Options.CPUs
	PlacementAdvisory Placement = "advisory" // Options.Executor, which the engine cannot check
)

func (o Options) placement(gpu bool) Placement {
	switch {
	case gpu:
		return PlacementFree
	case len(o.CPUs) > 0:
		return PlacementExact
	case o.Executor != nil:
		return PlacementAdvisory
	}
	return PlacementFree
}
