package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// surveyTime is how long nodes get to answer a question to all.
const surveyTime = 300 * time.Millisecond

// Report is what a node says of itself.
type Report struct {
	Node, Address string
	Shard, Shards int
	Ready         bool
	Cause         string // why it is not ready
	Position      uint64
	Documents     int64
	Copying       bool // a peer is copying its store
}

func (n *Node) reportStatus(request *nats.Msg) {
	r := Report{Node: n.bus.Node, Address: n.Address, Shard: n.Shard.Number, Shards: n.Shard.Count, Ready: true, Copying: n.copies.Load() > 0}
	if err := n.Ready(); err != nil {
		r.Ready, r.Cause = false, err.Error()
	}
	r.Position, _ = n.Progress()
	e, done := n.host.Engine()
	r.Documents = e.Info().Store.Documents
	done()
	answer, _ := json.Marshal(r) // it has only numbers and strings
	_ = request.Respond(answer)  // a survey takes what comes
}

func (c *Cluster) survey() ([]Report, error) {
	answers, err := c.bus.Survey(c.subject("status"), surveyTime)
	reports := make([]Report, len(answers))
	for i, answer := range answers {
		err = cmp.Or(err, json.Unmarshal(answer, &reports[i]))
	}
	slices.SortFunc(reports, func(a, b Report) int { return cmp.Or(cmp.Compare(a.Address, b.Address), cmp.Compare(a.Node, b.Node)) })
	return reports, err
}

// Status returns the reports of the nodes that answer, each shard's latest entry, and warnings.
func (c *Cluster) Status(ctx context.Context) (reports []Report, heads []uint64, warnings []string, err error) {
	var d definition
	_, err = c.readMetadata(ctx, c.definitionStream(), &d)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil, nil, nil, fmt.Errorf("no node has joined a cluster named %s", c.name)
	}
	if err != nil {
		return nil, nil, nil, fmt.Errorf("the cluster %s: %w", c.name, err)
	}
	heads, warnings = make([]uint64, d.Shards), c.syncWarnings()
	for shard := range heads {
		state, err := c.readMetadata(ctx, c.logStream(shard), new(logMetadata))
		if heads[shard] = state.LastSeq; err != nil {
			warnings = append(warnings, fmt.Sprintf("the log of shard %d: %v", shard, err))
		}
	}
	reports, err = c.survey()
	return reports, heads, warnings, err
}

// trim removes the entries that every replica which answers had applied a whole KeepLog ago. An entry that
// none has applied is never removed.
func (n *Node) trim() {
	var applied uint64
	for sleep(n.life, n.KeepLog) == nil {
		reports, err := n.survey()
		least := uint64(math.MaxUint64)
		for _, r := range reports {
			if r.Shard == n.Shard.Number && r.Copying { // the copy needs the log from where it was taken
				least = 0
			} else if r.Shard == n.Shard.Number {
				least = min(least, r.Position)
			}
		}
		if err != nil || least == math.MaxUint64 {
			continue
		}
		if through := min(applied, least); through > 0 {
			if err := n.purge(through); err != nil && n.life.Err() == nil {
				n.log.Warn("trimming the log", "cause", err)
			}
		}
		applied = least
	}
}

func (n *Node) purge(through uint64) error {
	ctx, cancel := context.WithTimeout(n.life, 10*time.Second)
	defer cancel()
	state, err := n.logState(ctx)
	if err != nil || state.FirstSeq > through {
		return err
	}
	stream, err := n.js.Stream(ctx, n.logStream(n.Shard.Number))
	if err != nil {
		return err
	}
	return stream.Purge(ctx, jetstream.WithPurgeSequence(through+1))
}
