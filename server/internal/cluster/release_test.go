package cluster

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/base"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// releaseLog is the log in testdata/release, which a node of 2e85754 wrote. The store "first" is what that
// node started with, which is document 0. The log then puts version 1 of documents 1 to 3, and the store
// "replica" is a snapshot from that moment. The log goes on to delete 0 and 2, and to put version 2 of
// documents 3 to 14 in several parts.
type releaseLog struct {
	Metadata string
	Messages []struct {
		Header nats.Header
		Data   []byte
	}
}

func (c *testCluster) restoreReleaseLog() {
	var log releaseLog
	text, err := os.ReadFile("testdata/release/log.json")
	dt.Check(c.t, errors.Join(err, json.Unmarshal(text, &log)))
	_, err = c.js.CreateStream(c.ctx(), jetstream.StreamConfig{Name: c.logStream(0), Subjects: []string{c.logSubject(0)}, Metadata: map[string]string{metadataKey: log.Metadata}})
	dt.Check(c.t, err)
	for _, m := range log.Messages {
		_, err := c.js.PublishMsg(c.ctx(), &nats.Msg{Subject: c.logSubject(0), Header: m.Header, Data: m.Data})
		dt.Check(c.t, err)
	}
}

func releaseStore(t *testing.T, name string) string {
	dir := filepath.Join(t.TempDir(), "store")
	dt.Check(t, os.CopyFS(dir, os.DirFS("testdata/release/"+name)))
	return dir
}

func TestALogOfAnOldReleaseReplays(t *testing.T) {
	c := newCluster(t, "")
	c.restoreReleaseLog()
	want := vectors(1, 1)
	want.Append(vectors(2, count(3, 12)...))
	ids := append([]int64{1}, count(3, 12)...)
	for _, name := range []string{"replica", "first"} {
		n := c.add(releaseStore(t, name), whole)
		got, err := n.router.Get(c.ctx(), &base.Lookup{Keys: keys(ids...), After: "0:3"})
		if err != nil || !slices.Equal(got.BOW.Singles(), want.BOW.Singles()) {
			t.Errorf("%s has other vectors, %v", name, err)
		}
		c.expect(n, ids...)
	}
}

func TestNoNodeServesBesideANodeOfAnOldRelease(t *testing.T) {
	c := newCluster(t, "")
	old, err := c.bus.Subscribe("gdsembed.test.status", func(m *nats.Msg) { _ = m.Respond([]byte(`{"Address": "old:8080"}`)) })
	dt.Check(t, errors.Join(err, c.bus.Flush()))
	n := c.start(makeStore(t, whole, 1, index.WriteOptions{}), whole)
	c.await(func() error {
		if _, err := n.router.Apply(c.ctx(), remove(9)); !strings.Contains(fmt.Sprint(err), "old:8080 runs a release before 0.3.0") || n.Ready() == nil {
			return fmt.Errorf("a delete gives: %w", err)
		}
		return nil
	})
	dt.Check(t, old.Unsubscribe())
	c.expect(n, 0)
}

// A release before 0.3.0 would apply a late entry, and skip any entry of today's kind.
func TestAStoreThatAnOldReleaseTookPastANewEntryIsReplaced(t *testing.T) {
	c := newCluster(t, "")
	n := c.addEmpty()
	c.write(n, put(1))
	n.stop()
	w, err := index.Begin(n.Dir)
	dt.Check(t, err)
	dt.Check(t, errors.Join(w.SetPosition(index.Position{Log: w.Position().Log, Sequence: 1}), w.Commit(t.Context())))
	c.awaitRefusal(errStuck, c.start(n.Dir, whole))
}
