package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/gdsembed/gdsembed/index"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// surveyTime is how long nodes get to answer a question to all of them.
const surveyTime = 300 * time.Millisecond

// Report is what a node says about itself.
type Report struct {
	Node, Address string
	Shard, Shards int
	Ready         bool
	Cause         string // why it is not ready
	// Diverged and Stuck mean that the cause is errDiverged or errStuck.
	Diverged, Stuck bool
	Position        index.Position
	Documents       int64
	Copying         bool // a peer is copying its store
}

func (c *Cluster) reportSubject() string { return c.subject("report") }

func (n *Node) report() Report {
	r := Report{Node: n.bus.Node, Address: n.Address, Shard: n.Shard.Number, Shards: n.Shard.Count, Ready: true, Copying: n.copies.Load() > 0}
	if err := n.Ready(); err != nil {
		r.Ready, r.Cause, r.Diverged, r.Stuck = false, err.Error(), errors.Is(err, errDiverged), errors.Is(err, errStuck)
	}
	e, done := n.host.Engine()
	store := e.Info().Store
	done()
	r.Position, r.Documents = store.Position, store.Documents
	return r
}

func (n *Node) sendReport(request *nats.Msg) {
	answer, _ := json.Marshal(n.report()) // it has only numbers and strings
	_ = request.Respond(answer)           // a survey takes the answers that arrive
}

// survey returns the reports of the nodes that answer.
func (c *Cluster) survey() ([]Report, error) {
	answers, err := c.bus.Survey(c.reportSubject(), surveyTime)
	reports := make([]Report, len(answers))
	for i, answer := range answers {
		err = cmp.Or(err, json.Unmarshal(answer, &reports[i]))
	}
	slices.SortFunc(reports, func(a, b Report) int { return cmp.Or(cmp.Compare(a.Address, b.Address), cmp.Compare(a.Node, b.Node)) })
	return reports, err
}

// oldNodes returns the addresses of the nodes that run a release before 0.3.0. Those nodes ignore deadlines,
// skip entries that they cannot read and drop unknown fields. Only they answer on the subject "status".
func (c *Cluster) oldNodes() (addresses []string, err error) {
	answers, err := c.bus.Survey(c.subject("status"), surveyTime)
	for _, answer := range answers {
		var node struct{ Address string }
		_ = json.Unmarshal(answer, &node) // the address is only for messages
		addresses = append(addresses, node.Address)
	}
	return addresses, err
}

// Status describes a cluster.
type Status struct {
	Shards   []ShardStatus `json:"shards"`
	Warnings []string      `json:"warnings"`
}

// ShardStatus describes a shard, and its replicas that answer.
type ShardStatus struct {
	Head     uint64          `json:"head"` // the sequence number of its log's latest entry
	Replicas []ReplicaStatus `json:"replicas"`
	// Differs means that two replicas have applied the same writes, but do not have the same documents.
	Differs bool `json:"differs"`
}

// ReplicaStatus describes a server.
type ReplicaStatus struct {
	Address   string `json:"address"`
	Ready     bool   `json:"ready"`
	Cause     string `json:"cause,omitempty"` // why it is not ready
	Documents int64  `json:"documents"`
	Lag       uint64 `json:"lag"`    // the entries of the log that it has yet to apply
	Digest    string `json:"digest"` // of its documents
}

// Status asks NATS about the logs, and the nodes about themselves.
func (c *Cluster) Status(ctx context.Context) (Status, error) {
	var d definition
	brief, cancel := context.WithTimeout(ctx, 2*natsPatience)
	defer cancel()
	_, err := c.readMetadata(brief, c.definitionStream(), &d)
	status := Status{Warnings: append([]string{}, c.syncWarnings()...)}
	old, _ := c.oldNodes() // the survey below reports a failure
	for _, address := range old {
		status.Warnings = append(status.Warnings, fmt.Sprintf("the node at %s runs a release before 0.3.0", address))
	}
	reports, surveyErr := c.survey()
	switch {
	case err != nil && len(reports) > 0:
		d.Shards = reports[0].Shards
	case errors.Is(err, jetstream.ErrStreamNotFound):
		return Status{}, fmt.Errorf("no node has joined a cluster named %s", c.name)
	case err != nil:
		return Status{}, fmt.Errorf("the cluster %s: %w", c.name, err)
	}
	logs := make([]shardLog, d.Shards)
	for shard := range logs {
		if log, err := c.readLog(ctx, shard); err != nil {
			status.Warnings = append(status.Warnings, fmt.Sprintf("the log of shard %d: %v", shard, err))
		} else {
			logs[shard] = *log
		}
		status.Shards = append(status.Shards, ShardStatus{Head: logs[shard].LastSeq, Replicas: []ReplicaStatus{}})
	}
	digests, failures := c.digestsOf(ctx, reports)
	digestAt := map[index.Position]string{}
	for i, r := range reports {
		if r.Shard >= d.Shards {
			continue
		}
		s, own := &status.Shards[r.Shard], digests[i]
		if failures[i] != nil {
			status.Warnings = append(status.Warnings, fmt.Sprintf("the digest of %s: %v", r.Address, failures[i]))
			own.Position = r.Position
		} else if other, seen := digestAt[own.Position]; !seen {
			digestAt[own.Position] = own.Digest
		} else if other != own.Digest && own.Position.Log != "" {
			s.Differs = true
		}
		lag := s.Head
		if own.Position.Log == logs[r.Shard].Name {
			lag -= min(own.Position.Sequence, lag)
		}
		s.Replicas = append(s.Replicas, ReplicaStatus{r.Address, r.Ready, r.Cause, r.Documents, lag, own.Digest})
	}
	return status, surveyErr
}

func (c *Cluster) digestsOf(ctx context.Context, reports []Report) (digests []storeDigest, failures []error) {
	digests, failures = make([]storeDigest, len(reports)), make([]error, len(reports))
	var calls sync.WaitGroup
	for i, r := range reports {
		calls.Go(func() { failures[i] = c.control(ctx, r.Node, "digest", struct{}{}, &digests[i]) })
	}
	calls.Wait()
	return digests, failures
}
