package cluster

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/shard"
	"github.com/gdsembed/gdsembed/server/internal/bus"
	"github.com/gdsembed/gdsembed/server/internal/failure"
	"golang.org/x/sync/errgroup"
)

// Router is the whole cluster as a base.Collection. It divides each call among the shards, which are
// collections too, and merges their answers.
type Router struct {
	node   *Node
	shards []*shardClient
}

var _ base.Collection = (*Router)(nil)

func newRouter(n *Node) *Router {
	r := &Router{node: n}
	for number := range n.Shard.Count {
		r.shards = append(r.shards, &shardClient{n, number, &bus.Replicas{Bus: n.bus, Subject: n.callSubject(number)}})
	}
	return r
}

// Schema says which vectors and ids the cluster takes.
func (r *Router) Schema() base.Schema { return r.node.definition.schema() }

// canonical spells a key as its shard's store would return it. Where ids are numbers, "007" becomes 7.
func (r *Router) canonical(key base.Key) base.Key {
	if r.node.definition.StringIDs {
		return base.Name(key.String())
	}
	if key.IsName() {
		if number, err := strconv.ParseUint(key.String(), 10, 63); err == nil {
			return base.Number(int64(number))
		}
	}
	return key
}

func (r *Router) canonicalKeys(keys base.Keys) (canonical base.Keys) {
	for i := range keys.Len() {
		canonical.Append(r.canonical(keys.At(i)))
	}
	return canonical
}

// spread is a list of keys, sorted into their shards.
type spread struct {
	shardOf []int       // for each key
	keys    []base.Keys // for each shard, in the list's order
}

func (r *Router) spread(keys base.Keys) spread {
	s := spread{make([]int, keys.Len()), make([]base.Keys, len(r.shards))}
	for i := range s.shardOf {
		key := r.canonical(keys.At(i))
		s.shardOf[i] = shard.Of(key.String(), len(r.shards))
		s.keys[s.shardOf[i]].Append(key)
	}
	return s
}

// gather is the inverse of spread: it puts the shards' values, one for each of their keys, in the list's order.
func gather[Value any](s spread, valuesOf func(shard int) []Value) []Value {
	values, taken := make([]Value, len(s.shardOf)), make([]int, len(s.keys))
	for i, number := range s.shardOf {
		values[i] = valuesOf(number)[taken[number]]
		taken[number]++
	}
	return values
}

// concerned returns the shards that have a key of any of the lists. If the lists are empty, it returns the
// node's own shard, which then gives the empty answer.
func (r *Router) concerned(lists ...spread) (shards []*shardClient) {
	for _, s := range r.shards {
		if slices.ContainsFunc(lists, func(list spread) bool { return list.keys[s.number].Len() > 0 }) {
			shards = append(shards, s)
		}
	}
	if shards == nil {
		return []*shardClient{r.shards[r.node.Shard.Number]}
	}
	return shards
}

// scatter asks some shards at once, and returns their answers by shard number. With partial, a shard that
// cannot answer is listed as missing instead of failing the call, as long as another shard answers.
func scatter[Answer any](ctx context.Context, r *Router, shards []*shardClient, partial bool, ask func(context.Context, *shardClient) (Answer, error)) (answers []Answer, missing []int32, err error) {
	if err := r.node.checkServing(); err != nil {
		return nil, nil, err
	}
	if deadline, ok := ctx.Deadline(); ok && partial { // a slow shard must leave time to send the others' answers
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)*3/4)
		defer cancel()
	}
	answers, failures := make([]Answer, len(r.shards)), make([]error, len(r.shards))
	group, ctx := errgroup.WithContext(ctx)
	for _, s := range shards {
		group.Go(func() error {
			answer, err := ask(ctx, s)
			if err == nil {
				answers[s.number] = answer
			} else if partial && !failure.Final(err) {
				failures[s.number], err = err, nil
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, nil, err
	}
	for number, failed := range failures {
		if failed != nil {
			missing = append(missing, int32(number))
		}
	}
	if len(missing) == len(shards) {
		return nil, nil, failures[missing[0]]
	}
	return answers, missing, nil
}
