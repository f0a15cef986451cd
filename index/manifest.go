package index

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/google/uuid"
)

// The manifest is one line and then JSON:
//
//	gdsembed-store <format> <CRC-32C of the JSON, 8 hex digits>
//	{"uuid": ..., "segments": [oldest, ..., newest]}
//
// Later formats keep the first two words, so that every build can refuse them by name.
const (
	manifestFile  = "MANIFEST"
	manifestMagic = "gdsembed-store "
	formatVersion = 1

	maxManifestBytes = 16 << 20
	maxSegments      = 10_000
	maxFileBytes     = 1<<48 - blockBytes // what an entry's offset can address
)

type manifest struct {
	UUID        uuid.UUID     `json:"uuid"`
	Generation  uint64        `json:"generation"`
	Shape       Shape         `json:"shape"`
	Named       bool          `json:"named"`
	Documents   int64         `json:"documents"`
	Tokens      int64         `json:"tokens"`
	NextID      int64         `json:"next_id"` // the id of the next new name
	NextSegment uint64        `json:"next_segment"`
	Segments    []segmentMeta `json:"segments"`
}

type segmentMeta struct {
	Number    uint64 `json:"number"`
	Newest    uint64 `json:"newest"`
	Entries   int64  `json:"entries"`
	FirstID   int64  `json:"first_id"`
	LastID    int64  `json:"last_id"`
	DataBytes int64  `json:"data_bytes"`
	NameBytes int64  `json:"name_bytes,omitempty"`
	Adopted   string `json:"adopted,omitempty"` // path of a data file that the store does not own
}

// dense reports whether the ids are consecutive, so that the table need not list them.
func (m segmentMeta) dense() bool { return m.LastID-m.FirstID == m.Entries-1 }

const (
	dataSuffix  = ".data"
	tableSuffix = ".table"
	namesSuffix = ".names"
)

func (m segmentMeta) path(dir, suffix string) string {
	return filepath.Join(dir, fmt.Sprintf("%06d%s", m.Number, suffix))
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(data []byte) uint32 { return crc32.Checksum(data, castagnoli) }

func manifestLine(body []byte) string {
	return fmt.Sprintf("%s%d %08x", manifestMagic, formatVersion, checksum(body))
}

func (m manifest) encode() ([]byte, error) {
	body, err := json.MarshalIndent(m, "", " ")
	if err != nil {
		return nil, err
	}
	body = append(body, '\n')
	return append([]byte(manifestLine(body)+"\n"), body...), nil
}

func readManifest(dir string) (manifest, error) {
	path := filepath.Join(dir, manifestFile)
	file, _, err := openRegular(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return manifest{}, fmt.Errorf("%s is %w: %w", dir, ErrNotStore, err)
	}
	if err != nil {
		return manifest{}, err
	}
	defer file.Close()
	// Anything past the limit is left unread, and so fails the checksum.
	data, err := io.ReadAll(io.LimitReader(file, maxManifestBytes))
	if err != nil {
		return manifest{}, err
	}
	return parseManifest(path, data)
}

func parseManifest(path string, data []byte) (manifest, error) {
	var m manifest
	line, body, _ := bytes.Cut(data, []byte("\n"))
	rest, ok := bytes.CutPrefix(line, []byte(manifestMagic))
	if !ok {
		return m, fmt.Errorf("%w: %s does not start with %q", ErrNotStore, path, manifestMagic)
	}
	word, _, _ := bytes.Cut(rest, []byte(" "))
	if version, err := strconv.Atoi(string(word)); err == nil && version > formatVersion {
		return m, fmt.Errorf("%w: %s has format version %d, newer than version %d, which this build reads; upgrade gdsembed",
			ErrVersion, path, version, formatVersion)
	}
	if string(line) != manifestLine(body) {
		return m, damaged(path, "checksum mismatch; restore the file from a copy")
	}
	if err := json.Unmarshal(body, &m); err != nil {
		return m, damaged(path, "%v", err)
	}
	if !m.plausible() {
		return m, damaged(path, "its shape, counts or sizes are impossible")
	}
	return m, nil
}

// plausible bounds every number that sizes a mapping or an allocation.
func (m manifest) plausible() bool {
	var previous uint64
	var entries int64
	numbers := make(map[uint64]bool)
	for _, s := range m.Segments {
		if numbers[s.Number] || s.Number >= m.NextSegment || s.Newest < previous || s.Newest > m.Generation ||
			s.Entries < 1 || s.Entries > MaxDocuments ||
			s.FirstID < 0 || s.LastID < s.FirstID || s.LastID-s.FirstID < s.Entries-1 ||
			min(s.DataBytes, s.NameBytes) < 0 || max(s.DataBytes, s.NameBytes) > maxFileBytes ||
			m.Named && s.LastID >= m.NextID {
			return false
		}
		numbers[s.Number], previous = true, s.Newest
		entries += s.Entries
	}
	return m.Shape.Validate() == nil && len(m.Segments) <= maxSegments && m.NextID >= 0 &&
		m.Documents >= 0 && m.Documents <= entries && m.Tokens >= 0 && m.Tokens <= m.Documents*MaxTokens
}
