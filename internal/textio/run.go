package textio

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// Candidates are one query's documents, best first.
type Candidates struct {
	Query string
	Docs  []string
}

// ReadRun reads a TREC run ("qid Q0 docid rank score tag"), an MS MARCO or
// ColBERT ranking ("qid pid rank [score]"), or a table whose header names those
// columns, or JSON. Queries come in order of first appearance.
//
// Documents are ordered as trec_eval orders them, by falling score; ties go by
// rank and then by line. Where scores only ever rise with rank they are
// distances, and rank decides. A run whose direction is unclear is refused,
// unless best gives the direction.
func ReadRun(path string, best Best) ([]Candidates, error) {
	r := runReader{hits: map[string]*[]hit{}, judgements: true}
	read := r.readText
	if isJSON(path) {
		read = r.readJSON
	}
	if err := read(path); err != nil {
		return nil, err
	}
	if len(r.queries) > 0 && r.judgements {
		return nil, fmt.Errorf(`%s: these look like relevance judgements ("qid 0 docid grade"); expected a run ("qid Q0 docid rank score tag")`, path)
	}
	if r.floatID.Text != "" && !r.otherDocs {
		return nil, fmt.Errorf("%v: the id %q is a formatted number; write ids as plain digits", r.floatID.Place, r.floatID.Text)
	}
	order, err := r.order(best)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	run := make([]Candidates, len(r.queries))
	for i, query := range r.queries {
		hits := *r.hits[query]
		slices.SortStableFunc(hits, order)
		run[i] = Candidates{query, make([]string, len(hits))}
		for j, h := range hits {
			run[i].Docs[j] = h.doc
		}
	}
	return run, nil
}

type hit struct {
	doc         string
	rank, score float64
}

// runLayout says which column holds what. An absent rank or score is -1.
type runLayout struct {
	separator               rune
	query, doc, rank, score int
	columns                 int
	named                   bool
	best                    Best // set if the heading of the score column gives its direction
}

// trecColumns is the width of a TREC run up to its tag, which may hold spaces.
const trecColumns = 5

type runReader struct {
	layout        runLayout
	firstLine     int64 // the line that gave the layout
	queries       []string
	hits          map[string]*[]hit
	judgements    bool // every line so far could come from a qrels file
	ranks, scores numberColumn
	floatID       Field   // the first document, if its id is written like 7.0
	otherDocs     bool    // some document's id is not written so
	table         records // where there is a header
}

func (r *runReader) readText(path string) error {
	header := func(line Field) (rune, int) {
		if l, _ := findLayout(line.Text); l.named {
			return l.separator, l.columns
		}
		return 0, 0
	}
	if err := eachRow(path, header, r.readLine); err != nil {
		return err
	}
	return cmp.Or(r.table.end(), r.ranks.check(), r.scores.check())
}

func (r *runReader) readLine(line Field) (err error) {
	if r.layout.columns == 0 {
		var header bool
		r.firstLine = line.Place.Number
		if r.layout, header = findLayout(line.Text); header {
			r.table.separator, r.table.columns = r.layout.separator, r.layout.columns
			return nil
		}
	}
	l := r.layout
	var columns []string
	if !l.named {
		columns = split(line.Text, l.separator)
	} else if line, columns, err = r.table.add(line); columns == nil {
		return err
	}
	columns = trimEmpty(columns)
	short := len(columns) <= max(l.query, l.doc, l.rank, l.score)
	// An unquoted decimal comma makes one column too many.
	long := l.named && l.separator == ',' && len(columns) > l.columns
	if short || long || !l.named && l.columns < trecColumns && len(columns) != l.columns {
		const advice = `a run begins with its header, or with a line like "qid Q0 docid rank score tag"`
		if line.Place.Number == r.firstLine {
			return fmt.Errorf("%v: %.60q has %d columns; %s", line.Place, line.Text, len(columns), advice)
		}
		if late, _ := findLayout(line.Text); late.named {
			return fmt.Errorf("%v: %.60q is a header; %s", line.Place, line.Text, advice)
		}
		return fmt.Errorf(`%v: %.60q has %d columns; expected the %d of line %d, as in "qid Q0 docid rank score tag" or "qid docid rank [score]"`,
			line.Place, line.Text, len(columns), l.columns, r.firstLine)
	}
	query, doc := columns[l.query], columns[l.doc]
	if !readable(query) || !readable(doc) {
		return fmt.Errorf("%v: %.60q lacks a readable query id or document id", line.Place, line.Text)
	}
	if r.otherDocs = r.otherDocs || !floatID.MatchString(doc); !r.otherDocs {
		r.floatID = cmp.Or(r.floatID, Field{doc, line.Place})
	}
	rank, err := r.ranks.read(line, "rank", columns, l.rank)
	if err != nil {
		return err
	}
	score, err := r.scores.read(line, "score", columns, l.score)
	if err != nil {
		return err
	}
	r.judgements = r.judgements && !l.named && len(columns) == 4 && doc == "0" && isNumber(strings.TrimPrefix(columns[3], "-"))
	// The copy lets go of the rest of the line, which is most of a run's size.
	r.add(query, hit{strings.Clone(doc), rank, score})
	return nil
}

func readable(id string) bool { return id != "" && !strings.ContainsFunc(id, unicode.IsControl) }

func (r *runReader) add(query string, h hit) {
	hits := r.hits[query]
	if hits == nil {
		hits = new([]hit)
		r.hits[query], r.queries = hits, append(r.queries, query)
	}
	*hits = append(*hits, h)
}

// numberColumn parses a run's ranks or scores, which may have decimal commas.
type numberColumn struct {
	decimals     bool  // some number has a point or a comma
	noComma      bool  // some number has no comma
	decimalComma bool  // some comma cannot be a thousands separator
	doubtful     Field // a number whose comma could be either kind
}

var (
	floatID   = regexp.MustCompile(`^\d+\.0$`)
	thousands = regexp.MustCompile(`^-?[1-9]\d{0,2},\d{3}$`)
)

func (c *numberColumn) read(line Field, what string, columns []string, i int) (float64, error) {
	if i < 0 {
		return 0, nil
	}
	text := withPlainMinus(columns[i])
	switch {
	case !strings.Contains(text, ","):
		c.noComma = true
	case thousands.MatchString(text):
		c.doubtful = Field{text, line.Place}
	default:
		c.decimalComma = true
	}
	c.decimals = c.decimals || strings.ContainsAny(text, ".,")
	v, err := strconv.ParseFloat(strings.Replace(text, ",", ".", 1), 64)
	if err != nil || math.IsNaN(v) {
		return 0, fmt.Errorf("%v: expected the %s in column %d, as a number like 12 or 0.5, but found %.40q", line.Place, what, i+1, text)
	}
	return v, nil
}

// check refuses a column whose order depends on what its commas mean.
func (c *numberColumn) check() error {
	if c.doubtful.Text != "" && c.noComma && !c.decimalComma {
		return fmt.Errorf("%v: the comma in %q could mark decimals or thousands; write a decimal point, and no thousands separator", c.doubtful.Place, c.doubtful.Text)
	}
	return nil
}

func trimEmpty(columns []string) []string {
	for len(columns) > 0 && columns[len(columns)-1] == "" {
		columns = columns[:len(columns)-1]
	}
	return columns
}

// Headings in order of preference. PyTerrier writes both "docno", the
// collection's id, and "docid", its own row number.
var (
	queryHeadings = headings(`q(uery)?[ _-]?id`, `query|topic([ _-]?id)?`)
	docHeadings   = headings(`docno`, `(doc|document|p|passage|corpus)[ _-]?id`, `doc|document|passage|id`)
	rankHeadings  = headings(`rank`)
	scoreHeadings = slices.Concat(headings(`score`), similarityHeadings, distanceHeadings)

	similarityHeadings = headings(`(cos(ine)?[ _-]?)?sim(ilarity)?`)
	distanceHeadings   = headings(`(.*[ _-])?dist(ances?)?|l2`)
)

func headings(patterns ...string) []*regexp.Regexp {
	var list []*regexp.Regexp
	for _, p := range patterns {
		list = append(list, regexp.MustCompile(`(?i)^#?(`+p+`)$`))
	}
	return list
}

func findHeading(names []string, headings []*regexp.Regexp) int {
	for _, heading := range headings {
		if i := slices.IndexFunc(names, heading.MatchString); i >= 0 {
			return i
		}
	}
	return -1
}

// findLayout reads the layout from a run's first line, which may be a header.
func findLayout(line string) (l runLayout, header bool) {
	for _, separator := range separators {
		names := split(line, separator)
		l = runLayout{
			separator: separator, columns: len(names), named: true,
			query: findHeading(names, queryHeadings), doc: findHeading(names, docHeadings),
			rank: findHeading(names, rankHeadings), score: findHeading(names, scoreHeadings),
		}
		if l.query >= 0 && l.doc >= 0 && !slices.ContainsFunc(names, isNumber) {
			switch {
			case l.score < 0:
			case l.score == findHeading(names, similarityHeadings):
				l.best = Highest
			case l.score == findHeading(names, distanceHeadings):
				l.best = Lowest
			}
			return l, true
		}
	}
	// Document ids may contain commas, so only what ends the query id counts.
	l = runLayout{separator: ' ', doc: 1, rank: -1, score: -1}
	line = strings.TrimSpace(line)
	if i := strings.IndexAny(line, " \t,;"); i >= 0 && line[i] != '\t' {
		l.separator = rune(line[i])
	}
	columns := trimEmpty(split(line, l.separator))
	l.columns = max(len(columns), 2)
	switch {
	case l.columns >= trecColumns:
		l.doc, l.rank, l.score = 2, 3, 4
	case l.columns == 4 && strings.EqualFold(columns[1], "Q0"):
		l.doc, l.rank = 2, 3
	case l.columns == 4:
		l.rank, l.score = 2, 3
	case l.columns == 3:
		l.rank = 2
	}
	return l, l.rank >= 0 && !hasDigit(columns[0]+columns[l.doc]) && isCaption(columns[l.rank:])
}
