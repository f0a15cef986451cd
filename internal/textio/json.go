package textio

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"
)

// extension returns the extension of a file's name in lower case, leaving out ".gz".
func extension(path string) string {
	return filepath.Ext(strings.TrimSuffix(strings.ToLower(path), gzipExtension))
}

// isJSON reports whether a file is named like JSON, or begins with a JSON object.
func isJSON(path string) bool {
	switch extension(path) {
	case ".json", ".jsonl", ".ndjson":
		return true
	}
	var start [2]byte
	err := scan(path, func(r io.Reader) error {
		_, err := io.ReadFull(r, start[:])
		return err
	})
	return err == nil && string(start[:]) == `{"`
}

func scanJSON(path string, read func(*json.Decoder) error) error {
	return scan(path, func(r io.Reader) error {
		d := json.NewDecoder(r)
		d.UseNumber()
		return read(d)
	})
}

func jsonError(at any, err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("%v: the file is truncated: its JSON never closes", at)
	}
	return fmt.Errorf("%v: %w", at, err)
}

// eachElement visits the entries of one JSON array, or of JSON Lines. An entry is a number, a string, or an
// object with exactly one wanted key.
func eachElement(path string, wanted func(key string) bool, visit func(Field) error) error {
	return scanJSON(path, func(d *json.Decoder) error {
		d.More() // skips white space
		start, _ := io.ReadAll(io.LimitReader(d.Buffered(), 1))
		isArray := bytes.Equal(start, []byte("["))
		if isArray {
			_, _ = d.Token() // the opening bracket
		}
		at := Place{path, "row", 0}
		for ; d.More(); at.Number++ {
			var entry any
			if err := d.Decode(&entry); err != nil {
				return jsonError(at, err)
			}
			text, err := textOf(entry, wanted)
			if err != nil {
				return fmt.Errorf("%v: %w", at, err)
			}
			if err := visit(Field{text, at}); err != nil {
				return err
			}
		}
		if isArray {
			if _, err := d.Token(); err != nil {
				return jsonError(at, err)
			}
		}
		return atEnd(path, d)
	})
}

func atEnd(path string, d *json.Decoder) error {
	switch _, err := d.Token(); {
	case errors.Is(err, io.EOF):
		return nil
	case err == nil:
		return fmt.Errorf("%s: more text follows the JSON; join it all into one", path)
	default:
		return jsonError(path, err)
	}
}

func textOf(entry any, wanted func(key string) bool) (string, error) {
	if object, ok := entry.(map[string]any); ok {
		keys := slices.Sorted(maps.Keys(object))
		found := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return !wanted(key) })
		if len(found) != 1 {
			return "", fmt.Errorf(`expected a JSON array such as [12, 7, 31], or objects with one key such as "id" or "length"; this has %.30q`, keys[:min(len(keys), 10)])
		}
		entry = object[found[0]]
	}
	switch value := entry.(type) {
	case json.Number:
		return string(value), nil
	case string:
		return value, nil
	}
	return "", errors.New("expected a number or a string, in one flat JSON array")
}
