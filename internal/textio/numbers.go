package textio

import (
	"fmt"
	"iter"
	"strconv"
	"strings"
	"unicode"

	"github.com/gdsembed/gdsembed/internal/seq"
)

// Numbers yields the entries of a JSON array (in a .json file), or of text with
// one column or one row, or the wanted column of a table. It skips a header, and
// leaves parsing to the caller.
func Numbers(path string, wanted func(heading string) bool) iter.Seq2[Field, error] {
	return seq.From(func(visit func(Field) error) error {
		if isJSON(path) {
			return eachElement(path, wanted, visit)
		}
		lines, widest, first := 0, 0, true
		var table *column
		err := eachRow(path, headerWith(wanted), func(line Field) (err error) {
			if table != nil {
				return table.read(line, visit)
			}
			if first {
				if table, err = findColumn(line, wanted); err != nil || table != nil && table.columns > 1 && table.separator != ' ' {
					return err
				}
				table = nil
			}
			values := strings.FieldsFunc(line.Text, func(r rune) bool {
				return unicode.IsSpace(r) || strings.ContainsRune(`,;"[]`, r)
			})
			header := first && isCaption(values)
			if !first && lines == 0 && len(values) > 1 && isCaption(values) {
				return fmt.Errorf("%v: %.40q is no list of numbers; a table's header must name the column of numbers", line.Place, line.Text)
			}
			first = false
			if header || len(values) == 0 {
				return nil
			}
			lines, widest = lines+1, max(widest, len(values))
			if lines > 1 && widest > 1 {
				return fmt.Errorf("%v: the file has both rows and columns (%.40q); keep one whole number on each line, or name their column in a header", line.Place, line.Text)
			}
			for _, value := range values {
				if err := visit(Field{value, line.Place}); err != nil {
					return err
				}
			}
			return nil
		})
		if err == nil && table != nil {
			return table.end()
		}
		return err
	})
}

// isCaption reports whether words begin with a name rather than a value. "nan"
// and a mistyped "1O" are values, to be refused as such.
func isCaption(words []string) bool {
	if len(words) == 0 || hasDigit(words[0]) {
		return false
	}
	_, err := strconv.ParseFloat(words[0], 64)
	return err != nil
}
