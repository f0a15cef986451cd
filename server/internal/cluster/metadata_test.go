package cluster

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/base"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/internal/metadata"
)

// twins is a cluster and one store that get the same random calls.
type twins struct {
	*testCluster
	*rand.Rand
	single base.Collection
	after  string
}

func newTwins(t *testing.T) *twins {
	single := openEngine(t, makeStore(t, whole, 0, index.WriteOptions{}))
	t.Cleanup(func() { dt.Check(t, single.Close()) })
	w := &twins{testCluster: newCluster(t, "").fill(3, 0, index.WriteOptions{}), Rand: rand.New(rand.NewPCG(3, 4)), single: single}
	w.apply(w.withMetadata(put(w.ids(90)...)))
	return w
}

func (w *twins) router() base.Collection { return w.nodes[w.IntN(len(w.nodes))].router }

func (w *twins) ids(count int) (ids []int64) {
	for _, id := range w.Perm(100)[:count] {
		ids = append(ids, int64(id))
	}
	return ids
}

// object puts most documents into one of 12 groups. The others have a list of groups, or no group.
func (w *twins) object() base.Metadata {
	group := []string{`"g%d"`, `"g%d"`, `"g%d"`, `"g%d"`, `["g%d"]`, `null, "other": %d`}[w.IntN(6)]
	return base.Metadata(fmt.Sprintf(`{"n": %d, "$file": `+group+`}`, w.IntN(30), w.IntN(12)))
}

func (w *twins) withMetadata(m *base.Mutation) *base.Mutation {
	for range m.Puts.Len() {
		m.Metadata = append(m.Metadata, w.object())
	}
	return m
}

func (w *twins) filter(format string) *base.Filter {
	filter, err := metadata.ParseFilter(fmt.Sprintf(format, w.IntN(30)))
	dt.Check(w.t, err)
	return filter
}

func (w *twins) apply(m *base.Mutation) {
	if receipt := sameAnswer(w.testCluster, w.router(), w.single, base.Collection.Apply, m); receipt != nil {
		w.after += "," + receipt.Token
	}
}

func (w *twins) listAll(c base.Collection, listing base.Listing) (all []string) {
	for {
		page, err := c.List(w.ctx(), &listing)
		dt.Check(w.t, err)
		for i := range page.Keys.Len() {
			all = append(all, fmt.Sprint(page.Keys.At(i), page.Metadata[i], page.Total))
		}
		if listing.Cursor = page.Next; page.Next == "" {
			return slices.Sorted(slices.Values(all))
		}
	}
}

func TestAClusterKeepsMetadataAsOneStoreDoes(t *testing.T) {
	w := newTwins(t)
	for range 12 {
		replace := w.withMetadata(put(w.ids(w.IntN(8))...))
		replace.DeleteWhere = w.filter(`{"n": %d}`)
		w.apply(replace)
		w.apply(&base.Mutation{Updates: keys(w.ids(3)...), Changes: []base.Metadata{w.object(), w.object(), w.object()}[:1+2*w.IntN(2)], SkipMissing: w.IntN(3) > 0})
		sameAnswer(w.testCluster, w.router(), w.single, base.Collection.GetMetadata, &base.MetadataLookup{Keys: keys(w.ids(5)...), SkipMissing: w.IntN(3) > 0, After: w.after})
		listing := base.Listing{Where: w.filter(`{"n": {"$lt": %d}}`), Limit: 7, Metadata: &base.Fields{All: true}, After: w.after}
		if got, want := w.listAll(w.router(), listing), w.listAll(w.single, listing); !slices.Equal(got, want) {
			t.Fatalf("the cluster lists %v\nand one store %v", got, want)
		}
	}
}

func TestAnUpdateThatIsTooLargeDoesNotStopTheLog(t *testing.T) {
	c := newCluster(t, "")
	first, second := c.addEmpty(), c.addEmpty()
	update := func(field string) *base.Mutation {
		return &base.Mutation{Updates: keys(1), Changes: []base.Metadata{base.Metadata(fmt.Sprintf(`{%q: %q}`, field, strings.Repeat("x", 600_000)))}}
	}
	c.write(first, put(1))
	c.write(first, update("a"))
	if _, err := first.router.Apply(c.ctx(), update("b")); !errors.Is(err, base.ErrInvalid) {
		t.Errorf("the update gives %v", err)
	}
	receipt, err := second.router.Apply(c.ctx(), put(2))
	dt.Check(t, err)
	for _, n := range []*testNode{first, second} {
		found, err := n.router.GetMetadata(c.ctx(), &base.MetadataLookup{Keys: keys(1, 2), After: receipt.Token})
		if err != nil || !strings.HasPrefix(string(found[0]), `{"a"`) || strings.Contains(string(found[0]), `"b"`) {
			t.Errorf("a replica has %.40q, %v", found, err)
		}
	}
}

func TestADigestCoversMetadata(t *testing.T) {
	dir := makeStore(t, whole, 3, index.WriteOptions{})
	engine := openEngine(t, dir)
	defer engine.Close()
	var digests []string
	for _, changes := range []base.Metadata{`{"a": 1}`, `{"a": null}`, `{}`} {
		found, err := new(digestCache).of(t.Context(), dir)
		dt.Check(t, errors.Join(err, engine.UpdateMetadata(t.Context(), keys(1), changes)))
		digests = append(digests, found.Digest)
	}
	if digests[0] == digests[1] || digests[0] != digests[2] {
		t.Errorf("without metadata, with some, and without again, the digests are %v", digests)
	}
}
