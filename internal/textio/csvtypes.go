package textio

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"
)

// A CSV file has only text. A column gets another type if every cell has that type and nothing is lost.

// cellType turns a cell into JSON, or into "" if the cell is not of the type.
type cellType struct {
	name    string
	convert func(cell string) string
}

var cellTypes = []cellType{
	{"number", numberWith(".", ",")},
	{"decimal-comma", numberWith(",", ".' \u00a0\u202f")},
	{"boolean", func(cell string) string {
		return map[string]string{"true": "true", "false": "false"}[strings.ToLower(cell)]
	}},
	{"dmy", dateIn("2/1/2006", "2.1.2006", "2-1-2006", "2006-1-2", "2006/1/2", "2 Jan 2006", "2-Jan-2006", "2 January 2006", "Jan 2, 2006", "January 2, 2006")},
	{"mdy", dateIn("1/2/2006", "1-2-2006", "2006-1-2")},
	{"json", func(cell string) string {
		if strings.ContainsAny(cell[:1], "[{") && jsontext.Value(cell).IsValid() {
			return cell
		}
		return ""
	}},
}

const textType = "text"

// ColumnTypes lists the types that a column of a CSV file may be given.
const ColumnTypes = "text, number, decimal-comma, boolean, dmy, mdy or json"

// numberWith reads numbers that have the given mark for decimals, and any of the marks for thousands. It refuses a leading
// zero, as in 00123, and more digits than 64 bits hold.
func numberWith(point, thousands string) func(string) string {
	p, t := regexp.QuoteMeta(point), "["+thousands+"]"
	mark := regexp.MustCompile(t)
	form := regexp.MustCompile(`^-?(0|[1-9]\d*|[1-9]\d{0,2}(` + t + `\d{3})+)(` + p + `\d+)?([eE](-\d\d+|\+\d\d+))?$`)
	return func(cell string) string {
		if !form.MatchString(cell) {
			return ""
		}
		number := strings.ReplaceAll(mark.ReplaceAllString(cell, ""), point, ".")
		value, err := strconv.ParseFloat(number, 64)
		if _, decimals, _ := strings.Cut(number, "."); !strings.ContainsAny(number, ".eE") {
			_, err = strconv.ParseInt(number, 10, 64)
		} else if !strings.ContainsAny(number, "eE") && strconv.FormatFloat(value, 'f', len(decimals), 64) != number &&
			strconv.FormatFloat(value, 'f', -1, 64) != strings.TrimRight(number, "0") {
			return ""
		}
		if err != nil {
			return ""
		}
		return number
	}
}

func dateIn(layouts ...string) func(string) string {
	return func(cell string) string {
		for _, layout := range layouts {
			if date, err := time.Parse(layout, cell); err == nil {
				return date.Format(`"2006-01-02"`)
			}
		}
		return ""
	}
}

var missingValues = []string{"", "NA", "N/A", "#N/A", "NaN", "NULL", "None", "<NA>", `\N`}

// isMissing reports whether R, pandas, SQL or a spreadsheet writes the text for a missing value. In a column
// of text, such a cell is kept.
func isMissing(cell string) bool {
	return slices.ContainsFunc(missingValues, func(missing string) bool { return strings.EqualFold(cell, missing) })
}

// typedColumn narrows down a column's type, cell by cell.
type typedColumn struct {
	types  []cellType // that fit every cell so far; none for text
	given  bool       // the user has chosen the type
	filled bool
	// doubt is the first cell that two of the types read differently.
	doubt Field
	// places is the number of decimal places of the latest number that has some.
	places int
	// With both of these, the zero tells two cells apart, as it does in the versions 1.1 and 1.10.
	unevenPlaces, trailingZero bool

	// A few other cells among numbers, such as #DIV/0! or a total, earn a warning.
	numbers, others int
	firstOther      Field
}

var likeANumber = regexp.MustCompile(`^[-+]?\d[\d.,' \x{a0}\x{202f}]*([eE][-+]?\d+)?$`)

func (c *typedColumn) count(cell Field) {
	const plainlyText = 100
	switch {
	case c.given || c.others > plainlyText+c.numbers || isMissing(cell.Text):
	case likeANumber.MatchString(cell.Text):
		c.numbers++
	default:
		if c.others++; c.others == 1 {
			c.firstOther = cell
		}
	}
}

func (c *typedColumn) note(cell Field) error {
	cell.Text = strings.TrimSpace(cell.Text)
	if c.count(cell); len(c.types) == 0 || isMissing(cell.Text) {
		return nil
	}
	var value string
	name := c.types[0].name
	c.filled = true
	c.types = slices.DeleteFunc(c.types, func(t cellType) bool {
		converted := t.convert(cell.Text)
		if value == "" {
			value = converted
		} else if converted != "" && converted != value && c.doubt.Text == "" {
			c.doubt = cell
		}
		return converted == ""
	})
	if c.given && value == "" {
		return fmt.Errorf("%v: %.40q cannot be kept exactly as the type %s", cell.Place, cell.Text, name)
	}
	if _, decimals, _ := strings.Cut(value, "."); isNumber(decimals) {
		c.unevenPlaces = c.unevenPlaces || c.places > 0 && c.places != len(decimals)
		c.places, c.trailingZero = len(decimals), c.trailingZero || len(decimals) > 1 && strings.HasSuffix(decimals, "0")
	}
	return nil
}

// read returns a cell as JSON, or nil if it is missing.
func (c *typedColumn) read(cell string) jsontext.Value {
	switch trimmed := strings.TrimSpace(cell); {
	case len(c.types) == 0 && cell != "":
		quoted, _ := jsontext.AppendQuote(nil, cell) // the text is valid UTF-8
		return quoted
	case isMissing(trimmed):
		return nil
	default:
		return jsontext.Value(c.types[0].convert(trimmed))
	}
}

// newColumns starts each column with the type that the user gave, or with every type that the separator allows.
func (f *csvFile) newColumns(given map[string]string) ([]typedColumn, error) {
	columns := make([]typedColumn, len(f.header))
	for i := range columns {
		columns[i].types = slices.DeleteFunc(slices.Clone(cellTypes), func(t cellType) bool { return t.name == "decimal-comma" && f.separator != ';' })
	}
	for name, kind := range given {
		i, types := slices.Index(f.header, name), slices.DeleteFunc(slices.Clone(cellTypes), func(t cellType) bool { return t.name != kind })
		if i < 0 || len(types) == 0 && kind != textType {
			return nil, fmt.Errorf("%s: cannot give the column %.60q the type %.20q; the columns are %.60q, and the types %s", f.path, name, kind, f.header, ColumnTypes)
		}
		columns[i] = typedColumn{types: types, given: true}
	}
	return columns, nil
}

func (f *csvFile) chooseTypes(given map[string]string) ([]typedColumn, error) {
	columns, err := f.newColumns(given)
	if err != nil {
		return nil, err
	}
	err = f.eachRecord(func(cells []string, at Place) (err error) {
		for i := 0; i < len(cells) && err == nil; i++ {
			err = columns[i].note(Field{cells[i], at})
		}
		return err
	})
	for i, c := range columns {
		if !c.given && (!c.filled || c.unevenPlaces && c.trailingZero) {
			columns[i].types = nil
		} else if len(c.types) > 1 && c.doubt.Text != "" && err == nil {
			err = fmt.Errorf("%v: %.40q in the column %.60q can be read in two ways; give --metadata-types COLUMN=%s, =%s or =text",
				c.doubt.Place, c.doubt.Text, f.header[i], c.types[0].name, c.types[1].name)
		}
	}
	return columns, err
}
