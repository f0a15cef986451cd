package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/base"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/internal/shard"
	"github.com/nats-io/nats.go"
)

func TestANodeThatDoesNotFitIsRefused(t *testing.T) {
	half, third, modelled := shard.Shard{Count: 2}, shard.Shard{Count: 3}, index.WriteOptions{Model: "m"}
	c := newCluster(t, "").fill(2, 20, modelled)
	c.nodes[1].stop()
	narrow := filepath.Join(t.TempDir(), "store")
	w, err := index.Create(narrow, base.Shape{BOW: 3}, modelled)
	dt.Check(t, err)
	dt.Check(t, w.Commit(t.Context()))
	for want, node := range map[string]Config{
		"this node has 3 shards": {Dir: makeStore(t, third, 20, modelled), Shard: third},
		"has 2 shards, and this": {Dir: t.TempDir(), Shard: third},
		"BOW width 3":            {Dir: narrow, Shard: half},
		`model "other"`:          {Dir: makeStore(t, half, 20, index.WriteOptions{Model: "other"}), Shard: half},
		"belongs to shard 1":     {Dir: makeStore(t, whole, 20, modelled), Shard: half},
		"has other documents":    {Dir: makeStore(t, half, 30, modelled), Shard: half},
		"belongs to the cluster": {Dir: c.nodes[1].Dir, Shard: half},
	} {
		_, err := c.join(node.Dir, node.Shard)
		wantError(t, err, want)
	}
}

func shippedSettings(t *testing.T) string {
	text, err := os.ReadFile("../../../deploy/nats.conf")
	dt.Check(t, err)
	return strings.ReplaceAll(string(text), "$NATS_PASSWORD", "secret")
}

func TestAWrongPasswordIsRefusedAtOnce(t *testing.T) {
	c := newCluster(t, shippedSettings(t))
	if _, err := Await(c.ctx(), "nats://gdsembed:wrong@"+c.nats.Address(), c.name, c.log); !errors.Is(err, nats.ErrAuthorization) || errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

func TestANATSServerThatDoesNotSyncIsReported(t *testing.T) {
	t.Parallel()
	for want, settings := range map[string]string{
		"test does not sync": strings.Replace(shippedSettings(t), "sync_interval: always", "", 1),
		"does not say":       "",
	} {
		t.Run(want, func(t *testing.T) {
			c := newCluster(t, settings)
			c.addEmpty()
			c.await(func() error {
				if status, err := c.Status(c.ctx()); !strings.Contains(fmt.Sprint(status.Warnings), want) {
					return fmt.Errorf("the warnings are %q: %w", status.Warnings, err)
				}
				return nil
			})
			if !strings.Contains(c.logged.String(), "sync_interval: always") {
				t.Error("the node did not warn")
			}
		})
	}
}

func TestAClusterWithoutNodesHasNoStatus(t *testing.T) {
	c := newCluster(t, "")
	_, err := c.Status(c.ctx())
	wantError(t, err, "no node has joined a cluster named test")
}

func TestAReplicaBehindTheLogOrWipedCopiesAPeer(t *testing.T) {
	c := newCluster(t, "")
	stays := c.addTrimming()
	leaves := c.add("", whole)
	leaves.stop()
	c.write(stays, put(1))
	c.write(stays, put(2))
	c.awaitTrimmed()
	leaves = c.add(leaves.Dir, whole)
	c.expect(leaves, 1, 2)

	leaves.stop()
	dt.Check(t, os.RemoveAll(leaves.Dir))
	c.write(stays, put(3))
	c.expect(c.add(leaves.Dir, whole), 1, 2, 3)
}
