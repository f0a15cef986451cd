package cluster

import (
	"context"
	"strconv"
	"time"

	"github.com/gdsembed/gdsembed/internal/shard"
	"github.com/gdsembed/gdsembed/server/internal/bus"
	"github.com/gdsembed/gdsembed/server/internal/check"
	"github.com/gdsembed/gdsembed/server/internal/failure"
	"github.com/gdsembed/gdsembed/server/pb"
	"golang.org/x/sync/errgroup"
)

// router is the service of the whole cluster.
type router struct {
	*Node
	shards []*bus.Replicas
}

func newRouter(n *Node) *router {
	r := &router{Node: n}
	for number := range n.Shard.Count {
		r.shards = append(r.shards, &bus.Replicas{Bus: n.bus, Subject: n.subject("call.%d", number)})
	}
	return r
}

// names returns ids as the text that decides their shards. Where ids are numbers, "007" becomes "7".
func (d definition) names(field string, given *pb.Ids) ([]string, error) {
	ids, err := check.IDs(field, given)
	if err != nil {
		return nil, err
	}
	names := ids.Strings()
	for i := 0; i < len(ids.Names) && !d.StringIDs; i++ {
		if number, err := strconv.ParseUint(names[i], 10, 63); err == nil {
			names[i] = strconv.FormatUint(number, 10)
		}
	}
	return names, nil
}

// wire returns the ids of documents that exist as the cluster's own kind.
func (d definition) wire(names []string) *pb.Ids {
	if d.StringIDs {
		return &pb.Ids{Names: names}
	}
	numbers := make([]int64, len(names))
	for i, name := range names {
		numbers[i], _ = strconv.ParseInt(name, 10, 64)
	}
	return &pb.Ids{Numbers: numbers}
}

// spread is some ids, sorted into their shards.
type spread struct {
	shardOf []int      // of each id
	names   [][]string // of each shard, in their order
}

func (r *router) spread(names []string) spread {
	s := spread{make([]int, len(names)), make([][]string, r.Shard.Count)}
	for i, name := range names {
		number := shard.Of(name, r.Shard.Count)
		s.shardOf[i], s.names[number] = number, append(s.names[number], name)
	}
	return s
}

func (s spread) ids(shard int) *pb.Ids { return &pb.Ids{Names: s.names[shard]} }

// concerned returns the shards that have any of the ids. With none, the node's own gives the empty answer.
func (r *router) concerned(s spread) (shards []int) {
	for number, names := range s.names {
		if len(names) > 0 || len(s.shardOf) == 0 && number == r.Shard.Number {
			shards = append(shards, number)
		}
	}
	return shards
}

func (r *router) everyShard() []int {
	shards := make([]int, r.Shard.Count)
	for i := range shards {
		shards[i] = i
	}
	return shards
}

// scatter asks some shards at once, and returns their answers by shard. With partial, one that cannot answer
// is listed as missing instead of failing the rest, unless none can.
func scatter[Answer any](ctx context.Context, r *router, shards []int, partial bool, ask func(context.Context, int) (Answer, error)) (answers []Answer, missing []int32, err error) {
	if deadline, ok := ctx.Deadline(); ok && partial { // the others' answers must still be in time
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)*3/4)
		defer cancel()
	}
	answers, failures := make([]Answer, r.Shard.Count), make([]error, r.Shard.Count)
	group, ctx := errgroup.WithContext(ctx)
	for _, number := range shards {
		group.Go(func() error {
			answer, err := ask(ctx, number)
			if err == nil {
				answers[number] = answer
			} else if partial && !failure.Final(err) {
				failures[number], err = err, nil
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
	if len(missing) > 0 && len(missing) == r.Shard.Count {
		return nil, nil, failures[0]
	}
	return answers, missing, nil
}

// present reports which of some documents exist. Those of a missing shard do not.
func (r *router) present(ctx context.Context, s spread, after string, partial bool) (present []bool, missing []int32, err error) {
	answers, missing, err := scatter(ctx, r, r.concerned(s), partial, func(ctx context.Context, shard int) (*pb.DeleteResponse, error) {
		return containsMethod.call(ctx, r, shard, &pb.GetRequest{Ids: s.ids(shard), After: after})
	})
	if err != nil {
		return nil, nil, err
	}
	taken := make([]int, r.Shard.Count)
	for _, number := range s.shardOf {
		present = append(present, answers[number] != nil && answers[number].Present[taken[number]])
		taken[number]++
	}
	return present, missing, nil
}

// Compact and Snapshot concern this node's own store.

func (r *router) Compact(ctx context.Context, request *pb.CompactRequest) (*pb.CompactResponse, error) {
	return r.host.Compact(ctx, request)
}

func (r *router) Snapshot(ctx context.Context, request *pb.SnapshotRequest) (*pb.SnapshotResponse, error) {
	return r.host.Snapshot(ctx, request)
}
