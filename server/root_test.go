package server

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"connectrpc.com/connect"
	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/index"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/server/pb"
)

// newRoot serves a folder with a store of ten documents under each name.
func newRoot(t *testing.T, options Options, descriptors int, names ...string) *rig {
	dir := filepath.Join(t.TempDir(), "root")
	for _, name := range names {
		makeStore(t, filepath.Join(dir, name), 10, 1)
	}
	s, err := openRoot(dir, options, descriptors)
	dt.Check(t, err)
	return serve(t, s, dir)
}

func (r *rig) closeAllCollections() {
	eventually(r.tb, "all collections have closed", func() bool {
		return !r.root.closeOldest() && len(r.root.openStores()) == 0
	})
}

func eventually(tb testing.TB, what string, holds func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatalf("gave up waiting until %s", what)
		}
	}
}

func TestACollectionsLife(t *testing.T) {
	snapshots := t.TempDir()
	r := newRoot(t, Options{SnapshotDir: snapshots}, 1024)
	r.expect("GET /collections", "", 200, `{"collections":[]}`)
	r.expect("POST /collections/a/put", putBody("x", 1), 404, "no such collection: a")
	r.expect("PUT /collections/a", "", 200, `{"created":true}`)
	r.expect("POST /collections/a/put", putBody("x", 1), 200, "")
	r.expect("PUT /collections/a", "", 200, `{"created":false}`)
	r.expect("POST /collections/a/search", topQuery, 200, `"x"`)
	r.expect("DELETE /collections/a", `{"ids": ["y"]}`, 400, "whole collections")
	r.expect("DELETE /collections/a?id=y", "", 400, "whole collections")
	r.expect("PUT /collections/a", putBody("y", 1), 400, "whole collections")
	r.expect("PUT /collections/a", "{ }\n", 200, `{"created":false}`)
	r.expect("POST /search", topQuery, 400, "name exactly one")
	r.expect("POST /collections/a/search", topQuery, 400, "name exactly one", collectionHeader, "b")

	r.useHTTP2()
	collections := pb.NewCollectionsClient(r.web, r.url(""), connect.WithGRPC())
	_, err := collections.CreateCollection(t.Context(), &pb.CreateCollectionRequest{Name: "b"})
	dt.Check(t, err)
	r.expect("GET /collections", "", 200, `{"collections":[{"name":"a"},{"name":"b"}]}`)
	r.expect("POST /collections/b/count", "{}", 200, `"count":0`)
	r.expect("POST "+pb.EngineInfoProcedure, "{}", 200, `"documents":"1"`, collectionHeader, "a")
	snapshot, err := pb.NewClient(r.web, r.url("/collections/a"), connect.WithGRPC()).Snapshot(t.Context(), &pb.SnapshotRequest{})
	dt.Check(t, err)
	if _, err := os.Stat(filepath.Join(snapshots, "a", strings.TrimPrefix(snapshot.Name, "a/"), "MANIFEST")); err != nil {
		t.Errorf("the snapshot %s: %v", snapshot.Name, err)
	}
	r.expect("GET /metrics", "", 200, `gdsembed_documents{collection="a"} 1`)

	notes := filepath.Join(r.dir, "a", "notes.txt")
	dt.Check(t, os.WriteFile(notes, nil, 0o666))
	r.expect("DELETE /collections/a", "", 200, "{}")
	r.expect("DELETE /collections/a", "", 404, "no such collection")
	r.expect("GET /collections/a/info", "", 404, "no such collection")
	r.expect("PUT /collections/a", "", 409, "")
	dt.Check(t, errors.Join(os.Remove(notes), os.Remove(filepath.Dir(notes)))) // nothing else was left

	single := newRig(t, Options{})
	single.expect("POST /put", putBody("x", 1), 400, "single store", collectionHeader, "a")
	single.expect("GET /collections", "", 400, "single store")
}

func TestOnlyPlainFoldersWithAllowedNamesAreCollections(t *testing.T) {
	r := newRoot(t, Options{}, 1024, "a", "B", ".c.partial", "d/e", "../outside")
	dt.Check(t, errors.Join(os.Symlink("a", filepath.Join(r.dir, "link")), os.Symlink("../outside", filepath.Join(r.dir, "out")), os.WriteFile(filepath.Join(r.dir, "file"), nil, 0o666)))
	r.expect("GET /collections", "", 200, `{"collections":[{"name":"a"}]}`)
	for _, name := range []string{"A", "B", ".c.partial", "d%2Fe", "..%2Foutside", "%2E%2E", "a%0A", "a%00", "*", "-a", strings.Repeat("a", 129)} {
		for _, route := range []string{"PUT /collections/%s", "DELETE /collections/%s", "GET /collections/%s/info"} {
			r.expect(fmt.Sprintf(route, name), "", 400, "a collection's name has")
		}
	}
	for _, name := range []string{"link", "out", "file", "d"} {
		r.expect("GET /collections/"+name+"/info", "", 404, "no such collection")
		r.expect("DELETE /collections/"+name, "", 404, "no such collection")
		r.expect("PUT /collections/"+name, "", 409, "")
	}
	r.root.mu.Lock()
	defer r.root.mu.Unlock()
	if len(r.root.known) > 0 {
		t.Errorf("the server remembers %d names that it never opened", len(r.root.known))
	}
	for dir, options := range map[string]Options{filepath.Join(r.dir, "a"): {}, r.dir: {SnapshotDir: filepath.Join(r.dir, "copies")}} {
		if _, err := OpenRoot(dir, options); !errors.Is(err, index.ErrInvalid) {
			t.Errorf("%s with %+v: %v", dir, options, err)
		}
	}
}

func TestALimitedTokenLearnsNothingOfOtherCollections(t *testing.T) {
	r := newRoot(t, Options{
		ReadTokens: []string{"all", "acme collections=public"}, WriteTokens: []string{"acme\tcollections=acme, acme-*"}, SnapshotDir: t.TempDir(),
	}, 1024, "acme", "acme-test", "acmes", "public", "secret")
	acme := []string{"Authorization", "Bearer acme"}
	r.expect("GET /collections", "", 200, `[{"name":"acme"},{"name":"acme-test"},{"name":"public"}]`, acme...)
	routes := []string{"PUT /collections/%s", "DELETE /collections/%s", "GET /collections/%s/info", "POST /collections/%s/search", "POST /collections/%s/put"}
	methods := pb.File_gdsembed_proto.Services().ByName("Engine").Methods()
	for i := range methods.Len() {
		routes = append(routes, "POST /collections/%s/"+pb.EngineName+"/"+string(methods.Get(i).Name()))
	}
	for _, route := range routes {
		_, ofMissing := r.send(fmt.Sprintf(route, "missing"), "{}", acme...)
		r.expect(fmt.Sprintf(route, "secret"), "{}", 403, ofMissing, acme...)
	}
	r.expect("POST "+pb.CollectionsDeleteCollectionProcedure, `{"name": "secret"}`, 403, "limited", append(acme, collectionHeader, "acme")...)
	if open := r.root.openStores(); len(open) > 0 {
		t.Errorf("refused requests opened %v", open)
	}
	r.expect("GET /metrics", "", 403, "limited", acme...)
	r.expect("GET /readyz", "", 200, "{}", acme...)
	r.expect("GET /collections/acme/info", "", 200, `"disk":{"full":false}`, acme...)
	r.expect("GET /collections/acme/info", "", 200, "free_bytes", "Authorization", "Bearer all")
	r.expect("POST /collections/public/search", topQuery, 200, "d9", acme...)
	r.expect("POST /collections/public/put", putBody("x", 1), 403, "only read", acme...)
	r.expect("DELETE /collections/public", "", 403, "only read", acme...)
	r.expect("PUT /collections/acme-new", "", 200, "true", acme...)

	for _, broken := range [][]string{{"hush a"}, {"hush collections="}, {"hushcollections=a"}, {"hush collections=a,"}, {"hush collections=A"}, {"hush collections=*a"}} {
		if err := r.SetTokens(broken, nil); !errors.Is(err, index.ErrInvalid) || strings.Contains(err.Error(), "hush") {
			t.Errorf("%q: %v", broken, err)
		}
	}
	dt.Check(t, r.SetTokens([]string{"acme collections=secret,gone"}, nil))
	r.expect("GET /collections", "", 200, `[{"name":"secret"}]`, acme...)
	r.expect("GET /collections", "", 401, "", "Authorization", "Bearer all")
	dt.Check(t, r.SetTokens(nil, nil))
	r.expect("GET /collections", "", 401, "", acme...)
	r.expect("GET /collections", "", 401, "")
	if _, err := Open(filepath.Join(r.dir, "acme"), Options{ReadTokens: []string{"t collections=acme"}}); !errors.Is(err, index.ErrInvalid) {
		t.Errorf("a limited token for a single store: %v", err)
	}
}

func TestCollectionsTakeTurnsAtFewDescriptors(t *testing.T) {
	names := strings.Split("a b c d e f g h i j k l", " ")
	r := newRoot(t, Options{}, 32, names...)
	const keyed = `{"ids": ["d0"], "idempotency_key": "k"}`
	r.expect("POST /collections/a/delete", keyed, 200, "[true]")
	var clients sync.WaitGroup
	for client, own := range names {
		clients.Go(func() {
			for round := range 3 {
				r.expect("POST /collections/"+own+"/put", putBody(own, 100+round), 200, "")
				r.expect("POST /collections/"+names[(client+5*round+1)%len(names)]+"/search", topQuery, 200, "hits")
				r.expect("POST /collections/"+own+"/search", topQuery, 200, fmt.Sprintf(`"doc":%q,"score":%d`, own, 100+round))
			}
		})
	}
	clients.Wait()
	if open := len(r.root.openStores()); open == len(names) {
		t.Errorf("all %d collections stayed open", open)
	}
	r.closeAllCollections()
	r.expect("POST /collections/a/delete", keyed, 200, "[true]") // the receipt has outlasted the open store
	eventually(t, "idle collections are closed and forgotten", func() bool {
		r.root.closeIdle(0)
		r.root.mu.Lock()
		defer r.root.mu.Unlock()
		return len(r.root.known) == 0 && r.root.descriptors == 0
	})
}

func TestDeletingAndCreatingWhileRequestsRun(t *testing.T) {
	r := newRoot(t, Options{}, 1024, "a")
	running, stop := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	for route, body := range map[string]string{"search": topQuery, "put": putBody("x", 1), "count": "{}", pb.EngineName + "/Compact": "{}"} {
		clients.Go(func() {
			for ; running.Err() == nil; time.Sleep(time.Millisecond) {
				status, answer := r.send("POST /collections/a/"+route, body)
				if status != 200 && !strings.Contains(answer, "no such collection") && !strings.Contains(answer, "being deleted") {
					t.Errorf("%s: %d %s", route, status, answer)
				}
			}
		})
	}
	for round := range 8 {
		r.expect("DELETE /collections/a", "", 200, "")
		if _, err := os.Lstat(filepath.Join(r.dir, "a")); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("the folder is still there: %v", err)
		}
		r.expect("PUT /collections/a", "", 200, "true")
		r.expect("POST /collections/a/put", `{"idempotency_key": "k", `+putBody("y", 50)[1:], 200, "")
		r.expect("POST /collections/a/put", putBody(fmt.Sprint("z", round), 20-round), 200, "")
		r.expect("POST /collections/a/search", `{"bow": [[1, 0]], "top_k": 2}`, 200, fmt.Sprintf(`[{"doc":"y","score":50},{"doc":"z%d"`, round))
	}
	stop()
	clients.Wait()
}

func TestABusyOrDamagedCollectionLeavesTheOthersAlone(t *testing.T) {
	r := newRoot(t, Options{MaxRequests: 2, Timeout: time.Minute}, 1024, "busy", "damaged", "sound")
	dt.Check(t, os.WriteFile(filepath.Join(r.dir, "damaged", "MANIFEST"), []byte("{"), 0o666))
	r.expect("POST /collections/damaged/search", topQuery, 500, "MANIFEST")
	r.expect("DELETE /collections/damaged", "", 500, "MANIFEST")
	r.expect("GET /readyz", "", 200, "")

	holder, err := index.Begin(filepath.Join(r.dir, "busy"))
	dt.Check(t, err)
	var writers sync.WaitGroup
	const share = 6 // of 8 places
	for i := range share {
		writers.Go(func() { r.expect("POST /collections/busy/put", putBody(fmt.Sprint(i), 1), 200, "") })
	}
	eventually(t, "the writes are waiting", func() bool { return r.admission.writes.held() == share })
	r.expect("POST /collections/busy/put", putBody("x", 1), 429, "its share")
	r.expect("POST /collections/sound/put", putBody("x", 1), 200, "")
	dt.Check(t, holder.Abort())
	writers.Wait()

	a := newAdmission(Options{MemoryBytes: 64 << 20})
	reserve := func(collection string, bytes int64) error {
		return (&ticket{admission: a, collection: collection}).reserve(bytes)
	}
	if largest, more, other := reserve("busy", 1<<30), reserve("busy", 4<<20), reserve("sound", 8<<20); largest != nil || more == nil || other != nil {
		t.Errorf("reserving memory: %v, %v, %v", largest, more, other)
	}
}

func TestACollectionFollowsItsFolder(t *testing.T) {
	r := newRoot(t, Options{}, 1024, "a")
	r.expect("POST /collections/a/count", "{}", 200, ":10}")
	dt.Check(t, os.RemoveAll(filepath.Join(r.dir, "a")))
	r.expect("POST /collections/a/count", "{}", 404, "no such collection")
	makeStore(t, filepath.Join(r.dir, "a"), 3, 1)
	r.expect("POST /collections/a/count", "{}", 200, ":3}")
}

func TestAClosedCollectionIsStillRetrainedAndCompacted(t *testing.T) {
	r := newRoot(t, Options{}, 1024, "grown")
	r.background.stop() // the test calls maintain itself
	grown := filepath.Join(r.dir, "grown")
	engine, err := gds.Open(grown, gds.Options{})
	dt.Check(t, err)
	dt.Check(t, errors.Join(engine.BuildSketch(t.Context(), gds.SketchOptions{}), engine.Close()))
	makeStore(t, filepath.Join(r.dir, "shrunk"), 300, 1)
	var ids, documents []string
	for i := range 290 {
		ids, documents = append(ids, fmt.Sprintf(`"d%d"`, i)), append(documents, fmt.Sprintf(`{"id": "new%d", "bow": [[%[1]d, 2]]}`, i))
	}
	r.expect("POST /collections/grown/put", `{"documents": [`+strings.Join(documents, ",")+`]}`, 200, "")
	r.expect("GET /collections/grown/info", "", 200, `"sketch_due":true`)
	r.expect("POST /collections/shrunk/delete", `{"ids": [`+strings.Join(ids, ",")+`]}`, 200, "")
	r.closeAllCollections()
	r.root.closeIdle(0)
	r.root.maintain(t.Context())
	store, err := index.Open(grown)
	dt.Check(t, err)
	defer store.Close()
	if dead, _, err := deadEntries(filepath.Join(r.dir, "shrunk")); store.Info().SketchDue || dead != 0 || err != nil {
		t.Errorf("one collection is %+v, and the other has %d dead entries (%v)", store.Info(), dead, err)
	}
}
