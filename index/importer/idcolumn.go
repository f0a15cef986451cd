package importer

import (
	"fmt"
	"hash/maphash"
	"slices"
	"strconv"
	"strings"

	"github.com/gdsembed/gdsembed/internal/seq"
	"github.com/gdsembed/gdsembed/internal/textio"
)

const chooseIDColumn = "--metadata-id-column names the column of ids, or with none takes the rows in order"

// idColumn is the column of a file of metadata that says which document each row is for. Its name is [None]
// if the rows are in the order of the documents.
type idColumn struct {
	name string
	// isField says that the column also becomes a field.
	isField bool
	// isConfirmed says that some column shows the rows to be in the order of the documents.
	isConfirmed bool
}

// findIDColumn chooses the column of ids by its name, or else by its values. first is the first of all the rows.
func (s *Source) findIDColumn(m Metadata, all rows, first textio.Row) (idColumn, error) {
	if m.IDColumn != "" {
		return idColumn{name: m.IDColumn}, nil
	}
	if cell, found := first.Cell("id"); found {
		return idColumn{name: cell.Name}, nil
	}
	switch named := slices.DeleteFunc(first.Names(), func(name string) bool { return !textio.IsIDHeading(name) }); len(named) {
	case 0:
		return s.findIDsByValue(m.Path, all, first)
	case 1:
		return idColumn{name: named[0]}, nil
	default:
		return idColumn{}, fmt.Errorf("%s: any of %.60q could hold the ids; %s", m.Path, named, chooseIDColumn)
	}
}

// findIDsByValue looks for a column such as "filename" or a pandas index that holds the documents' ids. If that
// column is in another order than the documents, taking the rows in order would give documents the wrong metadata.
func (s *Source) findIDsByValue(path string, all rows, first textio.Row) (idColumn, error) {
	inOrder := idColumn{name: None}
	ids, err := s.surveyIDs(first)
	if err != nil || len(ids.columns) == 0 {
		return inOrder, err
	}
	for _, cell := range ids.columns {
		if cell.IsIndex && cell.JSON.Kind() == '"' {
			return idColumn{name: cell.Name}, nil
		}
	}
	digests := make([]digest, len(ids.columns))
	err = seq.Each(all, func(row textio.Row) error {
		for i, column := range ids.columns {
			cell, _ := row.Cell(column.Name)
			digests[i].add(s.idIn(cell))
		}
		return nil
	})
	var disordered []string // the columns with the same ids in another order, or with more ids
	for i, d := range digests {
		if d.anyOrder == ids.anyOrder && d != ids.digest || d.count > ids.count && !ids.areRowNumbers {
			disordered = append(disordered, ids.columns[i].Name)
		}
	}
	switch inOrder.isConfirmed = !ids.areRowNumbers && slices.Contains(digests, ids.digest); {
	case err != nil || len(disordered) == 0 || inOrder.isConfirmed:
		return inOrder, err
	case len(disordered) == 1 && !ids.areRowNumbers:
		return idColumn{name: disordered[0], isField: true}, nil
	}
	return inOrder, fmt.Errorf("%s: the column %.60q has the documents' ids, but in another order; %s", path, disordered[0], chooseIDColumn)
}

// idSurvey describes the documents' ids.
type idSurvey struct {
	digest
	// areRowNumbers says that the ids count up from 0 or 1. A sorted table's old row numbers look the same.
	areRowNumbers bool
	// columns are the cells of a row that hold some document's id. A number needs a name like "chunk_id" too.
	columns []textio.Cell
}

func (s *Source) surveyIDs(row textio.Row) (idSurvey, error) {
	isID := map[string]bool{}
	for _, cell := range row.Cells {
		isID[s.idIn(cell)] = false
	}
	var survey idSurvey
	fromZero, fromOne := true, true
	err := seq.Each(s.names(), func(id textio.Field) error {
		if _, inRow := isID[id.Text]; inRow {
			isID[id.Text] = true
		}
		fromZero = fromZero && id.Text == strconv.FormatInt(survey.count, 10)
		fromOne = fromOne && id.Text == strconv.FormatInt(survey.count+1, 10)
		survey.add(id.Text)
		return nil
	})
	survey.areRowNumbers = fromZero || fromOne
	for _, cell := range row.Cells {
		if isID[s.idIn(cell)] && (s.Named() || cell.IsIndex || likeAnID.MatchString(cell.Name)) {
			survey.columns = append(survey.columns, cell)
		}
	}
	return survey, err
}

// digest compares two lists of ids without keeping them.
type digest struct {
	count             int64
	anyOrder, inOrder uint64
}

var hashSeed = maphash.MakeSeed()

func (d *digest) add(id string) {
	hash := maphash.String(hashSeed, id)
	d.count, d.anyOrder, d.inOrder = d.count+1, d.anyOrder+hash, maphash.Comparable(hashSeed, [2]uint64{d.inOrder, hash})
}

// idIn returns a cell as an id, or "" if it is no string or number.
func (s *Source) idIn(cell textio.Cell) string {
	const exactDigits = 15 // of a float64
	id := cell.Spelling()
	if whole, isFloat := strings.CutSuffix(id, ".0"); isFloat && !s.Named() && len(whole) <= exactDigits {
		return whole // pandas turns a column of integers into floats if it ever had a gap
	}
	return id
}
