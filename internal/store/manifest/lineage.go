package manifest

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"slices"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

// Next returns the manifest of the following commit, with nothing changed yet.
func (m Manifest) Next() Manifest {
	stamp := make([]byte, stampBytes)
	_, _ = rand.Read(stamp) // documented never to fail
	dropped := max(len(m.Lineage)-(MaxStamps-1)*stampBytes, 0)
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
func (m Manifest) stampOf(generation uint64) []byte {
	age, stamps := m.Generation-generation, uint64(len(m.Lineage)/stampBytes)
	if generation > m.Generation || age >= stamps {
		return nil
	}
	return m.Lineage[(stamps-1-age)*stampBytes:][:stampBytes]
}

// DescendsFrom reports whether m is known to be the same commit as earlier, or to have followed it.
func (m Manifest) DescendsFrom(earlier Manifest) bool {
	stamp := earlier.stampOf(earlier.Generation)
	return stamp != nil && bytes.Equal(stamp, m.stampOf(earlier.Generation))
}

// CheckFollows returns ErrReplaced if m is known not to descend from earlier.
func (m Manifest) CheckFollows(earlier Manifest, path string) error {
	bothStamped := earlier.stampOf(earlier.Generation) != nil && m.stampOf(earlier.Generation) != nil
	switch {
	case m.UUID != earlier.UUID:
		return fmt.Errorf("%w: %s now holds another store; open it again", base.ErrReplaced, path)
	case m.Generation < earlier.Generation:
		return fmt.Errorf("%w: %s now holds an older copy; open it again", base.ErrReplaced, path)
	case bothStamped && !m.DescendsFrom(earlier):
		return fmt.Errorf("%w: %s now holds a copy with another history, such as a restored backup; open it again", base.ErrReplaced, path)
	}
	return nil
}

// Outdated reports whether the folder now has another commit than m.
func (m Manifest) Outdated(folder *vfs.Folder) bool {
	latest, err := Read(folder, Name)
	return err == nil && (latest.UUID != m.UUID || latest.Generation != m.Generation || !bytes.Equal(latest.Lineage, m.Lineage))
}
