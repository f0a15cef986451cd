package store

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"strconv"
	"syscall"

	"github.com/gdsembed/gdsembed/internal/store/vfs"
	"github.com/google/uuid"
)

// The manifest is one line and then JSON:
//
//	gdsembed-store <format> <CRC-32C of the JSON, 8 hex digits>
//	{"uuid": ..., "segments": [oldest, ..., newest]}
//
// Later formats keep the first two words, so that every build can refuse them by name. A store is
// written in format 1 until it needs something of format 2, so that the first release can read it
// for as long as possible. Format 2 grows by new keys, and a build refuses one that it does not know.
const (
	manifestFile  = "MANIFEST"
	manifestMagic = "gdsembed-store "
	firstFormat   = 1
	latestFormat  = 2

	maxManifestBytes = 16 << 20
	maxSegments      = 10_000
	maxFileBytes     = 1<<48 - blockBytes // what an entry's offset can address
)

type manifest struct {
	Format      int           `json:"-"` // it is in the first line, and never falls
	UUID        uuid.UUID     `json:"uuid"`
	Generation  uint64        `json:"generation"`
	Lineage     []byte        `json:"lineage,omitempty"` // the stamps of the latest commits, oldest first
	Shape       Shape         `json:"shape"`
	Named       bool          `json:"named"`
	Documents   int64         `json:"documents"`
	Tokens      int64         `json:"tokens"`
	NextID      int64         `json:"next_id"` // the id of the next new name
	NextSegment uint64        `json:"next_segment"`
	Segments    []segmentMeta `json:"segments"`

	// These need format 2, as do string ids with spaces.
	Encoding *encodingMeta `json:"encoding,omitempty"` // nil for fp16
	Model    string        `json:"model,omitempty"`
	Position Position      `json:"position,omitzero"`
	Sketch   *sketchMeta   `json:"sketch,omitempty"`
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
	Damaged   bool   `json:"damaged,omitempty"` // a merge met damage in it, so later merges leave it alone
	// SketchSalt starts every CRC in its sketch, so that no other file can pass for that.
	SketchSalt uint32 `json:"sketch_salt,omitempty"`
}

// dense reports whether the ids are consecutive, so that the table need not list them.
func (m segmentMeta) dense() bool { return m.LastID-m.FirstID == m.Entries-1 }

const (
	dataSuffix  = ".data"
	tableSuffix = ".table"
	namesSuffix = ".names"
	// adoptedSuffix names the copy that CopyTo makes of an adopted file.
	adoptedSuffix = ".adopted"
)

func (m segmentMeta) file(suffix string) string { return fmt.Sprintf("%06d%s", m.Number, suffix) }

// dataFile is relative to the store's folder, unless it is absolute.
func (m segmentMeta) dataFile() string { return cmp.Or(m.Adopted, m.file(dataSuffix)) }

// files names all of the segment's files.
func (m segmentMeta) files(named bool) []string {
	files := []string{m.dataFile(), m.file(tableSuffix)}
	if named {
		files = append(files, m.file(namesSuffix))
	}
	return files
}

// clampTotals keeps the totals possible. They are estimates once a document has been replaced or
// deleted over a damaged table entry, until a compaction counts again.
func (m *manifest) clampTotals() {
	m.Documents = max(m.Documents, 0)
	m.Tokens = min(max(m.Tokens, 0), m.Documents*MaxTokens)
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(data []byte) uint32 { return crc32.Checksum(data, castagnoli) }

func manifestLine(format int, body []byte) string {
	return fmt.Sprintf("%s%d %08x", manifestMagic, format, checksum(body))
}

func (m manifest) encode() ([]byte, error) {
	if m.Encoding != nil || m.Model != "" || m.Position != (Position{}) || m.Sketch != nil {
		m.Format = latestFormat
	}
	body, err := json.MarshalIndent(m, "", " ")
	if err != nil {
		return nil, err
	}
	body = append(body, '\n')
	return append([]byte(manifestLine(m.Format, body)+"\n"), body...), nil
}

// notAStore turns the absence of a folder or of its manifest into ErrNotStore.
func notAStore(path string, err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return fmt.Errorf("%s is %w: %w", path, ErrNotStore, err)
	}
	return err
}

func readManifest(folder *vfs.Folder) (manifest, error) { return readManifestAs(folder, manifestFile) }

func readManifestAs(folder *vfs.Folder, name string) (manifest, error) {
	file, _, err := regular(folder.Open(name))
	if err != nil {
		return manifest{}, notAStore(folder.Path(""), err)
	}
	defer file.Close()
	// Anything past the limit is left unread, and so fails the checksum.
	data, err := io.ReadAll(io.LimitReader(file, maxManifestBytes))
	if err != nil {
		return manifest{}, err
	}
	return parseManifest(file.Name(), data)
}

func parseManifest(path string, data []byte) (manifest, error) {
	var m manifest
	line, body, _ := bytes.Cut(data, []byte("\n"))
	rest, ok := bytes.CutPrefix(line, []byte(manifestMagic))
	if !ok {
		return m, fmt.Errorf("%w: %s does not start with %q", ErrNotStore, path, manifestMagic)
	}
	word, _, _ := bytes.Cut(rest, []byte(" "))
	m.Format, _ = strconv.Atoi(string(word)) // anything but a number fails the comparison of the line
	if m.Format > latestFormat {
		return m, fmt.Errorf("%w: %s has format version %d, newer than version %d, which this build reads; upgrade gdsembed",
			ErrVersion, path, m.Format, latestFormat)
	}
	if m.Format < firstFormat || string(line) != manifestLine(m.Format, body) {
		return m, damaged(path, "checksum mismatch; restore the file from a copy")
	}
	if err := json.Unmarshal(body, &m); err != nil {
		return m, damaged(path, "%v", err)
	}
	if !m.plausible() {
		return m, damaged(path, "its shape, counts or sizes are impossible")
	}
	if m.Format == firstFormat && (m.Encoding != nil || m.Sketch != nil) {
		return m, damaged(path, "its format number is too low for its encoding or sketch")
	}
	if err := m.Encoding.check(path, m.Shape); err != nil {
		return m, err
	}
	strict := json.NewDecoder(bytes.NewReader(body))
	strict.DisallowUnknownFields()
	if err := strict.Decode(new(manifest)); err != nil {
		return m, fmt.Errorf("%w: %s has a part that this build does not read (%w); upgrade gdsembed", ErrVersion, path, err)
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
	return m.Shape.Validate() == nil && len(m.Segments) <= maxSegments && m.NextID >= 0 && len(m.Lineage)%stampBytes == 0 &&
		m.Documents >= 0 && m.Documents <= entries && m.Tokens >= 0 && m.Tokens <= m.Documents*MaxTokens && m.Sketch.plausible(m)
}
