package tensor

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// maxSafetensorsHeader is the format's own limit.
const maxSafetensorsHeader = 100_000_000

// readSafetensors reads this layout, whose offsets count from the data:
//
//	length (8 bytes) | {"NAME": {"dtype", "shape", "data_offsets"}, ...} | data
func (a *Array) readSafetensors(r io.Reader, size int64, name string) error {
	var length uint64
	if err := binary.Read(r, binary.LittleEndian, &length); err != nil {
		return err
	}
	if length > uint64(min(size-8, maxSafetensorsHeader)) {
		return fmt.Errorf("the file is truncated or damaged: its safetensors header claims %d bytes of its %d", length, size)
	}
	var entries map[string]json.RawMessage
	if err := json.NewDecoder(io.LimitReader(r, int64(length))).Decode(&entries); err != nil {
		return fmt.Errorf("the safetensors header is damaged: %w", err)
	}
	delete(entries, "__metadata__")
	name, err := a.choose(slices.Collect(maps.Keys(entries)), name)
	if err != nil {
		return err
	}
	var entry struct {
		Type    string   `json:"dtype"`
		Shape   []int64  `json:"shape"`
		Offsets [2]int64 `json:"data_offsets"`
	}
	if err := json.Unmarshal(entries[name], &entry); err != nil {
		return fmt.Errorf("the safetensors header is damaged: %w", err)
	}
	if a.Type, err = parseSafetensorsType(entry.Type); err != nil {
		return err
	}
	data := 8 + int64(length)
	begin, end := entry.Offsets[0], entry.Offsets[1]
	if begin < 0 || end < begin {
		return fmt.Errorf("the safetensors header has the impossible offsets %v", entry.Offsets)
	}
	begin, end = min(begin, size-data), min(end, size-data)
	a.Shape, a.offset = entry.Shape, data+begin
	return a.checkSize(end - begin)
}

func parseSafetensorsType(name string) (Type, error) {
	letters := strings.TrimRight(name, "0123456789")
	bits, _ := strconv.Atoi(name[len(letters):])
	t := Type{map[string]Kind{"F": Float, "BF": BFloat, "I": Int, "U": Uint}[letters], bits / 8}
	if !t.valid() || bits%8 != 0 {
		return Type{}, errType(name)
	}
	return t, nil
}
