package catalog_test

import (
	"encoding/json"
	"maps"
	"math/big"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
)

// This file has a plain evaluator of filters, and makes random objects and filters for it. It shares no
// code with the parser or the index.

type object = map[string]any

func matches(filter, doc object) bool {
	for name, argument := range filter {
		anyIs := func(outcome bool) bool {
			return slices.ContainsFunc(argument.([]any), func(part any) bool { return matches(part.(object), doc) == outcome })
		}
		var holds bool
		switch name {
		case "$and":
			holds = !anyIs(false)
		case "$or":
			holds = anyIs(true)
		case "$not":
			holds = !matches(argument.(object), doc)
		default:
			holds = fieldMatches(reach(doc, keysOf[name]), argument)
		}
		if !holds {
			return false
		}
	}
	return true
}

// reach returns the values at the end of a path, and the elements of those that are lists.
func reach(value any, keys []string) (found []any) {
	if value == nil {
		return nil
	}
	candidates := []any{value}
	if list, isList := value.([]any); isList {
		candidates = append(candidates, list...)
	}
	if len(keys) == 0 {
		return candidates
	}
	for _, candidate := range candidates {
		if inner, isObject := candidate.(object); isObject {
			found = append(found, reach(inner[keys[0]], keys[1:])...)
		}
	}
	return found
}

func fieldMatches(values []any, argument any) bool {
	operators, isObject := argument.(object)
	if !isObject {
		operators = object{"$eq": argument}
	}
	ordered := func(bound any, orders ...int) bool {
		return slices.ContainsFunc(values, func(value any) bool { return slices.Contains(orders, compare(value, bound)) })
	}
	equals := func(wanted any) bool { return ordered(wanted, 0) || wanted == nil && len(values) == 0 }
	for operator, given := range operators {
		var holds bool
		switch operator {
		case "$eq", "$ne":
			holds = equals(given) == (operator == "$eq")
		case "$in", "$nin":
			holds = slices.ContainsFunc(given.([]any), equals) == (operator == "$in")
		case "$exists":
			holds = len(values) > 0 == given.(bool)
		case "$prefix":
			holds = slices.ContainsFunc(values, func(value any) bool {
				text, isText := value.(string)
				return isText && strings.HasPrefix(text, given.(string))
			})
		default:
			holds = ordered(given, map[string][]int{"$gt": {1}, "$gte": {0, 1}, "$lt": {-1}, "$lte": {-1, 0}}[operator]...)
		}
		if !holds {
			return false
		}
	}
	return true
}

const incomparable = 2

func compare(a, b any) int {
	switch x := a.(type) {
	case string:
		if y, same := b.(string); same {
			return strings.Compare(x, y)
		}
	case bool:
		if y, same := b.(bool); same {
			return strings.Compare(strconv.FormatBool(x), strconv.FormatBool(y))
		}
	case json.Number:
		if y, same := b.(json.Number); same {
			return exactValues[x].Cmp(exactValues[y])
		}
	}
	return incomparable
}

var (
	head    = strings.Repeat("h", 128) // as much of a text as a term holds
	longKey = strings.Repeat("k", 70)
	texts   = []string{
		"", "a", "a\x00", "ab", "b", "1", "true", "$ne", "a.b", "é", "😀", "line\n\"two\"",
		head[1:], head, head + "\x00", head + "a", head + "ab", head + "b", head + head, head[1:] + "i" + head, head[1:] + "é",
	}
	numbers = []json.Number{
		"0", "-0", "0.0", "1", "1.0", "1e0", "-1", "0.5", "-0.5", "2", "256", "1e300", "-1e300", "5e-324",
		"9007199254740992", "9007199254740993", "9007199254740993.0", "9007199254740994", "-9007199254740992", "-9007199254740993", "-9007199254740994",
		"9223372036854775807", "9223372036854775808", "9.223372036854775808e18", "-9223372036854775807", "-9223372036854775808",
		"18446744073709551614", "18446744073709551615", "1.8446744073709552e19",
	}
	// exactValues reads a number as Python does: exactly if it is written as an integer, and otherwise as a float64.
	exactValues = func() map[json.Number]*big.Float {
		values := map[json.Number]*big.Float{}
		for _, number := range numbers {
			rounded, _ := number.Float64()
			if values[number] = big.NewFloat(rounded); !strings.ContainsAny(string(number), ".e") {
				values[number], _ = new(big.Float).SetString(string(number))
			}
		}
		return values
	}()

	keys = []string{"a", "a", "b", "a.b", "$or", "", longKey}
	// keysOf has the fields that filters name. The fields "number" and "text" never hold a list.
	keysOf = map[string][]string{
		"a": {"a"}, "b": {"b"}, "a.b": {"a", "b"}, "a.a": {"a", "a"}, "a.a.b": {"a", "a", "b"}, `a\.b`: {"a.b"}, `\$or`: {"$or"}, "a.$or": {"a", "$or"},
		"": {""}, "a.": {"a", ""}, longKey: {longKey}, longKey + ".a": {longKey, "a"}, "a." + longKey: {"a", longKey}, "absent": {"absent"},
		"number": {"number"}, "text": {"text"},
	}
	fields = append(slices.Sorted(maps.Keys(keysOf)), "a", "a", "number", "number", "text", "text")
)

type generator struct{ *rand.Rand }

func pick[T any](g generator, from ...T) T { return from[g.IntN(len(from))] }

func (g generator) scalar() any {
	return pick[any](g, pick(g, texts...), pick(g, texts...), pick(g, numbers...), pick(g, numbers...), g.IntN(2) == 0)
}

func (g generator) scalarOrNull() any {
	return pick(g, g.scalar(), g.scalar(), g.scalar(), g.scalar(), nil)
}

func (g generator) list(least int, element func() any) []any {
	list := make([]any, least+g.IntN(4))
	for i := range list {
		list[i] = element()
	}
	return list
}

func (g generator) value(depth int) any {
	switch kind := g.IntN(4); {
	case depth == 0 || kind < 2:
		return g.scalarOrNull()
	case kind == 2:
		return g.list(0, func() any { return g.value(depth - 1) })
	}
	return g.object(depth - 1)
}

func (g generator) object(depth int) object {
	doc := object{}
	for range g.IntN(4) {
		doc[pick(g, keys...)] = g.value(depth)
	}
	if depth == 3 && g.IntN(4) > 0 {
		doc["number"], doc["text"] = pick(g, numbers...), pick(g, texts...)
	}
	return doc
}

func (g generator) filter(depth int) object {
	filter := object{}
	for range pick(g, 1, 1, 2) {
		switch kind := g.IntN(8); {
		case depth > 0 && kind < 2:
			filter[pick(g, "$and", "$or")] = g.list(1, func() any { return g.filter(depth - 1) })
		case depth > 0 && kind == 2:
			filter["$not"] = g.filter(depth - 1)
		default:
			filter[pick(g, fields...)] = pick[any](g, g.scalarOrNull(), g.operators(), g.operators(), g.operators())
		}
	}
	return filter
}

func (g generator) operators() object {
	operators := object{}
	for range pick(g, 1, 1, 2, 2, 3) {
		switch g.IntN(8) {
		case 0:
			operators[pick(g, "$eq", "$ne")] = g.scalarOrNull()
		case 1:
			operators[pick(g, "$in", "$nin")] = g.list(0, g.scalarOrNull)
		case 2:
			operators["$exists"] = g.IntN(2) == 0
		case 3:
			operators["$prefix"] = pick(g, texts...)
		default:
			operators[pick(g, "$gt", "$gte", "$lt", "$lte")] = g.scalar()
		}
	}
	return operators
}
