package importer

import (
	"fmt"
	"iter"
	"math"
	"regexp"
	"strconv"

	"github.com/gdsembed/gdsembed/index/importer/internal/tensor"
	"github.com/gdsembed/gdsembed/internal/seq"
	"github.com/gdsembed/gdsembed/internal/textio"
)

// list is a file of one entry for each document: ids, lengths or clusters.
type list struct {
	name    string
	entries fields
}

// openLists opens each file of a location, as an array or else with openText.
func openLists(l location, openText func(path string) (fields, error)) ([]list, error) {
	lists := make([]list, len(l.files))
	for i, file := range l.files {
		var err error
		switch {
		case tensor.Is(file):
			lists[i], err = openArrayList(file, l.name)
		case l.name != "":
			err = fmt.Errorf("%s is read as text, which has no named arrays; leave out %q", file, ":"+l.name)
		default:
			lists[i].name = file
			lists[i].entries, err = openText(file)
		}
		if err != nil {
			return nil, err
		}
	}
	return lists, nil
}

// The names of a table's columns of numbers.
var (
	lengthsHeading  = regexp.MustCompile(`(?i)^((doc(ument)?)?[ _-]?len(s|gths?)?|(n|num)?[ _-]?tokens|token[ _-]?counts?)$`)
	clustersHeading = regexp.MustCompile(`(?i)^clusters?([ _-]?(id|number))?$`)
)

func numbersUnder(heading *regexp.Regexp) func(path string) (fields, error) {
	return func(path string) (fields, error) { return textio.Numbers(path, heading.MatchString), nil }
}

// isZeroHeader reports whether an entry could be the header that pandas gives a column without a name.
func isZeroHeader(f textio.Field) bool {
	return f.Text == textio.SeriesHeader && f.Place.Unit == "line" && f.Place.Number == 1
}

// withoutZeroHeaders returns the lists without their first lines, and the count of the remaining entries. It
// returns nil unless every list has pandas' header alone on its first line.
func withoutZeroHeaders(lists []list) (without []list, count int64, err error) {
	for _, l := range lists {
		first := true
		for entry, err := range l.entries {
			if err != nil || first && !isZeroHeader(entry) || !first && entry.Place.Number == 1 {
				return nil, 0, err
			}
			if !first {
				count++
			}
			first = false
		}
		without = append(without, list{l.name, seq.From(func(visit func(textio.Field) error) error {
			return seq.Each(l.entries, func(entry textio.Field) error {
				if isZeroHeader(entry) {
					return nil
				}
				return visit(entry)
			})
		})})
		if first {
			return nil, 0, nil
		}
	}
	return without, count, nil
}

// countIDs returns how many ids there are, or -1 if the count is uncertain. openIDs reports their faults.
func countIDs(path string, expected int64) (count int64) {
	ids, err := resolve(path, idsRole)
	if err != nil {
		return -1
	}
	lists, err := openIDLists(ids, expected)
	if err != nil {
		return -1
	}
	var mayHaveHeader bool
	for id, err := range joinLists(lists) {
		if err != nil {
			return -1
		}
		count, mayHaveHeader = count+1, mayHaveHeader || isZeroHeader(id)
	}
	if mayHaveHeader && count != expected {
		return -1
	}
	return count
}

func openArrayList(file, name string) (list, error) {
	a, err := tensor.Stat(file, name)
	if err != nil {
		return list{}, err
	}
	if len(a.Shape) != 1 && (len(a.Shape) != 2 || a.Shape[1] != 1) {
		return list{}, fmt.Errorf("%s has shape %v; expected [documents], one entry for each", a.Name, a.Shape)
	}
	return list{a.Name, seq.From(func(visit func(textio.Field) error) error {
		r, err := a.Open()
		if err != nil {
			return err
		}
		defer r.Close()
		for row := range a.Shape[0] {
			element, err := r.Next(1)
			if err != nil {
				return err
			}
			if err := visit(textio.Field{Text: a.Type.Text(element), Place: rowOf(a.Name, row)}); err != nil {
				return err
			}
		}
		return nil
	})}, nil
}

func rowOf(file string, row int64) textio.Place {
	return textio.Place{File: file, Unit: "row", Number: row}
}

func joinLists(lists []list) fields {
	return seq.From(func(visit func(textio.Field) error) error {
		for _, l := range lists {
			if err := seq.Each(l.entries, visit); err != nil {
				return err
			}
		}
		return nil
	})
}

// wholeNumber parses an integer, or a whole float, from 0 to most.
func wholeNumber(f textio.Field, what string, most int64) (int64, error) {
	n, err := strconv.ParseInt(f.Text, 10, 64)
	if err != nil {
		n = -1
		if v, err := strconv.ParseFloat(f.Text, 64); err == nil && v == math.Trunc(v) && math.Abs(v) <= 1<<53 {
			n = int64(v)
		}
	}
	if n < 0 || n > most {
		return 0, fmt.Errorf("%v: the %s is %.40q; expected a whole number from 0 to %d", f.Place, what, f.Text, most)
	}
	return n, nil
}

func openIDLists(ids location, want int64) ([]list, error) {
	for _, file := range ids.files {
		if !tensor.Is(file) {
			continue
		}
		// A float cannot hold every id, and would silently give a neighbour.
		if a, err := tensor.Stat(file, ids.name); err == nil && (a.Type.IsFloat() || a.Type.Kind == tensor.Bool) {
			return nil, fmt.Errorf("%s holds %v; expected ids as integers or strings", a.Name, a.Type)
		}
	}
	if len(ids.files) > 1 {
		want = -1
	}
	return openLists(ids, func(path string) (fields, error) { return textio.IDs(path, want) })
}

// openIDs reads the ids, if there are any. counted is the path that gave the count of documents.
func (s *Source) openIDs(ids location, counted string) (err error) {
	if ids.files == nil {
		return nil
	}
	defer func() { err = ids.explain(err) }()
	s.idsFrom = ids
	lists, err := openIDLists(ids, s.length)
	if err != nil {
		return err
	}
	count, err := s.setIDs(joinLists(lists))
	if err != nil || count == s.length {
		return err
	}
	var advice string
	if count == s.length+1 && s.firstPlace().Unit == "line" {
		advice = `; if its first line is a header, change that to "id"`
	}
	return fmt.Errorf("%s has %d ids; expected %d, one for each document of %s%s", ids.path, count, s.length, counted, advice)
}

func (s *Source) firstPlace() textio.Place {
	ids := pull(s.ids)
	defer ids.stop()
	return ids.next().Place
}

// openClusters checks a list of cluster numbers, which must have want entries.
func openClusters(path string, want int64) (iter.Seq2[int64, error], error) {
	numbers, err := resolve(path, clusterRole)
	if err != nil {
		return nil, err
	}
	lists, err := openLists(numbers, numbersUnder(clustersHeading))
	if err != nil {
		return nil, err
	}
	if without, count, _ := withoutZeroHeaders(lists); without != nil && count == want { // total reports any fault
		lists = without
	}
	clusters := wholeNumbers(joinLists(lists), "cluster number", math.MaxInt64)
	count, _, err := total(clusters)
	if err == nil && count != want {
		err = fmt.Errorf("%s has %d cluster numbers; expected %d, one for each document", path, count, want)
	}
	return clusters, err
}

func wholeNumbers(entries fields, what string, most int64) iter.Seq2[int64, error] {
	return seq.From(func(visit func(int64) error) error {
		return seq.Each(entries, func(f textio.Field) error {
			n, err := wholeNumber(f, what, most)
			if err != nil {
				return err
			}
			return visit(n)
		})
	})
}

func total(numbers iter.Seq2[int64, error]) (count, sum int64, err error) {
	err = seq.Each(numbers, func(n int64) error {
		count, sum = count+1, sum+n
		return nil
	})
	return count, sum, err
}
