package cluster

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/base"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/server/internal/failure"
	"github.com/gdsembed/gdsembed/server/internal/wire"
	"github.com/nats-io/nats.go"
	"golang.org/x/sys/unix"
)

// backUpNATS copies NATS's files, and returns a function that puts them back.
func (c *testCluster) backUpNATS() (restore func()) {
	backup := filepath.Join(c.t.TempDir(), "backup")
	c.nats.Stop()
	dt.Check(c.t, os.CopyFS(backup, os.DirFS(c.nats.Dir)))
	c.startNATS()
	return func() {
		c.nats.Stop()
		dt.Check(c.t, errors.Join(os.RemoveAll(c.nats.Dir), os.CopyFS(c.nats.Dir, os.DirFS(backup))))
		c.startNATS()
	}
}

func (c *testCluster) loseNATS() {
	c.nats.Stop()
	dt.Check(c.t, os.RemoveAll(c.nats.Dir))
	c.startNATS()
}

func (c *testCluster) startNATS() {
	c.nats.Start()
	c.await(c.bus.Flush)
	for _, n := range c.nodes {
		if !n.bus.IsClosed() {
			c.await(n.bus.Flush)
		}
	}
}

// awaitRefusal waits until each node is not ready for the given cause.
func (c *testCluster) awaitRefusal(cause error, nodes ...*testNode) {
	c.t.Helper()
	for _, n := range nodes {
		c.await(func() error {
			if err := n.Ready(); !errors.Is(err, cause) {
				return fmt.Errorf("%s should refuse with %w, and has: %w", n.Address, cause, err)
			}
			return nil
		})
	}
}

// recoverFrom repeats a recovery until it works, as an operator would, and checks which node it continued from.
func (c *testCluster) recoverFrom(want *testNode, acceptLoss bool) Recovery {
	c.t.Helper()
	var recoveries []Recovery
	c.await(func() (err error) {
		if recoveries, err = c.Recover(c.ctx(), acceptLoss); err == nil && len(recoveries) == 0 {
			return errors.New("no shard was recovered")
		}
		return err
	})
	if recoveries[0].From != want.Address {
		c.t.Errorf("the shard continues from %s, and not %s", recoveries[0].From, want.Address)
	}
	return recoveries[0]
}

func (c *testCluster) expectRefusedWrite(n *testNode) {
	c.t.Helper()
	if _, err := n.router.Apply(c.ctx(), put(99)); failure.OutcomeOf(err).Status != http.StatusServiceUnavailable {
		c.t.Errorf("a put gives %v", err)
	}
}

func TestALogThatLostItsTailTakesNoWritesUntilARecovery(t *testing.T) {
	c := newCluster(t, "")
	a, b := c.addEmpty(), c.add("", whole)
	c.write(a, put(1))
	restore := c.backUpNATS()
	c.expect(a, 1)
	token := c.write(a, put(2)).Token
	c.expect(b, 1, 2)
	c.await(func() error { return a.read(c.ctx(), tokenOf(b.applied().Log, b.applied().Sequence), a.Ready) })
	restore()
	c.expectRefusedWrite(a)
	c.awaitRefusal(errDiverged, a, b)

	c.recoverFrom(a, false)
	c.expect(a, 1, 2)
	c.write(a, put(3))
	c.expect(b, 1, 2, 3)
	if _, err := b.router.DescribeAfter(c.ctx(), token); err != nil || strings.Count(c.logged.String(), "copying a peer's store") != 1 {
		t.Errorf("the old token gives %v, or a replica at the same position has copied its peer", err)
	}
}

func TestARecoveryJoinsTheWritesOfTwoHistories(t *testing.T) {
	c := newCluster(t, "")
	ahead, behind := c.addEmpty(), c.add("", whole)
	c.write(ahead, put(1))
	behind.stop()
	restore := c.backUpNATS()
	c.expect(ahead, 1)
	c.write(ahead, put(2, 3))
	ahead.stop()
	restore()

	// The replica that was away agrees with the restored log, which then grows past the other's position.
	behind = c.add(behind.Dir, whole)
	for _, m := range []*base.Mutation{put(4), put(5), remove(1), remove(3), put(6)} {
		c.write(behind, m)
	}
	ahead = c.start(ahead.Dir, whole)
	c.awaitRefusal(errDiverged, ahead)
	c.awaitRefusal(errDisputed, behind)
	c.expectRefusedWrite(behind)

	if recovery := c.recoverFrom(ahead, false); recovery.Carried != 5 {
		t.Errorf("got %+v", recovery)
	}
	c.expect(ahead, 2, 4, 5, 6)
	c.expect(behind, 2, 4, 5, 6)
}

func TestAReplicaThatARecoveryMissedIsNotOverwritten(t *testing.T) {
	c := newCluster(t, "")
	ahead, behind := c.addEmpty(), c.add("", whole)
	c.write(ahead, put(1))
	c.expect(behind, 1)
	c.recoverWithoutTheMostAdvanced(ahead, behind)
}

// recoverWithoutTheMostAdvanced takes two replicas that have document 1. It checks that a write survives a
// recovery which runs while the only replica with that write is down.
func (c *testCluster) recoverWithoutTheMostAdvanced(ahead, behind *testNode) {
	behind.stop()
	c.write(ahead, put(2))
	ahead.stop()
	c.loseNATS()

	behind = c.start(behind.Dir, whole)
	c.recoverFrom(behind, false)
	c.expect(behind, 1)
	c.write(behind, put(3))
	ahead = c.start(ahead.Dir, whole)
	c.awaitRefusal(errDiverged, ahead)
	c.recoverFrom(ahead, false)
	c.expect(ahead, 1, 2, 3)
	c.expect(behind, 1, 2, 3)
}

func TestARecoveryThatIsRepeatedAtOnceDoesNothing(t *testing.T) {
	c := newCluster(t, "")
	ahead, behind := c.addEmpty(), c.add("", whole)
	behind.stop()
	c.write(ahead, put(1))
	c.loseNATS()
	behind = c.start(behind.Dir, whole)
	c.awaitRefusal(errDiverged, ahead, behind)
	earlier := []Report{ahead.report(), behind.report()}
	c.recoverFrom(ahead, false)
	c.await(ahead.Ready)
	for _, reports := range [][]Report{{ahead.report(), earlier[1]}, earlier} {
		if recovery, err := c.recoverShard(c.ctx(), 0, reports, true); recovery != nil || err != nil {
			t.Errorf("the reports %+v give %+v, %v", reports, recovery, err)
		}
	}
	c.expect(behind, 1)
}

func TestAReplicaBeforeAGapCopiesAPeer(t *testing.T) {
	t.Parallel()
	for _, gap := range []uint64{2, 3} {
		t.Run(fmt.Sprint("entry ", gap, " of 3"), func(t *testing.T) {
			c := newCluster(t, "")
			stays, leaves := c.addEmpty(), c.add("", whole)
			leaves.stop()
			for id := range int64(3) {
				c.write(stays, put(id))
			}
			dt.Check(t, c.stream().DeleteMsg(c.ctx(), gap))
			stays.stop()
			leaves = c.start(leaves.Dir, whole)
			c.awaitRefusal(errStuck, leaves)
			_, err := c.Recover(c.ctx(), false)
			wantError(t, err, "--accept-loss")
			if stays = c.start(stays.Dir, whole); gap == 3 { // the entry of its own position is gone too
				c.awaitRefusal(errStuck, stays)
				c.recoverFrom(stays, false)
			}
			c.expect(leaves, 0, 1, 2)
		})
	}
}

func TestAMalformedEntryStopsTheReplicasUntilItIsGivenUp(t *testing.T) {
	c := newCluster(t, "")
	n := c.addEmpty()
	c.write(n, put(1))
	c.logEntry("bad", nats.Header{changeHeader: {"put"}}, []byte("not from a router"))
	c.logEntry("good", nats.Header{changeHeader: {mutationChange}}, c.encode(put(2)))
	c.awaitRefusal(errStuck, n)
	_, err := c.Recover(c.ctx(), false)
	wantError(t, err, "--accept-loss")
	if recovery := c.recoverFrom(n, true); recovery.Lost != 1 || recovery.Carried != 1 {
		t.Errorf("got %+v", recovery)
	}
	c.expect(n, 1, 2)
}

func TestAReplicaStopsAtAnEntryOfANewerRelease(t *testing.T) {
	t.Parallel()
	for version, change := range map[string]func([]byte) []byte{"3": slices.Clone[[]byte], logVersion: withUnknownField} {
		t.Run("version "+version, func(t *testing.T) {
			c := newCluster(t, "")
			n := c.addEmpty()
			header := nats.Header{versionHeader: {version}, changeHeader: {mutationChange}}
			_, err := c.js.PublishMsg(c.ctx(), &nats.Msg{Subject: c.logSubject(0), Header: header, Data: change(c.encode(put(1)))})
			dt.Check(t, err)
			c.awaitRefusal(wire.ErrNewer, n)
			if recoveries, err := c.Recover(c.ctx(), true); len(recoveries) > 0 || n.stored().Sequence > 0 {
				t.Errorf("the entry was applied or skipped: %+v, %v", recoveries, err)
			}
		})
	}
}

func TestASnapshotThatIsRenamedIntoPlaceCatchesUpBeforeItAnswers(t *testing.T) {
	c := newCluster(t, "")
	n, snapshot := c.addEmpty(), filepath.Join(t.TempDir(), "snapshot")
	c.write(n, put(1))
	e, _ := n.host.Engine()
	dt.Check(t, e.Snapshot(t.Context(), snapshot))
	c.write(n, put(2))
	token := c.write(n, remove(1)).Token

	// The swap comes in the middle of a read, and the lock keeps the replica from catching up.
	var lock *index.Writer
	err := n.read(c.ctx(), token, func() (err error) {
		lock, err = index.Begin(snapshot)
		dt.Check(t, errors.Join(err, unix.Renameat2(unix.AT_FDCWD, snapshot, unix.AT_FDCWD, n.Dir, unix.RENAME_EXCHANGE), n.host.Refresh()))
		return nil
	})
	_, laterErr := n.router.Get(c.ctx(), &base.Lookup{Keys: keys(1)})
	if !errors.Is(err, errStoreMoved) || failure.OutcomeOf(laterErr).Status != http.StatusServiceUnavailable || n.Ready() == nil {
		t.Errorf("the read gives %v, and a later read %v", err, laterErr)
	}
	dt.Check(t, lock.Abort())
	c.await(n.Ready)
	if _, err := n.router.Get(c.ctx(), &base.Lookup{Keys: keys(1)}); !errors.Is(err, base.ErrNotFound) {
		t.Errorf("the deleted document gives %v", err)
	}
	c.expect(n, 2)
}

func TestADirectWriteIsRefusedAndStatusShowsOneThatWasForced(t *testing.T) {
	c := newCluster(t, "")
	a, b := c.addEmpty(), c.add("", whole)
	c.write(a, put(1))
	differs := func(want bool) {
		t.Helper()
		c.await(func() error {
			status, err := c.Status(c.ctx())
			if err != nil || len(status.Shards[0].Replicas) != 2 {
				return fmt.Errorf("the status is %+v: %w", status, err)
			}
			if s := status.Shards[0]; s.Differs != want || s.Replicas[0].Lag+s.Replicas[1].Lag > 0 || want == (s.Replicas[0].Digest == s.Replicas[1].Digest) {
				return fmt.Errorf("the status is %+v", status)
			}
			return nil
		})
	}
	differs(false)
	other := &base.Mutation{Puts: keys(1), Documents: vectors(1, 1)}
	for _, n := range c.nodes {
		_, err := n.host.Apply(c.ctx(), other)
		wantError(t, err, "gdsbench detach")
	}
	e, _ := b.host.Engine()
	dt.Check(t, e.Update(c.ctx(), func(w *index.Writer) error {
		_, err := other.Write(c.ctx(), w)
		return errors.Join(err, w.SetPosition(w.Position()))
	}))
	differs(true)
}

func TestANewReplicaKeepsItsSymbolicLink(t *testing.T) {
	c := newCluster(t, "").fill(1, 3, index.WriteOptions{})
	dir := t.TempDir()
	dt.Check(t, os.Mkdir(filepath.Join(dir, "empty"), 0o777))
	for _, target := range []string{"empty", filepath.Join(dir, "absent")} {
		link := filepath.Join(dir, "to-"+filepath.Base(target))
		dt.Check(t, os.Symlink(target, link))
		c.expect(c.add(link, whole), 0, 1, 2)
		if got, err := os.Readlink(link); got != target {
			t.Errorf("the link points to %q, %v", got, err)
		}
	}
}
