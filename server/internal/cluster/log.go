package cluster

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"
)

// Each shard's log is a stream. An entry is a pb.Mutation, or the message that its change header names.
// A large one is written as parts, which have no such header, and then an entry that lists their
// sequence numbers. So it takes effect at one place in the log, or never.
const (
	changeHeader, partsHeader = "Change", "Parts"
	mutationChange            = "mutation"
)

// logMetadata is what a log was created with.
type logMetadata struct {
	// Name is in the position of every store that follows the log. It ends with a random word, which
	// tells the log from an earlier one of the same shard.
	Name string `json:"name"`
	// Base is the fingerprint of the documents that the shard had before the first entry.
	Base string `json:"base"`
}

func (c *Cluster) logStream(shard int) string  { return fmt.Sprintf("gdsembed_%s_%d", c.name, shard) }
func (c *Cluster) logSubject(shard int) string { return c.subject("log.%d", shard) }

// appendEntry returns an entry's sequence number, once JetStream has stored it.
func (c *Cluster) appendEntry(ctx context.Context, shard int, change string, entry []byte) (uint64, error) {
	header := nats.Header{changeHeader: {change}}
	if len(entry) > c.bus.PieceBytes() {
		var parts []string
		for part := range slices.Chunk(entry, c.bus.PieceBytes()) {
			sequence, err := c.publish(ctx, shard, nats.Header{}, part)
			if err != nil {
				return 0, err
			}
			parts = append(parts, strconv.FormatUint(sequence, 10))
		}
		header.Set(partsHeader, strings.Join(parts, " "))
		entry = nil
	}
	return c.publish(ctx, shard, header, entry)
}

func (c *Cluster) publish(ctx context.Context, shard int, header nats.Header, data []byte) (sequence uint64, err error) {
	header.Set(jetstream.MsgIDHeader, nuid.Next()) // JetStream stores it once, however often it is sent
	err = retry(ctx, func(ctx context.Context) error {
		stored, err := c.js.PublishMsg(ctx, &nats.Msg{Subject: c.logSubject(shard), Header: header, Data: data})
		if err == nil {
			sequence = stored.Sequence
		}
		return err
	})
	return sequence, err
}

// head returns the sequence number of a log's latest entry.
func (c *Cluster) head(ctx context.Context, shard int) (sequence uint64, err error) {
	err = retry(ctx, func(ctx context.Context) error {
		state, err := c.readMetadata(ctx, c.logStream(shard), new(logMetadata))
		sequence = state.LastSeq
		return err
	})
	return sequence, err
}

// token is a sequence number for each shard. As text it is "SHARD:SEQUENCE" for those that are not 0,
// between commas.
type token []uint64

func parseToken(text string, shards int) (token, error) {
	t := make(token, shards)
	for part := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' }) {
		left, right, _ := strings.Cut(part, ":")
		shard, shardErr := strconv.ParseUint(left, 10, 31)
		sequence, sequenceErr := strconv.ParseUint(right, 10, 64)
		if shardErr != nil || sequenceErr != nil || int(shard) >= shards {
			return nil, invalid.Errorf("after has %.40q, which is no token of this cluster", part)
		}
		t[shard] = max(t[shard], sequence)
	}
	return t, nil
}
