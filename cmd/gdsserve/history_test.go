package main

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"connectrpc.com/connect"
	"github.com/anishathalye/porcupine"
	"github.com/gdsembed/gdsembed/index"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/internal/shard"
	"github.com/gdsembed/gdsembed/internal/view"
	"github.com/gdsembed/gdsembed/server/pb"
)

const (
	// absent is the version of a document that is not there.
	absent = -1
	// writeDeadline is how long after its first attempt a write may be made.
	writeDeadline = 2 * time.Second
)

// rank orders the writes of one shard: by the number of their log, and then by their sequence number.
type rank [2]uint64

func rankOf(token string) (r rank) {
	_, _ = fmt.Sscanf(token, "%d:%d", &r[0], &r[1]) // an empty token has the lowest rank
	return r
}

func (r rank) isBefore(other rank) bool { return slices.Compare(r[:], other[:]) < 0 }

// operation is a call that concerns one document, with its outcome.
type operation struct {
	id      int64
	isWrite bool
	version int64 // that was written or read
	// rank comes from the token that a write returned, or that a read was given.
	rank rank
	// unknown marks a write that was not acknowledged. It may have been made, but only before its deadline.
	unknown bool
	// found is what a delete said about the document. It is nil if the delete was repeated.
	found *bool
}

// document is the model's state: the version, and the rank of the latest acknowledged write.
type document struct {
	version int64
	rank    rank
}

var documentModel = porcupine.NondeterministicModel{
	Init:  func() []any { return []any{document{version: absent}} },
	Equal: func(a, b any) bool { return a == b },
	Step: func(state, input, _ any) []any {
		d, op := state.(document), input.(operation)
		switch {
		case op.unknown:
			return []any{d, document{op.version, d.rank}}
		case op.isWrite && d.rank.isBefore(op.rank) && (op.found == nil || *op.found == (d.version != absent)):
			return []any{document{op.version, op.rank}}
		case !op.isWrite && !d.rank.isBefore(op.rank) && op.version == d.version:
			return []any{d}
		}
		return nil
	},
}

// history records what the clients of a cluster do and see.
type history struct {
	t       *testing.T
	anyNode func() pb.EngineClient

	lastVersion, acknowledged atomic.Int64

	mu         sync.Mutex
	operations map[int64][]porcupine.Operation // by document
	versions   map[string]int64                // by a document's bytes
}

func newHistory(t *testing.T, anyNode func() pb.EngineClient) *history {
	return &history{t: t, anyNode: anyNode, operations: map[int64][]porcupine.Operation{}, versions: map[string]int64{"": absent}}
}

func (h *history) record(op operation, called, returned time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.operations[op.id] = append(h.operations[op.id], porcupine.Operation{Input: op, Call: called.UnixNano(), Return: returned.UnixNano()})
}

// write puts or deletes a document, and returns the token if that was acknowledged. Half of the writes are
// repeated at other nodes, with their key, until their deadline. A quarter have a filter that matches the document.
func (h *history) write(id int64) (token string) {
	called := time.Now()
	op, key, deadline := operation{id: id, isWrite: true, version: absent, unknown: true}, fmt.Sprint(rand.Uint64()), called.Add(writeDeadline)
	if rand.N(3) > 0 {
		op.version = h.lastVersion.Add(1)
		values, err := index.Halves(nil, testTokens(id, op.version))
		dt.Check(h.t, err)
		h.mu.Lock()
		h.versions[string(view.Bytes(values))] = op.version
		h.mu.Unlock()
	}
	seconds, repeats := float64(deadline.UnixMicro())/1e6, rand.N(2) == 0
	put := &pb.PutRequest{
		Ids: numbers(id), Documents: testVectors(op.version, id), Metadata: []string{fmt.Sprintf(`{"id": %d, "version": %d}`, id, op.version)},
		IdempotencyKey: key, Deadline: seconds,
	}
	deletion := &pb.DeleteRequest{Ids: numbers(id), SkipMissing: true, IdempotencyKey: key, Deadline: seconds}
	if filter := fmt.Sprintf(`{"id": %d}`, id); rand.N(4) == 0 {
		put.Replace, deletion.Where, deletion.Ids = filter, filter, nil
	}
	for first := true; op.unknown && (first || repeats) && time.Now().Before(deadline); first = false {
		// The node learns only the deadline, and not when this attempt is abandoned.
		ctx, abandon := context.WithCancel(h.t.Context())
		timer := time.AfterFunc(rand.N(time.Second), abandon)
		if op.version == absent {
			answer, err := h.anyNode().Delete(ctx, deletion)
			if token, op.unknown = answer.GetToken(), err != nil; first && err == nil {
				op.found = new(answer.Count > 0 || slices.Contains(answer.Present, true))
			}
		} else {
			answer, err := h.anyNode().Put(ctx, put)
			token, op.unknown = answer.GetToken(), err != nil
		}
		timer.Stop()
		abandon()
		time.Sleep(20 * time.Millisecond)
	}
	if op.unknown {
		h.record(op, called, deadline)
		time.Sleep(time.Until(deadline) / 4) // many open writes would make the check slow
		return ""
	}
	parts := strings.Split(token, ",") // a write with a filter goes to every shard
	token = parts[shard.Of(fmt.Sprint(id), len(parts))]
	op.rank = rankOf(token)
	h.record(op, called, time.Now().Add(-20*time.Millisecond))
	h.acknowledged.Add(1)
	return token
}

// read records what a read with a token sees. It may see the document as it was at any time after since, which
// is when the token's write began.
func (h *history) read(id int64, token string, least rank, since time.Time) (answered bool) {
	ctx, cancel := context.WithTimeout(h.t.Context(), time.Second)
	defer cancel()
	readVersion := h.versionOfVectors
	if rand.N(2) == 0 {
		readVersion = h.versionOfMetadata
	}
	version, err := readVersion(ctx, id, token)
	if connect.CodeOf(err) == connect.CodeNotFound {
		version = absent
	} else if err != nil {
		return false
	}
	h.record(operation{id: id, version: version, rank: least}, since, time.Now())
	return true
}

func (h *history) versionOfVectors(ctx context.Context, id int64, token string) (int64, error) {
	got, err := h.anyNode().Get(ctx, &pb.GetRequest{Ids: numbers(id), After: token})
	h.mu.Lock()
	defer h.mu.Unlock()
	version, known := h.versions[string(got.GetBow().GetValues())]
	if !known {
		h.t.Errorf("document %d has vectors that nobody has put", id)
	}
	return version, err
}

func (h *history) versionOfMetadata(ctx context.Context, id int64, token string) (int64, error) {
	got, err := h.anyNode().GetMetadata(ctx, &pb.GetMetadataRequest{Ids: numbers(id), After: token})
	var object struct{ ID, Version int64 }
	if err == nil && (json.Unmarshal([]byte(got.Metadata[0]), &object) != nil || object.ID != id) {
		h.t.Errorf("document %d has the metadata %s", id, got.Metadata[0])
	}
	return object.Version, err
}

// readLatest reads documents after a refresh, so it must see every write that has ended.
func (h *history) readLatest(ids ...int64) error {
	called := time.Now()
	ctx, cancel := context.WithTimeout(h.t.Context(), 2*time.Second)
	defer cancel()
	info, err := h.anyNode().Info(ctx, &pb.InfoRequest{Refresh: true})
	for _, id := range ids {
		if err == nil && !h.read(id, info.Token, rank{}, called) {
			err = fmt.Errorf("no answer for document %d", id)
		}
	}
	return err
}

// step makes a client's next few calls.
func (h *history) step(documents int64) {
	id, began := rand.N(documents), time.Now()
	if token := h.write(id); token != "" {
		h.read(id, token, rankOf(token), began)
	}
	if rand.N(2) == 0 {
		_ = h.readLatest(rand.N(documents), rand.N(documents), rand.N(documents)) // a read that fails shows nothing
	}
}

// check fails for each document whose operations fit no single order.
func (h *history) check() {
	total, unknown := 0, 0
	for id, operations := range h.operations {
		total += len(operations)
		for _, op := range operations {
			if op.Input.(operation).unknown {
				unknown++
			}
		}
		result, info := porcupine.CheckOperationsVerbose(documentModel.ToModel(), operations, time.Minute)
		if result == porcupine.Ok {
			continue
		}
		longest := slices.MaxFunc(info.PartialLinearizations()[0], func(a, b []int) int { return len(a) - len(b) })
		h.t.Errorf("the history of document %d is %s: only %d of %d operations have an order", id, result, len(longest), len(operations))
		for _, op := range operations[max(len(longest)-5, 0):min(len(longest)+5, len(operations))] {
			h.t.Logf("%s to %s: %+v", time.Unix(0, op.Call).Format(time.StampMilli), time.Unix(0, op.Return).Format(time.StampMilli), op.Input)
		}
	}
	h.t.Logf("checked %d operations, with %d acknowledged writes and %d of unknown outcome", total, h.acknowledged.Load(), unknown)
}

func TestTheModelRefusesLostAndLateWrites(t *testing.T) {
	at := func(op operation, from, to int64) porcupine.Operation {
		return porcupine.Operation{Input: op, Call: from, Return: to}
	}
	put := at(operation{isWrite: true, version: 1, rank: rank{0, 1}}, 0, 10)
	timedOut := at(operation{isWrite: true, version: 2, unknown: true}, 11, 20)
	deletion := at(operation{isWrite: true, version: absent, rank: rank{0, 2}}, 21, 30)
	for name, c := range map[string]struct {
		history []porcupine.Operation
		valid   bool
	}{
		"a timed-out put is made":        {[]porcupine.Operation{put, timedOut, at(operation{version: 2}, 31, 40)}, true},
		"a timed-out put is not made":    {[]porcupine.Operation{put, timedOut, at(operation{version: 1}, 31, 40)}, true},
		"a read misses a later write":    {[]porcupine.Operation{put, deletion, at(operation{version: 1, rank: rank{0, 1}}, 0, 40)}, true},
		"a read misses its own write":    {[]porcupine.Operation{put, at(operation{version: absent, rank: rank{0, 1}}, 0, 40)}, false},
		"an acknowledged put is lost":    {[]porcupine.Operation{put, at(operation{version: absent}, 31, 40)}, false},
		"a put lands after its deadline": {[]porcupine.Operation{put, timedOut, deletion, at(operation{version: 2}, 31, 40)}, false},
	} {
		if porcupine.CheckOperations(documentModel.ToModel(), c.history) != c.valid {
			t.Errorf("%s: the model does not say %v", name, c.valid)
		}
	}
}
