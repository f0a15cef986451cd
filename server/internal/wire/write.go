package wire

import (
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/server/pb"
)

// KeyWindow is how long a server, or a cluster's new log, remembers the key of a write.
const KeyWindow = 2 * time.Minute

// MarshalWrite returns a mutation as a pb.Mutation, and an id that all repeats of the write share. The id is
// empty if the mutation has no key. A key that is used again for other contents gives another id, because
// dropping that write would lose it.
func MarshalWrite(m *base.Mutation) (data []byte, id string, err error) {
	contents := *m
	contents.IdempotencyKey, contents.Deadline = "", 0
	if data, err = Marshal(new(pb.Mutation), &contents); err != nil || m.IdempotencyKey == "" {
		return data, "", err
	}
	hash := sha256.Sum256(data)
	return data, fmt.Sprintf("%.16x", sha256.Sum256(append(hash[:], m.IdempotencyKey...))), nil
}
