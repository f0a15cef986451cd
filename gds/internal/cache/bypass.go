package cache

const (
	bypassWindow = 8192 // lookups between decisions
	bypassBelow  = 0.02
	resumeAbove  = 0.04
	sampleEvery  = 16
)

// bypass stops a full cache from admitting most misses while hardly anything hits: admitting a record is
// costly, and looking one up is nearly free. The misses that it still admits let a new hot set show in the
// hit rate, which ends the bypass.
type bypass struct {
	forbidden, active bool
	lookups, hits     int
	evictions         int64 // at the start of the window
	skipped           int
}

func (b *bypass) observe(lookups, hits int, evictions int64) {
	b.lookups += lookups
	b.hits += hits
	if b.lookups < bypassWindow {
		return
	}
	// A cache that evicts nothing is still warming up, and its hit rate says little.
	if rate := float64(b.hits) / float64(b.lookups); rate < bypassBelow && evictions > b.evictions {
		b.active = !b.forbidden
	} else if rate > resumeAbove {
		b.active = false
	}
	b.lookups, b.hits, b.evictions = 0, 0, evictions
}

func (b *bypass) admit() bool {
	b.skipped = (b.skipped + 1) % sampleEvery
	return !b.active || b.skipped == 0
}
