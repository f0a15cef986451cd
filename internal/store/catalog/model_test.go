package catalog_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/metadata"
	"github.com/gdsembed/gdsembed/internal/store"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
	"github.com/gdsembed/gdsembed/internal/store/rewrite"
	st "github.com/gdsembed/gdsembed/internal/store/storetest"
)

// model is a store, and the metadata that it should have for each key.
type model struct {
	generator
	t      *testing.T
	dir    string
	latest *store.Store
	want   map[string]object
	keys   int
}

func text(t testing.TB, value any) string {
	t.Helper()
	data, err := json.Marshal(value)
	st.Must(t, err)
	return string(data)
}

func TestRandomChangesAgreeWithAPlainEvaluator(t *testing.T) {
	// The fixtures are stores of formats 1 and 2.
	starts := []string{"empty", "numeric", "named", "adopted", "sketched", "large"}
	for seed := range st.ShortOr(len(starts), 10*len(starts)) {
		start := starts[seed%len(starts)]
		t.Run(fmt.Sprint(start, " ", seed), func(t *testing.T) {
			if seed%2 == 0 {
				st.SpillEarly(t)
			}
			m := &model{generator: generator{rand.New(rand.NewPCG(uint64(seed), 0))}, t: t, want: map[string]object{}, keys: 90}
			rounds := st.ShortOr(25, 60)
			switch start {
			case "large":
				m.keys, rounds = 2500, 8
				fallthrough
			case "empty":
				m.dir = t.TempDir()
				st.Must(t, store.CreateEmpty(t.Context(), st.Unsynced, m.dir, store.BeginOptions{}))
			default:
				m.dir = st.CopyFixture(t, start)
				for id, doc := range st.FixtureContents(start) {
					m.want[cmp.Or(doc.Name, fmt.Sprint(id))] = object{}
				}
			}
			m.latest = st.Open(t, m.dir)
			m.commit(m.keys)
			for range rounds {
				m.step()
				m.check()
			}
		})
	}
}

func (m *model) step() {
	switch m.IntN(12) {
	case 0:
		options := rewrite.CompactOptions{Order: pick(m.generator, rewrite.OrderGiven, rewrite.OrderCluster), Started: func() { m.commit(6) }}
		if m.IntN(4) == 0 && m.latest.Manifest.Encoding == nil {
			options.Encoding = manifest.EncodingInt8
		}
		st.Must(m.t, rewrite.Compact(m.t.Context(), st.Unsynced, m.dir, options))
	case 1:
		m.dir = st.CopyOf(m.t, m.dir)
	default:
		m.commit(pick(m.generator, 1, 3, 8, m.keys/3))
	}
}

// commit changes up to count documents in random ways, and sometimes deletes by a filter.
func (m *model) commit(count int) {
	t := m.t
	w, err := store.Begin(t.Context(), st.Unsynced, m.dir, store.BeginOptions{}, nil)
	st.Must(t, err)
	defer func() { st.Must(t, w.Abort()) }()
	untouched, onlyUpdates := maps.Clone(m.want), m.IntN(3) == 0 && count < m.keys
	for _, number := range m.Perm(m.keys)[:count] {
		doc := st.MakeDoc(st.Shape, int64(number), 0, 2)
		key := fmt.Sprint(number)
		if doc.TokenWidth = st.Shape.BOW; w.Named() {
			key = st.WithNames([]base.Document{doc})[0].Name
			doc.Name = key
		}
		old, exists := m.want[key]
		delete(untouched, key)
		switch kind := m.IntN(8); {
		case exists && (kind < 3 || onlyUpdates):
			changes := m.object(3)
			st.Must(t, w.UpdateMetadataByName(key, base.Metadata(text(t, changes))))
			m.want[key] = maps.Clone(old)
			for name, value := range changes {
				if m.want[key][name] = value; value == nil {
					delete(m.want[key], name)
				}
			}
		case onlyUpdates:
			st.WantError(t, w.UpdateMetadataByName(key, "{}"), base.ErrNotFound)
		case exists && kind == 3:
			st.Must(t, w.DeleteName(key))
			delete(m.want, key)
		default:
			if kind > 4 || kind < 3 {
				m.want[key] = m.object(3)
				doc.Metadata = base.Metadata(text(t, m.want[key]))
			} else if !exists {
				m.want[key] = object{}
			}
			st.Must(t, w.Put(doc))
		}
	}
	if m.IntN(5) == 0 {
		filter := object{"$and": []any{m.filter(1), object{"text": object{"$prefix": pick(m.generator, "a", head)}}}}
		maps.DeleteFunc(untouched, func(_ string, doc object) bool { return !matches(filter, doc) })
		deleted, err := w.DeleteWhere(t.Context(), st.Filter(t, text(t, filter)))
		if err != nil || int(deleted) != len(untouched) {
			t.Fatalf("%s deleted %d, %v; want %d", text(t, filter), deleted, err, len(untouched))
		}
		maps.DeleteFunc(m.want, func(key string, _ object) bool { return untouched[key] != nil })
	}
	st.Must(t, w.Commit(t.Context()))
	if warnings := w.Warnings(); len(warnings) > 0 {
		t.Fatal(warnings)
	}
}

func (m *model) check() {
	t := m.t
	s, err := m.latest.Latest() // shares files, and what is known about them
	if st.Must(t, err); s.Path != m.dir {
		st.Must(t, s.Close())
		s = st.Open(t, m.dir)
	}
	st.Must(t, m.latest.Close())
	m.latest = s
	t.Cleanup(func() { s.Close() })
	if found, err := s.Verify(t.Context(), nil); err != nil || len(found) > 0 || int(s.Info().Documents) != len(m.want) {
		t.Fatalf("%d documents, want %d; damage %v, %v", s.Info().Documents, len(m.want), found, err)
	}
	byID := map[int64]object{}
	for key, want := range m.want {
		id, err := s.Resolve(key)
		st.Must(t, err)
		stored, err := s.Metadata(id)
		var got object
		if st.Must(t, cmp.Or(err, stored.Decode(&got))); !reflect.DeepEqual(got, want) {
			t.Fatalf("document %s has %s, want %s", key, stored, text(t, want))
		}
		byID[id] = want
	}
	for range 25 {
		m.checkFilter(m.filter(2), byID)
	}
	m.checkGroups(pick(m.generator, fields...), byID)
}

// checkFilter lists the matches in pages.
func (m *model) checkFilter(filter object, byID map[int64]object) {
	t := m.t
	var got, want []int64
	for id, doc := range byID {
		if matches(filter, doc) {
			want = append(want, id)
		}
	}
	set, err := m.latest.Matching(t.Context(), st.Filter(t, text(t, filter)))
	st.Must(t, err)
	for from := int64(0); ; from = got[len(got)-1] + 1 {
		page, err := m.latest.Catalog().IDs(set, from, 17)
		if st.Must(t, err); len(page) == 0 {
			break
		}
		got = append(got, page...)
	}
	if slices.Sort(want); !slices.Equal(got, want) || int(set.Count()) != len(want) {
		t.Fatalf("%s matches %v, want %v", text(t, filter), got, want)
	}
}

// checkGroups compares the groups from the index with those from the objects, and both with plain equality.
func (m *model) checkGroups(field string, byID map[int64]object) {
	t, s := m.t, m.latest
	live, err := s.Matching(t.Context(), nil)
	st.Must(t, err)
	groups, values, fromObjects := s.Catalog().Groups(field), map[int64]any{}, map[int64]string{}
	for ordinal := range live.EachSet() {
		id, idErr := s.IDAt(int(ordinal))
		group, err := groups.Of(int(ordinal))
		st.Must(t, cmp.Or(idErr, err))
		var value any = byID[id]
		for _, key := range keysOf[field] {
			inner, _ := value.(object)
			value = inner[key]
		}
		fromObject, _ := metadata.Object(text(t, byID[id])).Group(field)
		if single := compare(value, value) == 0; single != (group >= 0) || single != (fromObject != "") {
			t.Fatalf("%v has the groups %d and %q by %q", byID[id], group, fromObject, field)
		}
		for other, otherValue := range values {
			if same := compare(value, otherValue) == 0; same != (group == other) || same != (fromObject == fromObjects[other]) {
				t.Fatalf("%v and %v have the groups %d and %d", value, otherValue, group, other)
			}
		}
		if group >= 0 {
			values[group], fromObjects[group] = value, fromObject
		}
	}
}
