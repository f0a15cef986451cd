package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/gdsembed/gdsembed/internal/docname"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// espnEntry is one element of ESPN's offsets file.
type espnEntry struct {
	id           string
	offset, size int64
}

const (
	offsetsForm = `expected a JSON array of {"doc_id", "offset_size", "io_size"}`
	// maxElementBytes keeps the decoder from buffering a huge value.
	maxElementBytes = 1 << 20
)

func readOffsets(ctx context.Context, path string, visit func(espnEntry) error) error {
	file, _, err := vfs.OpenRegular(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := parseOffsets(ctx, file, visit); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// parseOffsets streams the array, one element at a time.
func parseOffsets(ctx context.Context, r io.Reader, visit func(espnEntry) error) error {
	window := &io.LimitedReader{R: transform.NewReader(r, unicode.BOMOverride(transform.Nop)), N: maxElementBytes}
	decoder := json.NewDecoder(window)
	if token, _ := decoder.Token(); token != json.Delim('[') {
		return invalid.Errorf("the file does not start with [; %s", offsetsForm)
	}
	row := 0
	for ; decoder.More(); row++ {
		if err := ctx.Err(); err != nil {
			return err
		}
		window.N = maxElementBytes
		e, err := decodeEntry(decoder)
		if err != nil && window.N == 0 {
			err = invalid.Errorf("it is longer than %d bytes; %s", maxElementBytes, offsetsForm)
		}
		if err == nil {
			err = visit(e)
		}
		if err != nil {
			return fmt.Errorf("entry %d: %w", row, err)
		}
	}
	if token, _ := decoder.Token(); token != json.Delim(']') {
		return invalid.Errorf("the array is not closed after %d entries; the file is truncated", row)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return invalid.Errorf("text follows the array; %s", offsetsForm)
	}
	return nil
}

func decodeEntry(decoder *json.Decoder) (e espnEntry, err error) {
	var raw struct {
		ID     json.RawMessage `json:"doc_id"`
		Offset json.RawMessage `json:"offset_size"`
		Size   json.RawMessage `json:"io_size"`
	}
	err = decoder.Decode(&raw)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return e, invalid.Errorf("found a JSON %s; %s", mismatch.Value, offsetsForm)
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return e, invalid.Errorf("the file is truncated")
	}
	if err != nil {
		return e, invalid.Errorf("%v; %s", err, offsetsForm)
	}
	if e.offset, err = wholeNumber("offset_size", raw.Offset); err != nil {
		return e, err
	}
	if e.size, err = wholeNumber("io_size", raw.Size); err != nil {
		return e, err
	}
	if len(raw.ID) > 0 && raw.ID[0] == '"' {
		if err := json.Unmarshal(raw.ID, &e.id); err != nil {
			return e, invalid.Errorf("doc_id: %v", err)
		}
		return e, docname.Check(e.id)
	}
	id, err := wholeNumber("doc_id", raw.ID)
	e.id = strconv.FormatInt(id, 10)
	return e, err
}

// wholeNumber also accepts 4096.0, which is how Python writes a size that came from a division.
func wholeNumber(field string, raw json.RawMessage) (int64, error) {
	if raw == nil {
		return 0, invalid.Errorf("%q is missing; %s", field, offsetsForm)
	}
	n, err := strconv.ParseUint(strings.TrimSuffix(string(raw), ".0"), 10, 63)
	if err != nil {
		return 0, invalid.Errorf("%s is %.40q, expected a whole number from 0", field, raw)
	}
	return int64(n), nil
}
