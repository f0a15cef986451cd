package tensor

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// maxSafetensorsHeader is the format's own limit.
const maxSafetensorsHeader = 100_000_000

// safetensorsContents reads this layout, whose offsets count from the data:
//
//	length (8 bytes) | {"NAME": {"dtype", "shape", "data_offsets"}, ...} | data
func safetensorsContents(r io.Reader, size int64) (contents, error) {
	var length uint64
	if err := binary.Read(r, binary.LittleEndian, &length); err != nil {
		return contents{}, err
	}
	if length > uint64(min(size-8, maxSafetensorsHeader)) {
		return contents{}, fmt.Errorf("the file is truncated or damaged: its safetensors header claims %d bytes of its %d", length, size)
	}
	var entries map[string]json.RawMessage
	if err := json.NewDecoder(io.LimitReader(r, int64(length))).Decode(&entries); err != nil {
		return contents{}, fmt.Errorf("the safetensors header is damaged: %w", err)
	}
	delete(entries, "__metadata__")
	if len(entries) == 0 {
		return contents{}, errors.New("the file holds no arrays")
	}
	return contents{slices.Sorted(maps.Keys(entries)), func(a *Array, name string) error { return a.readEntry(entries[name], 8+int64(length), size) }}, nil
}

// readEntry reads an array's description, in a file whose data starts at an offset.
func (a *Array) readEntry(text json.RawMessage, data, size int64) (err error) {
	var entry struct {
		Type    string   `json:"dtype"`
		Shape   []int64  `json:"shape"`
		Offsets [2]int64 `json:"data_offsets"`
	}
	if err := json.Unmarshal(text, &entry); err != nil {
		return fmt.Errorf("the safetensors header is damaged: %w", err)
	}
	if a.Type, err = parseSafetensorsType(entry.Type); err != nil {
		return err
	}
	begin, end := entry.Offsets[0], entry.Offsets[1]
	if begin < 0 || end < begin {
		return fmt.Errorf("the safetensors header has the impossible offsets %v", entry.Offsets)
	}
	begin, end = min(begin, size-data), min(end, size-data)
	a.Shape, a.offset = entry.Shape, data+begin
	return a.checkSize(end - begin)
}

func parseSafetensorsType(name string) (Type, error) {
	if name == "BOOL" {
		return Type{Bool, 1}, nil
	}
	letters := strings.TrimRight(name, "0123456789")
	bits, _ := strconv.Atoi(name[len(letters):])
	t := Type{map[string]Kind{"F": Float, "BF": BFloat, "I": Int, "U": Uint}[letters], bits / 8}
	if !t.valid() || bits%8 != 0 {
		return Type{}, errType(name)
	}
	return t, nil
}
