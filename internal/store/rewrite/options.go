package rewrite

import (
	"time"

	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
)

// CompactOptions configures Compact. The zero value keeps the order of the records.
type CompactOptions struct {
	// Order arranges the records, within each cluster if Cluster is set.
	Order Order
	// Cluster, if set, gives each document a cluster number, such as its IVF list. Clusters are
	// stored in ascending order, and documents without one come last.
	Cluster func(id int64) (cluster int64, ok bool)
	// Encoding, if set, converts an fp16 store, adopted file included. The change is one commit, so
	// an interruption leaves the store as it was. Any other store must have this encoding already.
	// The conversion is measured first. It is refused with ErrPoorRecall if it would keep under 70% of
	// the top 10, or if the store has too few documents to tell and the encoding is not int8.
	Encoding manifest.Encoding
	// Force converts the store even so.
	Force bool
	// BytesPerSecond caps the rate at which records are processed. 0 sets no cap.
	BytesPerSecond int64
	// Progress, if set, is called with the bytes of records read so far and in all.
	Progress func(done, total int64)
	// Wait limits the wait for a transaction or another compaction to end, as BeginOptions.Wait does.
	Wait time.Duration
	// Started, if set, is called once the compaction has its input and writers can commit again.
	// On a nearly full disk the compaction works in steps, and calls Started for each.
	Started func()
	// Warn, if set, is told of ErrPoorRecall after a forced conversion.
	Warn func(warning error)
}

// Order says how records are arranged in a data file. It affects speed and never results.
type Order int

const (
	// OrderGiven keeps records in about the order in which they were put or are stored.
	OrderGiven Order = iota
	// OrderCluster places similar documents side by side, so that one read fetches several of a
	// query's candidates. It compares CLS vectors, or else mean token vectors.
	OrderCluster
)

// Validate returns ErrInvalid for an unknown order.
func (o Order) Validate() error {
	if o != OrderGiven && o != OrderCluster {
		return invalid.Errorf("order %d is neither OrderGiven nor OrderCluster", o)
	}
	return nil
}
