package textio

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"
)

func isJSON(path string) bool { return strings.EqualFold(filepath.Ext(path), ".json") }

// eachElement visits the numbers and strings of a file that is one JSON array.
func eachElement(path string, visit func(Field) error) error {
	return scan(path, func(r io.Reader) error {
		d := json.NewDecoder(r)
		d.UseNumber()
		if t, err := d.Token(); err != nil || t != json.Delim('[') {
			return fmt.Errorf("%s: expected a JSON array such as [12, 7, 31]", path)
		}
		for at := (Place{path, "row", 0}); ; at.Number++ {
			t, err := d.Token()
			if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
				return fmt.Errorf("%v: the file is truncated: its JSON array never closes", at)
			} else if err != nil {
				return fmt.Errorf("%v: %w", at, err)
			}
			switch value := t.(type) {
			case json.Number:
				err = visit(Field{string(value), at})
			case string:
				err = visit(Field{value, at})
			default:
				if t != json.Delim(']') {
					return fmt.Errorf("%v: expected a number or a string, in one flat JSON array", at)
				}
				if _, err := d.Token(); !errors.Is(err, io.EOF) {
					return fmt.Errorf("%s: more text follows the JSON array; join it all into one array", path)
				}
				return nil
			}
			if err != nil {
				return err
			}
		}
	})
}
