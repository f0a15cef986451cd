package textio

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"
)

// cellType is a type that a column of a CSV file may have.
type cellType struct {
	name string
	// convert turns a cell into JSON. It returns "" if the cell is not of the type, or would lose something.
	convert func(cell string) string
}

const (
	textType     = "text"
	decimalComma = "decimal-comma"
)

// ColumnTypes lists the types that a column of a CSV file may be given.
const ColumnTypes = "text, number, decimal-comma, boolean, dmy, mdy or json"

var cellTypes = []cellType{
	{"number", numberWith(".", ",'’")},
	{decimalComma, numberWith(",", ".' \u00a0\u202f")},
	{"boolean", boolean},
	{"dmy", dateIn("2/1/2006", "2.1.2006", "2. 1. 2006", "2-1-2006", "2/1/06", "02.01.06", "02-01-06")},
	{"mdy", dateIn("1/2/2006", "1-2-2006", "1/2/06", "01-02-06")},
	{"json", listOrObject},
}

// numberWith reads numbers that have the given mark for decimals, and any of the marks for thousands. It refuses
// codes that only look like numbers, such as 00123 and 1e5, and more digits than 64 bits hold.
func numberWith(point, thousands string) func(string) string {
	p, t := regexp.QuoteMeta(point), "["+thousands+"]"
	toJSON := []string{point, "."}
	for _, mark := range thousands {
		toJSON = append(toJSON, string(mark), "")
	}
	replacer := strings.NewReplacer(toJSON...)
	form := regexp.MustCompile(`^-?((0|[1-9]\d*|[1-9]\d{0,2}(` + t + `\d{3})+)(` + p + `\d+)?|` + p + `\d+)([eE][-+]\d+)?$`)
	return func(cell string) string {
		if isNumber(cell) && cell[0] != '0' && fits64Bits(cell) { // the usual case, which needs no pattern
			return cell
		}
		if cell = withPlainMinus(cell); !form.MatchString(cell) {
			return ""
		}
		digits, negative := strings.CutPrefix(replacer.Replace(cell), "-")
		if digits[0] == '.' {
			digits = "0" + digits
		}
		if negative {
			digits = "-" + digits
		}
		if !fits64Bits(digits) {
			return ""
		}
		return digits
	}
}

// withPlainMinus replaces a typesetter's minus sign.
func withPlainMinus(number string) string { return strings.Replace(number, "\u2212", "-", 1) }

func fits64Bits(number string) bool {
	if !strings.ContainsAny(number, ".eE") {
		digits, negative := strings.CutPrefix(number, "-")
		magnitude, err := strconv.ParseUint(digits, 10, 64)
		return err == nil && (!negative || magnitude <= 1<<63)
	}
	value, err := strconv.ParseFloat(number, 64)
	_, decimals, _ := strings.Cut(number, ".")
	return err == nil && (strings.ContainsAny(number, "eE") ||
		strconv.FormatFloat(value, 'f', len(decimals), 64) == number || strconv.FormatFloat(value, 'f', -1, 64) == strings.TrimRight(number, "0"))
}

func boolean(cell string) string {
	if lower := strings.ToLower(cell); lower == "true" || lower == "false" {
		return lower
	}
	return ""
}

// These layouts of a date leave no doubt about which number is the month.
var (
	yearFirst   = []string{"2006-1-2", "2006/1/2", "2006.01.02"}
	namedMonths = []string{
		"2 Jan 2006", "2-Jan-2006", "2-Jan-06", "2 January 2006", "Jan 2, 2006", "Jan 2 2006", "January 2, 2006",
		"Mon, 2 Jan 2006", "Monday, 2 January 2006", "Monday, January 2, 2006",
	}
	clocks = []string{"15:04:05", "15:04:05Z07:00", "15:04", "15:04Z07:00", "15:04:05Z0700", "15:04:05Z07", "15:04:05 Z0700", "15:04:05 UTC", "15:04:05 GMT", "3:04:05 PM", "3:04 PM"}
)

// dateIn reads a date, which may have a time of day. It writes the text that the Python package makes of a date
// or a datetime, so that a filter on either compares them in time order.
func dateIn(layouts ...string) func(string) string {
	layouts = slices.Concat(yearFirst, layouts, namedMonths)
	return func(cell string) string {
		day, clock := cutClock(cell)
		date, ok := parseTime(day, layouts)
		if ok && clock == "" {
			return date.Format(`"2006-01-02"`)
		}
		at, hasClock := parseTime(strings.ToUpper(strings.ReplaceAll(clock, "\u202f", " ")), clocks)
		if !ok || !hasClock || at.Nanosecond()%1000 != 0 {
			return ""
		}
		return at.AddDate(date.Year(), int(date.Month())-1, date.Day()-1).UTC().Format(`"2006-01-02T15:04:05.000000Z"`)
	}
}

// cutClock separates a date from the time of day that follows it.
func cutClock(cell string) (day, clock string) {
	start := strings.LastIndexAny(cell[:max(strings.IndexByte(cell, ':'), 0)], " T")
	if start < 0 {
		return cell, ""
	}
	return strings.TrimRight(cell[:start], ", "), cell[start+1:]
}

func parseTime(text string, layouts []string) (time.Time, bool) {
	for _, layout := range layouts {
		if parsed, err := time.ParseInLocation(layout, text, time.UTC); err == nil {
			return parsed, true
		}
	}
	return time.Time{}, false
}

var pythonString = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|'[^'\\]*'`)

// listOrObject reads JSON. It also takes strings in single quotes, which is how pandas writes a list into a cell.
func listOrObject(cell string) string {
	if !strings.ContainsAny(cell[:1], "[{") {
		return ""
	}
	cell = pythonString.ReplaceAllStringFunc(cell, func(quoted string) string {
		if quoted[0] == '"' {
			return quoted
		}
		return string(quote(quoted[1 : len(quoted)-1]))
	})
	if !jsontext.Value(cell).IsValid() {
		return ""
	}
	return cell
}

func quote(text string) jsontext.Value {
	quoted, _ := jsontext.AppendQuote(nil, text) // scan has checked that the text is UTF-8
	return quoted
}
