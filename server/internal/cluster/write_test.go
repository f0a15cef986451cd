package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/base"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/server/internal/failure"
	"github.com/gdsembed/gdsembed/server/internal/wire"
	"github.com/gdsembed/gdsembed/server/pb"
	"github.com/nats-io/nats.go"
)

func withKey(key string, m *base.Mutation) *base.Mutation {
	m.IdempotencyKey = key
	return m
}

// logEntry appends an entry as a router would, and returns its sequence number.
func (c *testCluster) logEntry(id string, header nats.Header, data []byte) uint64 {
	c.t.Helper()
	stored, err := c.nodes[0].router.shards[0].publish(c.ctx(), id, header, data)
	dt.Check(c.t, err)
	return stored.Sequence
}

func (c *testCluster) encode(m *base.Mutation) []byte {
	data, err := wire.Marshal(new(pb.Mutation), m)
	dt.Check(c.t, err)
	return data
}

func TestAWriteThatIsRepeatedWithItsKeyIsMadeOnce(t *testing.T) {
	c := newCluster(t, "")
	a := c.addEmpty()
	first := c.write(a, withKey("put", put(1)))
	for range 2 {
		if deleted := c.write(a, withKey("delete", remove(1, 2))).Deleted; !slices.Equal(deleted, []bool{true, false}) {
			t.Errorf("the delete finds %v", deleted)
		}
	}
	b := c.add("", whole) // it has not seen the put
	a.stop()
	if again := c.write(b, withKey("put", put(1))); again.Token != first.Token {
		t.Errorf("the tokens are %s and %s", first.Token, again.Token)
	}
	c.write(b, withKey("put", put(2))) // other contents are another write
	c.expect(b, 2)
}

func TestARepeatedDeleteDoesNotMissWhatItDeleted(t *testing.T) {
	c := newCluster(t, "").fill(2, 5, index.WriteOptions{})
	for _, n := range c.nodes { // document 1 is in shard 1, and 4 in shard 0
		if deleted := c.write(n, &base.Mutation{Deletes: keys(1, 4), IdempotencyKey: "first"}).Deleted; !slices.Equal(deleted, []bool{true, true}) {
			t.Errorf("the delete finds %v", deleted)
		}
	}
	if _, err := c.nodes[0].router.Apply(c.ctx(), &base.Mutation{Deletes: keys(1, 4), IdempotencyKey: "second"}); !errors.Is(err, base.ErrNotFound) {
		t.Errorf("another delete gives %v", err)
	}
}

func TestAnEntryAfterItsDeadlineHasNoEffect(t *testing.T) {
	c := newCluster(t, "")
	n := c.addEmpty()
	late := withKey("key", put(1))
	late.SkipMissing = true // as in every entry
	data, id, err := wire.MarshalWrite(late)
	dt.Check(t, err)
	c.logEntry(id, nats.Header{changeHeader: {mutationChange}, deadlineHeader: {fmt.Sprint(time.Now().UnixNano())}}, data)
	c.expect(n)
	c.write(n, withKey("key", put(1))) // the late entry has not used up the key
	c.expect(n, 1)
	c.write(n, remove(1))
	c.write(n, withKey("key", put(1)))
	c.expect(n)
}

func TestAnEntryCarriesItsCallersDeadline(t *testing.T) {
	c := newCluster(t, "")
	n, ctx := c.addEmpty(), c.ctx()
	_, err := n.router.Apply(ctx, put(1))
	dt.Check(t, err)
	entry, err := c.stream().GetMsg(ctx, 1)
	dt.Check(t, err)
	logged, err := strconv.ParseInt(entry.Header.Get(deadlineHeader), 10, 64)
	if deadline, _ := ctx.Deadline(); err != nil || logged > deadline.UnixNano() || isLate(entry) {
		t.Errorf("the entry's deadline is %d, %v, and the caller's %d", logged, err, deadline.UnixNano())
	}
}

func TestAWriteToAShardWithoutAReadyReplicaIsNotLogged(t *testing.T) {
	c := newCluster(t, "").fill(2, 0, index.WriteOptions{})
	c.nodes[0].stop()
	if _, err := c.nodes[1].router.Apply(c.ctx(), put(4)); !errors.Is(err, failure.ErrUnavailable) || c.stream().CachedInfo().State.Msgs > 0 {
		t.Errorf("a put to shard 0 gives %v", err)
	}
}

func TestAFullJetStreamIsNamed(t *testing.T) {
	c := newCluster(t, "jetstream {max_file_store: 64KB}")
	n := c.addEmpty()
	var err error
	for first := int64(0); err == nil; first += 100 {
		_, err = n.router.Apply(c.ctx(), put(count(first, 100)...))
	}
	if wantError(t, err, "JetStream is full"); failure.OutcomeOf(err).Status != http.StatusInsufficientStorage {
		t.Errorf("the status is %d", failure.OutcomeOf(err).Status)
	}
}

func count(first, length int64) (ids []int64) {
	for i := range length {
		ids = append(ids, first+i)
	}
	return ids
}

func TestALargeWriteIsLoggedInParts(t *testing.T) {
	c := newCluster(t, "max_payload: 20KB")
	a, b, ids := c.addEmpty(), c.add("", whole), count(0, 900)
	c.write(a, put(ids...))
	if entries := c.stream().CachedInfo().State.Msgs; entries < 5 {
		t.Errorf("the log has %d entries", entries)
	}
	c.expect(b, ids...)
}

// A slow write's entry may be logged a whole window after its first part. A replica that has passed the part
// and then restarts has to read the part again.
func TestTrimmingKeepsThePartsOfAnOpenWrite(t *testing.T) {
	c := newCluster(t, "")
	n := c.addTrimming()
	part := c.logEntry("part", nats.Header{}, c.encode(put(1)))
	c.write(n, put(2))
	before := time.Now()
	c.awaitTrimmed()
	if first, err := c.stream().GetMsg(c.ctx(), part+1); err != nil || time.Since(first.Time) < time.Second {
		t.Errorf("the part was trimmed %v after it was logged, %v", time.Since(before), err)
	}

	// The parts also stay while a replica has yet to apply their entry, however long that takes.
	lock, err := index.Begin(n.Dir)
	part = c.logEntry("second part", nats.Header{}, c.encode(put(3)))
	dt.Check(t, err)
	entry := c.logEntry("entry", nats.Header{changeHeader: {mutationChange}, partsHeader: {fmt.Sprint(part)}}, nil)
	log, err := n.readLog(c.ctx(), 0)
	if dt.Check(t, err); n.allHaveApplied(log) || log.LastSeq != entry {
		t.Error("the log may be trimmed before the entry is applied")
	}
	dt.Check(t, lock.Abort())
	c.expect(n, 2, 3)
}

func TestATokenOfAnEarlierLogIsNotWaitedFor(t *testing.T) {
	old := newCluster(t, "")
	token := old.write(old.addEmpty(), put(1)).Token
	resharded := &testCluster{Cluster: old.connect("resharded"), t: t, nats: old.nats, keepLog: time.Hour}
	router := resharded.fill(2, 2, index.WriteOptions{}).nodes[0].router
	for after, want := range map[string]string{token: "", "0:99,7:99": "", "17": "not a write's token", "1024000000000000000:1": "newer log"} {
		if _, err := router.DescribeAfter(old.ctx(), after); want != "" || err != nil {
			wantError(t, err, cmp.Or(want, "no error"))
		}
	}
}
