package main

import (
	"bytes"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/gdsembed/gdsembed/index"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/internal/shard"
	"github.com/gdsembed/gdsembed/internal/view"
	"github.com/gdsembed/gdsembed/server/pb"
)

// previousRelease is the commit of the last release whose nodes check no versions.
const previousRelease = "2e85754"

// buildRelease builds the previous release's gdsserve from the repository's history.
func buildRelease(t *testing.T) (program string) {
	dir := t.TempDir()
	if output, err := exec.Command("git", "-C", "../..", "archive", "-o", filepath.Join(dir, "source.tar"), previousRelease).CombinedOutput(); err != nil {
		t.Skipf("the previous release is built from git's history, which this copy lacks: %v %s", err, output)
	}
	build := exec.Command("sh", "-c", "tar -xf source.tar && go build -buildvcs=false -o gdsserve ./cmd/gdsserve")
	build.Dir = dir
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return filepath.Join(dir, "gdsserve")
}

// emptyReleaseStore returns a store of testWidth that only the previous release has written.
func emptyReleaseStore(t *testing.T, program string) string {
	dir := filepath.Join(t.TempDir(), "store")
	dt.Check(t, os.CopyFS(dir, os.DirFS("../../server/internal/cluster/testdata/release/first")))
	p := startProgram(t, program, dir)
	defer p.kill()
	_, err := p.client.Delete(t.Context(), &pb.DeleteRequest{Ids: numbers(0)})
	dt.Check(t, err)
	return dir
}

func TestUpgrade(t *testing.T) {
	c := newCluster(t, 1, false)
	c.program = buildRelease(t)
	for number := range 2 {
		for _, dir := range []string{emptyReleaseStore(t, c.program), ""} {
			n := c.add(dir, shard.Shard{Number: number, Count: 2})
			eventually(t, n.ready)
		}
	}
	client, versions := c.nodes[0].client(), map[int64]int64{}
	put := func(version int64, ids ...int64) string {
		written, err := client.Put(t.Context(), &pb.PutRequest{Ids: numbers(ids...), Documents: testVectors(version, ids...)})
		dt.Check(t, err)
		for _, id := range ids {
			versions[id] = version
		}
		return written.Token
	}
	put(1, firstIDs(20)...)
	c.kill(c.nodes[1], c.nodes[3]) // these two do not apply the delete
	_, err := client.Delete(t.Context(), &pb.DeleteRequest{Ids: numbers(1, 4)})
	dt.Check(t, err)
	c.kill(c.nodes[2])               // and no replica of shard 1 applies the rest
	put(2, firstIDs(30_000)[10:]...) // an entry of several parts
	token := put(3, 2, 5)
	delete(versions, 1)
	delete(versions, 4)

	for _, n := range c.nodes {
		n.program = os.Args[0]
	}
	c.nodes[2].start(t)
	c.awaitRefusal(c.nodes[2], "release before 0.3.0")
	c.kill(c.nodes[0])()
	c.nodes[1].start(t)
	c.nodes[3].start(t)
	c.awaitSameDigests()

	ids, want := slices.Sorted(maps.Keys(versions)), []byte{}
	for _, id := range ids {
		values, err := index.Halves(nil, testTokens(id, versions[id]))
		dt.Check(t, err)
		want = append(want, view.Bytes(values)...)
	}
	for _, n := range c.nodes {
		got, err := n.client().Get(t.Context(), &pb.GetRequest{Ids: numbers(ids...), After: token})
		info, infoErr := n.client().Info(t.Context(), &pb.InfoRequest{Refresh: true})
		if !bytes.Equal(got.GetBow().GetValues(), want) || info.GetDocuments() != int64(len(ids)) {
			t.Errorf("a node has %d of %d documents, or other vectors: %v, %v", info.GetDocuments(), len(ids), err, infoErr)
		}
	}
}
