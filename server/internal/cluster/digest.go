package cluster

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"sync"

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/metadata"
)

// digest sums up a store's ids, the checksums of their records, and their metadata. It does not depend on the
// order of the records or on how they are divided into segments. visit sees each id, and may fail.
//
// Logs record the digest of the store that they began with, so this function must never give another result.
func digest(ctx context.Context, store *index.Store, visit func(id string) error) (sum uint64, err error) {
	hasMetadata := store.Info().MetadataBytes > 0
	for id, err := range store.IDs() {
		var at [1]index.Location
		name, nameErr := store.Name(id)
		if err := cmp.Or(err, nameErr, store.Locate([]int64{id}, at[:]), ctx.Err()); err != nil {
			return 0, err
		}
		if err := visit(name); err != nil {
			return 0, err
		}
		contents := binary.LittleEndian.AppendUint32([]byte(name), at[0].Checksum)
		if hasMetadata {
			object, err := store.Metadata(id)
			if err != nil {
				return 0, err
			}
			if object != metadata.Empty {
				contents = append(contents, object...)
			}
		}
		hash := sha256.Sum256(contents)
		sum += binary.LittleEndian.Uint64(hash[:])
	}
	return sum, nil
}

// storeDigest is the digest of a store at a position.
type storeDigest struct {
	Position index.Position
	Digest   string
}

// digestCache keeps the digest of the latest commit, since computing it reads all of the store's tables.
type digestCache struct {
	mu     sync.Mutex
	commit index.Info
	digest storeDigest
}

func (c *digestCache) of(ctx context.Context, dir string) (storeDigest, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	store, err := index.Open(dir)
	if err != nil {
		return storeDigest{}, err
	}
	defer store.Close()
	if commit := store.Info(); commit != c.commit {
		sum, err := digest(ctx, store, func(string) error { return nil })
		if err != nil {
			return storeDigest{}, err
		}
		c.commit, c.digest = commit, storeDigest{commit.Position, fmt.Sprintf("%016x", sum)}
	}
	return c.digest, nil
}
