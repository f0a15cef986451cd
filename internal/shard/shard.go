// Package shard says which shard of a cluster a document belongs to. Stores on disk depend on the rule,
// so it never changes.
package shard

import (
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"

	"github.com/gdsembed/gdsembed/internal/invalid"
)

// Most is the greatest number of shards.
const Most = 1024

// Of returns the shard of id in a cluster of count shards: the CRC-32 of the id's text, as zlib computes it, modulo count.
// The text of a numeric id is its decimal.
func Of(id string, count int) int { return int(crc32.ChecksumIEEE([]byte(id)) % uint32(count)) }

// Shard is one shard of a cluster that has Count shards. Numbers start at 0.
type Shard struct{ Number, Count int }

// Parse reads "I/N".
func Parse(text string) (Shard, error) {
	left, right, _ := strings.Cut(text, "/")
	number, numberErr := strconv.Atoi(left)
	count, countErr := strconv.Atoi(right)
	if numberErr != nil || countErr != nil {
		return Shard{}, invalid.Errorf("%q is not a shard such as 0/4", text)
	}
	s := Shard{number, count}
	return s, s.Check()
}

// Check fails unless there can be such a shard.
func (s Shard) Check() error {
	if s.Number < 0 || s.Number >= s.Count || s.Count > Most {
		return invalid.Errorf("there is no shard %v: shards count from 0, and there are up to %d", s, Most)
	}
	return nil
}

// Has reports whether an id belongs to the shard.
func (s Shard) Has(id string) bool { return Of(id, s.Count) == s.Number }

func (s Shard) String() string { return fmt.Sprintf("%d/%d", s.Number, s.Count) }
