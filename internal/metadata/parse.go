package metadata

import (
	"iter"
	"slices"
	"strings"

	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/go-json-experiment/json/jsontext"
)

// parser turns checked JSON into conditions, and counts them against the limits.
type parser struct {
	conditions, values int
	sawEmpty           bool
}

func (p *parser) whole(text jsontext.Value) (*Filter, error) {
	p.conditions, p.sawEmpty = 0, false
	earlier := p.values
	root, err := p.filter(text)
	if err != nil {
		return nil, err
	}
	return &Filter{text: text, root: root, hasEmpty: p.sawEmpty, values: p.values - earlier}, nil
}

func (p *parser) count() error {
	if p.conditions++; p.conditions > MaxConditions {
		return invalid.Errorf("the filter has more than %d conditions; $in takes a long list of values", MaxConditions)
	}
	return nil
}

func (p *parser) filter(text jsontext.Value) (Condition, error) {
	if text.Kind() != '{' {
		return Condition{}, invalid.Errorf(`%.40s is not a filter, which is a JSON object such as {"lang": "en"}`, text)
	}
	parts, err := p.eachMember(text, p.clause)
	if err == nil && len(parts) == 0 {
		p.sawEmpty, err = true, p.count()
	}
	return join(And, parts), err
}

func (p *parser) eachMember(object jsontext.Value, parse func(name string, value jsontext.Value) (Condition, error)) (parts []Condition, err error) {
	for field := range members(object) {
		if err := p.count(); err != nil {
			return nil, err
		}
		part, err := parse(field.name, field.value)
		if err != nil {
			return nil, err
		}
		parts = append(parts, part)
	}
	return parts, nil
}

// clause reads one member of a filter.
func (p *parser) clause(name string, value jsontext.Value) (Condition, error) {
	switch {
	case name == "$and":
		return p.list(And, name, value)
	case name == "$or":
		return p.list(Or, name, value)
	case name == "$not":
		inner, err := p.filter(value)
		return not(inner), err
	case strings.HasPrefix(name, "$"):
		return Condition{}, invalid.Errorf(`the filter has the unknown operator %.100q where a field, $and, $or or $not is expected; for a field that starts with $, write \$`, name)
	}
	f := fieldParser{p, name, pathOf(name)}
	if value.Kind() != '{' || string(value) == string(Empty) {
		return f.operator("$eq", value)
	}
	parts, err := p.eachMember(value, f.operator)
	return f.between(parts), err
}

func (p *parser) list(kind Kind, operator string, value jsontext.Value) (Condition, error) {
	if value.Kind() != '[' || string(value) == "[]" {
		return Condition{}, invalid.Errorf("%s takes a list of at least one filter, and was given %.40s", operator, value)
	}
	var parts []Condition
	for element := range elements(value) {
		part, err := p.filter(element)
		if err != nil {
			return part, err
		}
		parts = append(parts, part)
	}
	return join(kind, parts), nil
}

func join(kind Kind, parts []Condition) Condition {
	if len(parts) == 1 {
		return parts[0]
	}
	return Condition{Kind: kind, Parts: parts}
}

func not(c Condition) Condition { return Condition{Kind: Not, Parts: []Condition{c}} }

func has(spans ...Span) Condition { return Condition{Kind: Has, Spans: spans} }

// fieldParser reads the operators on one field.
type fieldParser struct {
	*parser
	name string
	path path
}

func (f fieldParser) refuse(operator, takes string, given jsontext.Value) (Condition, error) {
	return Condition{}, invalid.Errorf("%s on the field %.100q takes %s, and was given %.40s", operator, f.name, takes, given)
}

func (f fieldParser) operator(operator string, value jsontext.Value) (c Condition, err error) {
	kind := value.Kind()
	switch operator {
	case "$eq", "$ne":
		c, err = f.among(operator, slices.Values([]jsontext.Value{value}))
	case "$in", "$nin":
		if kind != '[' {
			return f.refuse(operator, "a list", value)
		}
		c, err = f.among(operator, elements(value))
	case "$gt", "$gte", "$lt", "$lte":
		if kind == 'n' || kind == '{' || kind == '[' {
			return f.refuse(operator, "a number, a string or a boolean", value)
		}
		c = f.compare(strings.HasPrefix(operator, "$gt"), strings.HasSuffix(operator, "e"), value)
	case "$prefix":
		if kind != '"' {
			return f.refuse(operator, "a string", value)
		}
		c = f.prefix(string(unquote(value)))
	case "$exists":
		if kind != 't' && kind != 'f' {
			return f.refuse(operator, "true or false", value)
		}
		c = f.exists()
	default:
		return c, invalid.Errorf("the field %.100q has the unknown operator %.100q; the operators are $eq, $ne, $gt, $gte, $lt, $lte, $in, $nin, $exists and $prefix, and a dot in the field's name goes into an object",
			f.name, operator)
	}
	if operator == "$ne" || operator == "$nin" || operator == "$exists" && kind == 'f' {
		c = not(c)
	}
	return c, err
}

func (f fieldParser) exists() Condition { return has(f.path.types(compoundType, endOfTypes)) }

// among returns the condition that the field has any of the values. Null stands for an absent field.
func (f fieldParser) among(operator string, values iter.Seq[jsontext.Value]) (Condition, error) {
	var spans []Span
	var term []byte
	orAbsent := false
	for value := range values {
		if f.values++; f.values > MaxValues {
			return Condition{}, invalid.Errorf("the filter has more than %d values", MaxValues)
		}
		switch value.Kind() {
		case '{', '[':
			return f.refuse(operator, "strings, numbers, booleans or null ($in matches any of a list, and a dot goes into an object)", value)
		case 'n':
			orAbsent = true
		default:
			term = f.path.term(term[:0], value)
			spans = append(spans, spanOf(term))
		}
	}
	slices.SortFunc(spans, func(a, b Span) int { return strings.Compare(a.From, b.From) })
	c := has(slices.Compact(spans)...)
	if orAbsent {
		c = join(Or, []Condition{c, not(f.exists())})
	}
	return c, nil
}

// compare returns the condition that the field has a value of the bound's type, above or below the bound.
func (f fieldParser) compare(above, orEqual bool, bound jsontext.Value) Condition {
	term := f.path.term(nil, bound)
	valueType := term[1+len(f.path)]
	sameType, equal := f.path.types(valueType, valueType+1), spanOf(term)
	beyond := func(span Span) Condition {
		if above {
			return has(Span{span.To, sameType.To})
		}
		return has(Span{sameType.From, span.From})
	}
	if valueType == textType && len(unquote(bound)) > headBytes {
		text := string(unquote(bound))
		unsure := f.longText(text, func(other string) bool {
			if other == text {
				return orEqual
			}
			return (other > text) == above
		})
		return join(Or, []Condition{beyond(unsure.Spans[0]), unsure})
	}
	if orEqual {
		return beyond(Span{From: equal.To, To: equal.From}) // swapping the ends includes the bound on either side
	}
	return beyond(equal)
}

func (f fieldParser) prefix(prefix string) Condition {
	if len(prefix) > headBytes {
		return f.longText(prefix, func(text string) bool { return strings.HasPrefix(text, prefix) })
	}
	return has(spanOfPrefix(append(f.path.start(nil, textType), prefix...)))
}

// longText returns a condition on the stored texts that share their first headBytes with text, and are longer
// than that. Their terms do not show the rest, so accepts must decide on each whole text.
func (f fieldParser) longText(text string, accepts func(string) bool) Condition {
	span := spanOfPrefix(append(f.path.start(nil, textType), text[:headBytes]...))
	span.From += "\x00" // leaves out the text that is only the head
	return Condition{Kind: LongText, Spans: []Span{span}, Accepts: accepts}
}

// between joins the conditions on one field. If the field is a list, a different element may meet each condition.
func (f fieldParser) between(parts []Condition) Condition {
	common := f.path.types(compoundType, endOfTypes)
	for _, part := range parts {
		if len(parts) == 1 || part.Kind != Has || len(part.Spans) != 1 {
			return join(And, parts)
		}
		common = Span{max(common.From, part.Spans[0].From), min(common.To, part.Spans[0].To)}
	}
	return Condition{Kind: Between, Parts: parts, Spans: []Span{common, f.path.types(compoundType, boolType)}}
}
