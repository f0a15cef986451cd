package textio

import (
	"encoding/json"
	"errors"
	"fmt"
)

var errJSONRun = errors.New(`expected a run such as {"q1": {"doc7": 12.5, "doc3": 9.1}} or {"q1": ["doc7", "doc3"]}`)

// readJSON reads a run as BEIR, ranx and pytrec_eval keep one. It goes token by token, to keep the order.
func (r *runReader) readJSON(path string) error {
	r.judgements = false
	return scanJSON(path, func(d *json.Decoder) error {
		if start, err := d.Token(); err != nil || start != json.Delim('{') {
			return fmt.Errorf("%s: %w", path, errJSONRun)
		}
		for d.More() {
			if err := r.readJSONQuery(d); err != nil {
				return jsonError(path, err)
			}
		}
		if _, err := d.Token(); err != nil {
			return jsonError(path, err)
		}
		return atEnd(path, d)
	})
}

func (r *runReader) readJSONQuery(d *json.Decoder) error {
	query, err := nextID(d)
	if err != nil {
		return err
	}
	start, err := d.Token()
	if err != nil {
		return err
	}
	if start != json.Delim('{') && start != json.Delim('[') {
		return errJSONRun
	}
	for d.More() {
		var h hit
		if h.doc, err = nextID(d); err != nil {
			return err
		}
		if start == json.Delim('{') {
			var score *float64
			if d.Decode(&score) != nil || score == nil {
				return errJSONRun
			}
			h.score = *score
		}
		r.add(query, h)
	}
	_, err = d.Token()
	return err
}

func nextID(d *json.Decoder) (string, error) {
	token, err := d.Token()
	if err != nil {
		return "", err
	}
	if id, err := textOf(token, nil); err == nil && readable(id) {
		return id, nil
	}
	return "", errJSONRun
}
