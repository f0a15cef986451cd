package metadata

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/gdsembed/gdsembed/internal/invalid"
	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// What filters match is tested against a plain evaluator, in package catalog.

func wantRefusal(t *testing.T, input string, err error, cause string) {
	t.Helper()
	if !errors.Is(err, invalid.Err) || !strings.Contains(err.Error(), cause) || len(err.Error()) > 500 {
		t.Errorf("%.80s gives %.600v, want a short refusal that mentions %q", input, err, cause)
	}
}

func nested(opening, inner, closing string) string {
	return strings.Repeat(opening, MaxDepth) + inner + strings.Repeat(closing, MaxDepth)
}

func TestObjectsKeepTheirSpelling(t *testing.T) {
	largest := `{"a":"` + strings.Repeat("x", MaxBytes-8) + `"}`
	for given, want := range map[string]string{
		` { "b" : [1.0, 1e2, -0, 18446744073709551615],` + "\n" + `"a": "\u00e9é😀 <\n", "": null } `: `{"b":[1.0,1e2,-0,18446744073709551615],"a":"\u00e9é😀 <\n","":null}`,
		" " + largest:                largest,
		nested(`{"a":`, `"{["`, "}"): nested(`{"a":`, `"{["`, "}"),
	} {
		if got, err := Object(given).AppendCompact([]byte("x")); string(got) != "x"+want {
			t.Errorf("%.80s became %.80s, %v", given, got, err)
		}
	}
	var back map[string]any
	object, err := Of(map[string]any{"n": int64(math.MaxInt64)})
	if err := errors.Join(err, object.Decode(&back)); err != nil || back["n"] != json.Number("9223372036854775807") {
		t.Errorf("got %v, %v", back, err)
	}
}

func TestBadObjectsAreRefused(t *testing.T) {
	for given, cause := range map[string]string{
		`[1]`: "must be a JSON object", `null`: "must be a JSON object", `{"a":1} x`: "not valid JSON", `{"a":NaN}`: "not valid JSON",
		`{"a":1,"\u0061":2}`: "duplicate", "{\"a\":\"\xff\"}": "UTF-8", `{"a":"\ud800"}`: "surrogate",
		`{"a":"` + strings.Repeat("x", MaxBytes-7) + `"}`: "1 MiB",
		`{"a":` + nested("[", "", "]") + "}":              "32 levels",
	} {
		_, err := Object(given).AppendCompact(nil)
		wantRefusal(t, given, err, cause)
	}
	_, err := Of(map[string]string{"a": "\xff"})
	wantRefusal(t, "invalid UTF-8", err, "UTF-8")
}

func TestBadFiltersAreRefusedByName(t *testing.T) {
	for given, cause := range map[string]string{
		`{"a":{"$regex":"x"}}`: `"$regex"`, `{"$nor":[{"a":1}]}`: `"$nor"`, `{"$eq":1}`: `"$eq"`, `{"a":{"b":1}}`: "a dot", `{"a":{}}`: "a dot",
		`{"a":[1]}`: "$in matches", `{"a":{"$eq":{"$ne":1}}}`: "$eq", `{"a":{"$in":[{"$gt":1}]}}`: "$in", `{"a":{"$nin":"x"}}`: "$nin",
		`{"a":{"$gt":null}}`: "$gt", `{"a":{"$prefix":1}}`: "$prefix", `{"a":{"$exists":1}}`: "$exists",
		`{"$or":[]}`: "$or", `{"$and":{"a":1}}`: "$and", `{"$or":[1]}`: "not a filter", `{"$not":[]}`: "not a filter", `null`: "not a filter", `"a"`: "not a filter",
		`{"a":1,"a":2}`: "duplicate", `{"a":`: "not valid JSON", ``: "not valid JSON", `[{},[]]`: "query 1",
		nested(`{"$not":`, "{}", "}"):                                    "32 levels",
		`{"$or":[` + strings.Repeat("{},", MaxConditions) + `{}]}`:       "4096 conditions",
		`{"a":{"$in":[` + strings.Repeat("null,", MaxValues) + `null]}}`: "1000000 values",
		`{"a":"` + strings.Repeat("x", MaxFilterBytes) + `"}`:            "16 MiB",
	} {
		_, err := ParseFilter(given)
		wantRefusal(t, given, err, cause)
	}
}

func TestADeleteNeedsACondition(t *testing.T) {
	for given, cause := range map[string]string{`{}`: "empty", `{"$and":[{}]}`: "empty", `{"$or":[{"a":1},{}]}`: "empty", `[{"a":1}]`: "list"} {
		filter, err := ParseFilter(given)
		if err != nil {
			t.Fatal(err)
		}
		wantRefusal(t, given, filter.CheckForDelete(), cause)
	}
	for _, filter := range []*Filter{nil, {}} {
		wantRefusal(t, "no filter", filter.CheckForDelete(), "empty")
	}
}

func TestChangesSetAndRemoveTopLevelFields(t *testing.T) {
	const old = `{"a":1.0,"b":{"c":1},"n":null,"z":2}`
	for changes, want := range map[Object]Object{
		`{"new": 1, "z": null, "\u0062": {"d": null}, "b.c": 3, "absent": null}`: `{"a":1.0,"b":{"d":null},"n":null,"new":1,"b.c":3}`,
		`{}`: old,
		old:  `{"a":1.0,"b":{"c":1},"z":2}`,
	} {
		if got, err := Object(old).Change(changes); got != want {
			t.Errorf("%s gives %s, %v", changes, got, err)
		}
	}
	_, err := Object(old).Change(Object(`{"x":"` + strings.Repeat("x", MaxBytes-8) + `"}`))
	wantRefusal(t, "a large change", err, "would have")
}

func TestFieldsSelectPartsOfAnObject(t *testing.T) {
	const whole = `{"a":1,"b":{"c":2,"d":3},"l":[{"c":4,"d":5},6],"x.y":7}`
	for given, want := range map[string]Object{
		`true`: whole, `[]`: `{}`, `["b","absent","b.c"]`: `{"b":{"c":2,"d":3}}`, `["l.c","b.c","a.c"]`: `{"b":{"c":2},"l":[{"c":4}]}`, `["x.y"]`: `{"x.y":7}`,
	} {
		var fields *Fields
		err := json.Unmarshal([]byte(given), &fields)
		back, _ := json.Marshal(fields)
		if got := fields.Selection().Of(whole); got != want || string(back) != given || !fields.Wanted() {
			t.Errorf("%s selects %s, and is written as %s: %v", given, got, back, err)
		}
	}
	wantRefusal(t, "a string", json.Unmarshal([]byte(`"text"`), new(Fields)), "a list of field names")
}

func FuzzTheReaderAgreesWithADecoder(f *testing.F) {
	for _, seed := range []string{`{"a\\":"\\\"}","b":[1,{"]":","},[],""],":":{}}`, `[-1e+2,null,"\\\\",{"a":"\""}]`, `{"a":[:]}`, `{"a\`, `{"`, `{}`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		new(Walker).Terms(text, func(_, _ []byte) {}) // it must end, whatever the text
		compact, err := jsontext.AppendFormat(nil, text, jsontext.PreserveRawStrings(true))
		if err != nil {
			return
		}
		var fields map[string]jsontext.Value
		var list []jsontext.Value
		switch compact := jsontext.Value(compact); {
		case compact.Kind() == '{' && jsonv2.Unmarshal(compact, &fields) == nil:
			got := map[string]jsontext.Value{}
			for field := range members(compact) {
				got[field.name] = field.value
			}
			if !reflect.DeepEqual(got, fields) {
				t.Errorf("%s has the fields %s", compact, got)
			}
		case compact.Kind() == '[' && jsonv2.Unmarshal(compact, &list) == nil:
			if got := slices.AppendSeq(list[:0:0], elements(compact)); !reflect.DeepEqual(got, list) {
				t.Errorf("%s has the elements %s", compact, got)
			}
		}
	})
}

func TestATermStaysShort(t *testing.T) {
	long := strings.Repeat("x", 5000)
	terms := 0
	new(Walker).Terms(fmt.Appendf(nil, `{%q:%q,%q:{%q:%q}}`, long[:maxPathBytes-1], long, long, long, long), func(term, _ []byte) {
		if terms++; len(term) > MaxTermBytes || MaxTermBytes > math.MaxUint8 {
			t.Errorf("a term has %d bytes", len(term))
		}
	})
	if terms != 3 {
		t.Errorf("%d terms", terms)
	}
}
