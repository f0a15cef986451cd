package main

// #include "private.h"
import "C"

import (
	"encoding/json"
	"errors"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/invalid"

	"github.com/gdsembed/gdsembed/internal/base"
)

// Limits of parsedOptions.
const (
	maxParsedOptions = 256
	maxOptionsBytes  = 4096
)

// parsedOptions has the options of recent queries by their JSON, since most programs repeat a few.
var (
	parsedOptionsMu sync.Mutex
	parsedOptions   = map[string]base.Options{}
)

func queryOptions(given *C.text_in) (base.Options, error) {
	text := C.GoString(given)
	parsedOptionsMu.Lock()
	options, found := parsedOptions[text]
	parsedOptionsMu.Unlock()
	if found {
		return options, nil
	}
	return parseQueryOptions(given, text)
}

func parseQueryOptions(given *C.text_in, text string) (options base.Options, err error) {
	if err = parseOptions(given, &options); err != nil {
		return options, err
	}
	if options.Only != nil || options.Except != nil {
		return options, invalid.Errorf(`"only" and "exclude" are arguments of the function, and not options`)
	}
	if len(text) > maxOptionsBytes {
		return options, nil
	}
	parsedOptionsMu.Lock()
	defer parsedOptionsMu.Unlock()
	if len(parsedOptions) == maxParsedOptions {
		clear(parsedOptions)
	}
	parsedOptions[text] = options
	return options, nil
}

func orderOf(cluster bool) index.Order {
	if cluster {
		return index.OrderCluster
	}
	return index.OrderGiven
}

func parseOptions(text *C.text_in, options any) error {
	decoder := json.NewDecoder(strings.NewReader(C.GoString(text)))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(options); err != nil {
		return invalid.Errorf("options: %w", err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return invalid.Errorf("options: there is text after the JSON object")
	}
	return nil
}

// writeWait converts the option write_wait, where null is no limit and 0 is no waiting.
func writeWait(limit *seconds) time.Duration {
	switch {
	case limit == nil:
		return 0
	case limit.duration() <= 0:
		return index.NoWait
	}
	return limit.duration()
}

// seconds is a time in JSON.
type seconds float64

func (s seconds) duration() time.Duration {
	const century = 100 * 365 * 24 * 60 * 60 // a longer time could overflow
	return time.Duration(float64(min(s, century)) * float64(time.Second))
}
