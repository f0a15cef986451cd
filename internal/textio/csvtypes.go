package textio

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// A CSV file has only text. A column gets another type if every cell has that type and nothing is lost.

var missingValues = []string{"", "NA", "N/A", "#N/A", "NaN", "NaT", "NULL", "None", "<NA>", `\N`}

// isMissing reports whether R, pandas, SQL or a spreadsheet writes the text for a missing value. In a column
// of text, such a cell is kept.
func isMissing(cell string) bool {
	return slices.ContainsFunc(missingValues, func(missing string) bool { return strings.EqualFold(cell, missing) })
}

// typedColumn narrows down a column's type, cell by cell.
type typedColumn struct {
	name   string
	types  []cellType // that fit every cell so far; none for text
	given  bool       // the user has chosen the type
	filled bool

	// Each of these is the first cell of its kind.
	twoReadings, withComma, shortYear, trailingZero Field

	places       int // the number of decimal places of the latest number that has some
	unevenPlaces bool

	// A few stray cells among numbers or dates, such as #DIV/0! or "unknown", earn a warning.
	values, strays int
	firstStray     Field
}

var (
	likeAValue = regexp.MustCompile(`^([-+−]?\.?\d[\d.,'’ \x{a0}\x{202f}]*([eE][-+]?\d+)?|\d\d?[-/]\d\d?[-/]\d{4})$`)
	fullYear   = regexp.MustCompile(`^[^:]*\d{4}`)
)

func (c *typedColumn) countStray(cell Field) {
	const plainlyText = 100
	switch {
	case c.given || c.strays > plainlyText+c.values:
	case isNumber(cell.Text) || likeAValue.MatchString(cell.Text):
		c.values++
	default:
		c.strays, c.firstStray = c.strays+1, cmp.Or(c.firstStray, cell)
	}
}

// note drops the types that a cell does not fit.
func (c *typedColumn) note(cell Field) error {
	if cell.Text = strings.TrimSpace(cell.Text); isMissing(cell.Text) {
		return nil
	}
	if c.countStray(cell); len(c.types) == 0 {
		return nil
	}
	var value string
	name := c.types[0].name
	c.filled = true
	c.types = slices.DeleteFunc(c.types, func(t cellType) bool {
		converted := t.convert(cell.Text)
		if value = cmp.Or(value, converted); converted != "" && converted != value {
			c.twoReadings = cmp.Or(c.twoReadings, cell)
		}
		return converted == ""
	})
	if c.given && value == "" {
		return fmt.Errorf("%v: %.40q cannot be kept exactly as the type %s", cell.Place, cell.Text, name)
	}
	c.noteSpelling(cell, value)
	return nil
}

// noteSpelling records what may make a column's type doubtful. value is the cell as JSON.
func (c *typedColumn) noteSpelling(cell Field, value string) {
	if strings.Contains(cell.Text, ",") {
		c.withComma = cmp.Or(c.withComma, cell)
	}
	if isDate := strings.HasPrefix(value, `"`); isDate && !fullYear.MatchString(cell.Text) {
		c.shortYear = cmp.Or(c.shortYear, cell)
	}
	if _, decimals, _ := strings.Cut(value, "."); isNumber(decimals) {
		c.unevenPlaces, c.places = c.unevenPlaces || c.places > 0 && c.places != len(decimals), len(decimals)
		if len(decimals) > 1 && strings.HasSuffix(decimals, "0") {
			c.trailingZero = cmp.Or(c.trailingZero, cell)
		}
	}
}

// settle chooses among the types that fit the whole column. It refuses a column that could be read in two ways.
func (c *typedColumn) settle(separator rune, warn func(error)) error {
	if c.given {
		return nil
	}
	// Semicolons go with decimal commas. Other files need a cell that shows them, and in a file of commas
	// 1,234 is a thousand.
	if separator != ';' && c.withComma.Text == "" || separator == ',' && len(c.types) > 1 {
		c.types = slices.DeleteFunc(c.types, func(t cellType) bool { return t.name == decimalComma })
	}
	switch {
	case !c.filled:
		c.types = nil
	case len(c.types) == 0 && c.strays > 0 && c.values >= 2*c.strays && !IsIDHeading(c.name):
		warn(c.keptAsText(c.firstStray))
	case len(c.types) == 0:
	case c.unevenPlaces && c.trailingZero.Text != "": // the zero may tell two cells apart, as in the versions 1.1 and 1.10
		c.types = nil
		warn(c.keptAsText(c.trailingZero))
	case len(c.types) > 1 && c.twoReadings.Text != "":
		return c.refuse(c.twoReadings, "can be read in two ways")
	case c.shortYear.Text != "":
		return c.refuse(c.shortYear, "may be a date with a year of two digits")
	case separator == ',' && c.types[0].name == decimalComma:
		return c.refuse(c.withComma, "may be a number with a decimal comma")
	}
	return nil
}

func (c *typedColumn) keptAsText(cell Field) error {
	return fmt.Errorf("%v: %.40q keeps the column %.60q as text, so no filter will compare it as numbers or dates; mend the cell, or give --metadata-types COLUMN=TYPE",
		cell.Place, cell.Text, c.name)
}

func (c *typedColumn) refuse(cell Field, doubt string) error {
	var choices []string
	for _, t := range c.types {
		choices = append(choices, "="+t.name)
	}
	return fmt.Errorf("%v: %.40q in the column %.60q %s; give --metadata-types COLUMN%s or =text", cell.Place, cell.Text, c.name, doubt, strings.Join(choices, ", "))
}

// read returns a cell as JSON, or nil if it is missing.
func (c *typedColumn) read(cell string) jsontext.Value {
	switch trimmed := strings.TrimSpace(cell); {
	case len(c.types) == 0 && cell != "":
		return quote(cell)
	case isMissing(trimmed):
		return nil
	default:
		return jsontext.Value(c.types[0].convert(trimmed))
	}
}

// newColumns starts each column with the type that the user gave, or else with every type.
func (f *csvFile) newColumns(given map[string]string) ([]typedColumn, error) {
	columns := make([]typedColumn, len(f.header))
	for i, name := range f.header {
		columns[i] = typedColumn{name: name, types: slices.Clone(cellTypes)}
	}
	for name, kind := range given {
		i := indexOfName(f.header, name, func(heading string) string { return heading })
		types := slices.DeleteFunc(slices.Clone(cellTypes), func(t cellType) bool { return t.name != kind })
		if i < 0 || len(types) == 0 && kind != textType {
			return nil, fmt.Errorf("%s: cannot give the column %.60q the type %.20q; the columns are %.60q, and the types are %s", f.path, name, kind, f.header, ColumnTypes)
		}
		columns[i].types, columns[i].given = types, true
	}
	return columns, nil
}

// surveyColumns reads the whole file, and finds the types that fit each column.
func (f *csvFile) surveyColumns(given map[string]string) ([]typedColumn, error) {
	columns, err := f.newColumns(given)
	if err != nil {
		return nil, err
	}
	return columns, f.eachRecord(func(cells []string, at Place) (err error) {
		for i := 0; i < len(cells) && err == nil; i++ {
			err = columns[i].note(Field{cells[i], at})
		}
		return err
	})
}
