package cluster

import (
	"testing"
	"time"

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/base"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
)

// addWithClockSetBack starts two replicas of a log whose first entry puts document 1. NATS's clock has been
// set back by an hour since that entry.
func (c *testCluster) addWithClockSetBack() (a, b *testNode) {
	dir := makeStore(c.t, whole, 0, index.WriteOptions{})
	_, err := c.join(dir, whole) // creates the log
	dt.Check(c.t, err)
	config := c.stream().CachedInfo().Config
	dt.Check(c.t, c.js.DeleteStream(c.ctx(), config.Name))
	c.nats.CreateStreamAt(time.Now().Add(time.Hour), config, changeHeader+": "+mutationChange, c.encode(put(1)))
	return c.add(dir, whole), c.add("", whole)
}

func TestAClockThatWasSetBackDoesNotHideTheMostAdvancedReplica(t *testing.T) {
	c := newCluster(t, "")
	ahead, behind := c.addWithClockSetBack()
	behind.stop()
	c.write(ahead, put(2))
	ahead.stop()
	ahead = c.add(ahead.Dir, whole) // its position still names the entry
	c.loseNATS()
	behind = c.start(behind.Dir, whole)
	c.awaitRefusal(errDiverged, ahead, behind)
	c.recoverFrom(ahead, false)
	c.expect(behind, 1, 2)
}

func TestAClockThatWasSetBackDoesNotGetAMissedReplicaOverwritten(t *testing.T) {
	c := newCluster(t, "")
	c.recoverWithoutTheMostAdvanced(c.addWithClockSetBack())
}

// forkWithClockSetBack makes two histories. ahead is stopped, and has replaced document 1 by document 2. behind
// follows a restored log, whose new entries have earlier timestamps than document 1. They have still taken
// behind's Time past ahead's.
func (c *testCluster) forkWithClockSetBack() (ahead, behind *testNode) {
	ahead, behind = c.addWithClockSetBack()
	behind.stop()
	restore := c.backUpNATS()
	c.await(ahead.Ready)
	c.write(ahead, &base.Mutation{Puts: keys(2), Documents: vectors(0, 2), Deletes: keys(1), SkipMissing: true})
	ahead.stop()
	restore()
	behind = c.add(behind.Dir, whole)
	for behind.applied().Time <= ahead.applied().Time {
		c.write(behind, put(3))
	}
	return ahead, behind
}

func TestARecoveryDoesNotJoinTwoHistoriesByAClockThatWasSetBack(t *testing.T) {
	c := newCluster(t, "")
	ahead, behind := c.forkWithClockSetBack()
	ahead = c.start(ahead.Dir, whole)
	c.awaitRefusal(errDiverged, ahead)

	_, err := c.Recover(c.ctx(), false)
	wantError(t, err, "NATS's clock")
	c.recoverFrom(ahead, true)
	c.expect(behind, 2) // the deleted document has not come back
}

func TestAReplicaOfAHistoryThatWasGivenUpDoesNotUndoTheRecovery(t *testing.T) {
	c := newCluster(t, "")
	ahead, missed := c.forkWithClockSetBack()
	other := c.add("", whole)
	missed.stop()
	c.write(other, put(4))
	ahead = c.start(ahead.Dir, whole)
	c.awaitRefusal(errDiverged, ahead)
	c.recoverFrom(ahead, true)
	c.expect(other, 2)

	missed = c.start(missed.Dir, whole)
	c.awaitRefusal(errDiverged, missed)
	_, err := c.Recover(c.ctx(), false)
	wantError(t, err, "--accept-loss")
	missed.stop()
	c.expect(ahead, 2)
}
