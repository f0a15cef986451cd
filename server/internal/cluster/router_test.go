package cluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/base"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/server/internal/bus"
	"github.com/gdsembed/gdsembed/server/internal/failure"
	"github.com/gdsembed/gdsembed/server/internal/wire"
	"google.golang.org/protobuf/encoding/protowire"
)

// sameAnswer makes a call of a cluster and of one store, and returns the cluster's answer.
func sameAnswer[Request, Answer any](c *testCluster, cluster, single base.Collection, call func(base.Collection, context.Context, *Request) (Answer, error), request *Request) Answer {
	c.t.Helper()
	got, err := call(cluster, c.ctx(), request)
	want, wantErr := call(single, c.ctx(), request)
	if failure.OutcomeOf(err) != failure.OutcomeOf(wantErr) || err == nil && describe(got) != describe(want) {
		c.t.Fatalf("%+v:\nthe cluster gives %.600s, %v\nand one store %.600s, %v", request, describe(got), err, describe(want), wantErr)
	}
	return got
}

// describe prints an answer without its token. An empty list prints as a nil list does.
func describe(answer any) string {
	if receipt, ok := answer.(*base.Receipt); ok && receipt != nil {
		answer = []any{receipt.Deleted, receipt.Updated, receipt.Count}
	} else if documents, ok := answer.(base.Vectors); ok {
		answer = wire.EncodeVectors(documents)
	}
	return fmt.Sprintf("%+v", answer)
}

func TestAClusterAnswersAsOneStoreDoes(t *testing.T) {
	t.Parallel()
	for _, named := range []bool{false, true} {
		t.Run(fmt.Sprint("named=", named), func(t *testing.T) {
			options := index.WriteOptions{Named: named}
			c := newCluster(t, "").fill(3, 100, options)
			single := openEngine(t, makeStore(t, whole, 100, options))
			defer single.Close()
			random := rand.New(rand.NewPCG(1, 2))
			some := func(most int) (ids []int64) { // a few are unknown, or given twice
				for range random.IntN(most + 1) {
					ids = append(ids, random.Int64N(104))
				}
				return ids
			}
			maybe := func(ids []int64) *base.IDSet { return []*base.IDSet{nil, keys(ids...).Set()}[random.IntN(2)] }
			flip := func() bool { return random.IntN(2) == 0 }
			anyNode := func() base.Collection { return c.nodes[random.IntN(len(c.nodes))].router }
			var after string
			for version := range int64(60) {
				ids := some(6)
				for _, m := range []*base.Mutation{
					{Puts: keys(ids...), Documents: vectors(version, ids...)}, {Deletes: keys(some(2)...), SkipMissing: flip()},
				} {
					if receipt := sameAnswer(c, anyNode(), single, base.Collection.Apply, m); receipt != nil {
						after += "," + receipt.Token
					}
				}
				queries := vectors(version, -1, -2)
				sameAnswer(c, anyNode(), single, base.Collection.Query, &base.Request{Queries: queries, After: after, Options: base.Options{
					TopK: random.IntN(20), Exact: true, Only: maybe(some(30)), Except: maybe(some(30)),
				}})
				sameAnswer(c, anyNode(), single, base.Collection.Query, &base.Request{
					Queries: queries, After: after, Candidates: []base.Keys{keys(some(20)...), keys(append(some(20), base.Filler)...)},
					Options: base.Options{TopK: random.IntN(12), Depth: random.IntN(2) * random.IntN(12), SkipMissing: random.IntN(4) > 0},
				})
				sameAnswer(c, anyNode(), single, base.Collection.Get, &base.Lookup{Keys: keys(some(4)...), LengthsOnly: flip(), SkipMissing: flip(), After: after})
				explain := func(from base.Collection, ctx context.Context, document *base.Lookup) ([]base.Match, error) {
					return base.Explain(ctx, from, vectors(version, -1), document)
				}
				sameAnswer(c, anyNode(), single, explain, &base.Lookup{Keys: keys(some(1)...), After: after})
			}
			token, err := c.nodes[0].router.Sync(c.ctx())
			dt.Check(t, err)
			got, err := c.nodes[0].router.DescribeAfter(c.ctx(), token)
			dt.Check(t, err)
			if want := single.Info().Store.Documents; got.Documents != want {
				t.Errorf("%d documents; want %d", got.Documents, want)
			}
		})
	}
}

func TestAMissingShardIsNamed(t *testing.T) {
	c := newCluster(t, "").fill(2, 20, index.WriteOptions{})
	c.nodes[1].stop()
	router, request := c.nodes[0].router, &base.Request{Queries: vectors(0, -1), Options: base.Options{TopK: 20}}
	_, err := router.Query(c.ctx(), request)
	if wantError(t, err, "shard 1"); !errors.Is(err, failure.ErrUnavailable) {
		t.Errorf("a search gives %v", err)
	}
	request.AllowPartial = true
	result, err := router.Query(c.ctx(), request)
	dt.Check(t, err)
	if !slices.Equal(result.MissingShards, []int32{1}) || len(result.Scores) == 0 || len(result.Scores) == 20 {
		t.Errorf("a partial search gives %+v", result)
	}

	// Document 1 is in shard 1, so no shard that is asked can answer.
	for _, request := range []base.Request{
		{Options: base.Options{Only: keys(1).Set()}}, {Candidates: []base.Keys{keys(1)}}, {Candidates: []base.Keys{keys(1)}, Options: base.Options{Depth: 1}},
	} {
		request.Queries, request.AllowPartial = vectors(0, -1), true
		_, err := router.Query(c.ctx(), &request)
		wantError(t, err, "shard 1")
	}
}

func TestAReplicaRefusesACallThatItDoesNotWhollyKnow(t *testing.T) {
	c := newCluster(t, "")
	c.addEmpty()
	search, err := searchCall.request.marshal(&base.Request{Queries: vectors(0, -1)})
	dt.Check(t, err)
	replicas := &bus.Replicas{Bus: c.bus, Subject: c.callSubject(0)}
	_, err = replicas.Call(c.ctx(), searchCall.name, search)
	dt.Check(t, err)
	for method, body := range map[string][]byte{"later call": nil, searchCall.name: withUnknownField(search)} {
		_, err := replicas.Call(c.ctx(), method, body)
		wantError(t, err, "newer release")
	}
}

func withUnknownField(message []byte) []byte {
	return protowire.AppendString(protowire.AppendTag(message, 99, protowire.BytesType), "a filter")
}

func TestABadWriteIsNotLogged(t *testing.T) {
	c := newCluster(t, "")
	n := c.addEmpty()
	tooWide := base.Matrix{Values: make([]byte, 2*(width+1)), Width: width + 1, Half: true}
	notANumber := base.Matrix{Values: bytes.Repeat([]byte{0x7e}, 2*width), Width: width, Half: true}
	for _, bow := range []base.Matrix{tooWide, notANumber} {
		if _, err := n.router.Apply(c.ctx(), &base.Mutation{Puts: keys(1), Documents: base.Vectors{BOW: bow, Lengths: []int32{1}}}); !errors.Is(err, base.ErrInvalid) {
			t.Errorf("a bad put gives %v", err)
		}
	}
	// Each of these names document 7 twice, which a replica would find only when it read the entry.
	for _, m := range []*base.Mutation{
		{Updates: base.Keys{Names: []string{"7", "007"}}, Changes: []base.Metadata{"{}"}, SkipMissing: true},
		{Puts: keys(7), Documents: vectors(0, 7), Deletes: base.Keys{Names: []string{"007"}}, SkipMissing: true},
	} {
		if _, err := n.router.Apply(c.ctx(), m); !errors.Is(err, base.ErrInvalid) {
			t.Fatalf("two spellings of an id give %v", err)
		}
	}
	if entries := c.stream().CachedInfo().State.Msgs; entries > 0 {
		t.Errorf("%d bad writes were logged", entries)
	}
	c.write(n, put(2, 3))
	c.write(n, &base.Mutation{Deletes: base.Keys{Names: []string{"3", "03", "3", "", "no\nid"}}, SkipMissing: true})
	c.expect(n, 2)
}
