package cluster

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/internal/shard"
	"github.com/gdsembed/gdsembed/server/internal/failure"
)

// A token names some writes. It is a list of "LOG:SEQUENCE", separated by commas, where LOG is a log's
// number. A client may shorten a list by keeping only the greatest SEQUENCE for each LOG.

// logNumber joins a log's time of birth and its shard. For a log from before 0.3.0, it is just the shard.
func logNumber(name string) uint64 {
	log, _ := shard.ParseLog(name) // a node follows only a log whose name it has parsed
	return uint64(log.Born)*shard.Most + uint64(log.Shard.Number)
}

func tokenOf(log string, sequence uint64) string {
	return fmt.Sprintf("%d:%d", logNumber(log), sequence)
}

// covers reports whether a store at a position has all the writes of a token that concern its shard. The
// store has the writes of every earlier log, since a reshard or a recovery starts a log from their result.
func covers(p index.Position, token string) (bool, error) {
	covered, own := true, logNumber(p.Log)
	for part := range strings.FieldsFuncSeq(token, func(r rune) bool { return r == ',' }) {
		left, right, _ := strings.Cut(part, ":")
		log, logErr := strconv.ParseUint(left, 10, 64)
		sequence, sequenceErr := strconv.ParseUint(right, 10, 64)
		switch {
		case logErr != nil || sequenceErr != nil:
			return false, invalid.Errorf("after has %.40q, which is not a write's token", part)
		case log > own && log%shard.Most == own%shard.Most:
			return false, fmt.Errorf("%w: the token %s is from a newer log than this replica follows; is it from another cluster?", failure.ErrUnavailable, part)
		case log == own && sequence > p.Sequence:
			covered = false
		}
	}
	return covered, nil
}
