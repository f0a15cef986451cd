package store

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"slices"

	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

// A generation number does not identify a commit: restore a backup and commit to it, and the number
// is used again. So each commit draws a random stamp, and the manifest keeps the latest stamps.
const (
	stampBytes = 8
	maxStamps  = 256
)

// next returns the manifest of the following commit, with nothing changed yet.
func (m manifest) next() manifest {
	stamp := make([]byte, stampBytes)
	_, _ = rand.Read(stamp) // documented never to fail
	dropped := max(len(m.Lineage)-(maxStamps-1)*stampBytes, 0)
	m.Lineage = slices.Concat(m.Lineage[dropped:], stamp)
	m.Segments = slices.Clone(m.Segments)
	if m.Encoding != nil {
		m.Encoding = new(*m.Encoding)
	}
	if m.Sketch != nil {
		m.Sketch = new(*m.Sketch)
	}
	m.Generation++
	return m
}

// stampOf returns the stamp of a generation, or nil if the lineage does not have it. The first
// release wrote no lineage.
func (m manifest) stampOf(generation uint64) []byte {
	age, stamps := m.Generation-generation, uint64(len(m.Lineage)/stampBytes)
	if generation > m.Generation || age >= stamps {
		return nil
	}
	return m.Lineage[(stamps-1-age)*stampBytes:][:stampBytes]
}

// descendsFrom reports whether m is known to be the commit earlier, or one that followed it.
func (m manifest) descendsFrom(earlier manifest) bool {
	stamp := earlier.stampOf(earlier.Generation)
	return stamp != nil && bytes.Equal(stamp, m.stampOf(earlier.Generation))
}

// checkFollows returns ErrReplaced if m is known not to descend from earlier.
func (m manifest) checkFollows(earlier manifest, path string) error {
	bothStamped := earlier.stampOf(earlier.Generation) != nil && m.stampOf(earlier.Generation) != nil
	switch {
	case m.UUID != earlier.UUID:
		return fmt.Errorf("%w: %s now holds another store; open it again", ErrReplaced, path)
	case m.Generation < earlier.Generation:
		return fmt.Errorf("%w: %s now holds an older copy; open it again", ErrReplaced, path)
	case bothStamped && !m.descendsFrom(earlier):
		return fmt.Errorf("%w: %s now holds a copy with another history, such as a restored backup; open it again", ErrReplaced, path)
	}
	return nil
}

// outdated reports whether the folder now has another commit than m.
func (m manifest) outdated(folder *vfs.Folder) bool {
	latest, err := readManifestAs(folder, manifestFile)
	return err == nil && (latest.UUID != m.UUID || latest.Generation != m.Generation || !bytes.Equal(latest.Lineage, m.Lineage))
}
