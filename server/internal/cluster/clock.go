package cluster

import (
	"time"

	"github.com/gdsembed/gdsembed/index"
)

// A position's Time has two jobs. It tells the position's entry from another entry that got the same
// sequence number after the log was restored. And a recovery compares Times to find the most advanced store,
// so a store's Time must grow even if NATS's clock is set back.
//
// Time is therefore the entry's timestamp, plus as many whole steps as it takes to pass the previous Time.
// That is normally no step at all. The nanoseconds within a step still identify the entry.
const timeStep = int64(time.Millisecond)

// nextTime returns the Time of a store that was at previous, and has now applied an entry with a timestamp.
func nextTime(previous int64, timestamp time.Time) int64 {
	next := timestamp.UnixNano()
	if next <= previous {
		next += ((previous-next)/timeStep + 1) * timeStep
	}
	return next
}

// hasTimeOf reports whether a position's Time can have come from an entry with a timestamp.
func hasTimeOf(p index.Position, timestamp time.Time) bool {
	added := p.Time - timestamp.UnixNano()
	return added >= 0 && added%timeStep == 0
}
