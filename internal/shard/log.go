package shard

import (
	"fmt"
	"strconv"
	"strings"
)

// Log is the name of a shard's log of writes. Each replica's store records it in its position.
type Log struct {
	Cluster string
	Shard   Shard
	// Word is random. It tells the log from any other log of the same cluster and shard.
	Word string
	// Born is when the log was created, in Unix milliseconds. Releases before 0.3.0 did not record it.
	Born int64
}

func (l Log) String() string { return fmt.Sprintf("%s %v %s %d", l.Cluster, l.Shard, l.Word, l.Born) }

// ParseLog reads a log's name. It fails for a log that does not belong to a cluster.
func ParseLog(name string) (_ Log, ok bool) {
	words := append(strings.Fields(name), "0")
	if len(words) != 4 && len(words) != 5 {
		return Log{}, false
	}
	shard, shardErr := Parse(words[1])
	born, bornErr := strconv.ParseInt(words[3], 10, 64)
	return Log{words[0], shard, words[2], born}, shardErr == nil && bornErr == nil
}
