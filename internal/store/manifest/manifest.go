// Package manifest reads and encodes the file that describes one commit of a store.
package manifest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strconv"
	"syscall"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/docname"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/internal/store/damage"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
	"github.com/google/uuid"
)

// The manifest is one line and then JSON:
//
//	gdsembed-store <format> <CRC-32C of the JSON, 8 hex digits>
//	{"uuid": ..., "segments": [oldest, ..., newest]}
//
// Later formats keep the first two words, so that every build can refuse them by name. Every commit
// writes the latest format. It grows by new keys and components, and a build refuses any that it
// does not know.
const (
	Name          = "MANIFEST"
	manifestMagic = "gdsembed-store "
	firstFormat   = 1
	LatestFormat  = 3

	maxManifestBytes = 16 << 20
	MaxSegments      = 10_000
)

// A generation number does not identify a commit: restore a backup and commit to it, and the number
// is used again. So each commit draws a random stamp, and the manifest keeps the latest stamps.
const (
	stampBytes = 8
	MaxStamps  = 256
)

// Manifest describes one commit of a store.
type Manifest struct {
	Format      int        `json:"-"` // as it was read from the first line
	UUID        uuid.UUID  `json:"uuid"`
	Generation  uint64     `json:"generation"`
	Lineage     []byte     `json:"lineage,omitempty"` // the stamps of the latest commits, oldest first
	Shape       base.Shape `json:"shape"`             // zero in a store that was created empty, until its first put
	Named       bool       `json:"named"`
	Documents   int64      `json:"documents"`
	Tokens      int64      `json:"tokens"`
	NextID      int64      `json:"next_id"` // the id of the next new name
	NextSegment uint64     `json:"next_segment"`
	Segments    []Segment  `json:"segments"`        // oldest first
	Files       Files      `json:"files,omitempty"` // that belong to no one segment

	Encoding *EncodingInfo `json:"encoding,omitempty"` // nil for fp16
	Model    string        `json:"model,omitempty"`
	Position Position      `json:"position,omitzero"`
	Sketch   *Sketch       `json:"sketch,omitempty"`
	// SketchOptions are there without a Sketch in a store that is to get one when it is large enough.
	SketchOptions *SketchOptions `json:"sketch_options,omitempty"`
}

// ClampTotals keeps the totals possible. They are estimates once a document has been replaced or
// deleted over a damaged table entry, until a compaction counts again.
func (m *Manifest) ClampTotals() {
	m.Documents = max(m.Documents, 0)
	m.Tokens = min(max(m.Tokens, 0), m.Documents*base.MaxTokens)
}

// FirstLine returns the line that precedes a manifest's JSON.
func FirstLine(format int, body []byte) string {
	return fmt.Sprintf("%s%d %08x", manifestMagic, format, damage.Checksum(body))
}

// Encode returns the contents of the manifest's file, in the latest format.
func (m Manifest) Encode() ([]byte, error) {
	body, err := json.Marshal(m)
	if err != nil {
		return nil, err
	}
	body = append(body, '\n')
	return append([]byte(FirstLine(LatestFormat, body)+"\n"), body...), nil
}

// NotAStore turns the absence of a folder or of its manifest into ErrNotStore.
func NotAStore(path string, err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return fmt.Errorf("%s is %w: %w", path, base.ErrNotStore, err)
	}
	return err
}

// Read reads a manifest of any format. It is named manifestFile, unless the store is being removed.
func Read(folder *vfs.Folder, name string) (Manifest, error) {
	file, _, err := vfs.Regular(folder.Open(name))
	if err != nil {
		return Manifest{}, NotAStore(folder.Path(""), err)
	}
	defer file.Close()
	// Anything past the limit is left unread, and so fails the checksum.
	data, err := io.ReadAll(io.LimitReader(file, maxManifestBytes))
	if err != nil {
		return Manifest{}, err
	}
	return Parse(file.Name(), data)
}

// Parse decodes and checks a manifest of any format. path is for messages.
func Parse(path string, data []byte) (Manifest, error) {
	var m Manifest
	line, body, _ := bytes.Cut(data, []byte("\n"))
	rest, ok := bytes.CutPrefix(line, []byte(manifestMagic))
	if !ok {
		return m, fmt.Errorf("%w: %s does not start with %q", base.ErrNotStore, path, manifestMagic)
	}
	word, _, _ := bytes.Cut(rest, []byte(" "))
	m.Format, _ = strconv.Atoi(string(word)) // anything but a number fails the comparison of the line
	if m.Format > LatestFormat {
		return m, fmt.Errorf("%w: %s has format version %d, newer than version %d, which this build reads; upgrade gdsembed",
			base.ErrVersion, path, m.Format, LatestFormat)
	}
	if m.Format < firstFormat || string(line) != FirstLine(m.Format, body) {
		return m, damage.Errorf(path, "checksum mismatch; restore the file from a copy")
	}
	strict := json.NewDecoder(bytes.NewReader(body))
	strict.DisallowUnknownFields()
	if err := strict.Decode(&m); err != nil {
		if json.Unmarshal(body, new(Manifest)) != nil {
			return m, damage.Errorf(path, "%v", err)
		}
		return m, fmt.Errorf("%w: %s has a part that this build does not read (%w); upgrade gdsembed", base.ErrVersion, path, err)
	}
	if m.Format < firstFormatWithFiles {
		m.listFiles()
	}
	if !m.plausible() {
		return m, damage.Errorf(path, "its shape, counts, sizes or file names are impossible")
	}
	return m, m.Encoding.check(path, m.Shape)
}

// plausible bounds every number that sizes a mapping or an allocation.
func (m Manifest) plausible() bool {
	var previous uint64
	var entries int64
	numbers := make(map[uint64]bool)
	for _, s := range m.Segments {
		if !s.plausible(m.Named) || numbers[s.Number] || s.Number >= m.NextSegment ||
			s.Newest < previous || s.Newest > m.Generation || m.Named && s.LastID >= m.NextID {
			return false
		}
		numbers[s.Number], previous = true, s.Newest
		entries += s.Entries
	}
	if k := m.Sketch; k != nil && (!k.plausible() || k.Number >= m.NextSegment || !m.Files.has(CentroidsComponent)) {
		return false
	}
	awaitsFirstPut := m.Shape == base.Shape{} && len(m.Segments) == 0 && m.Sketch == nil
	return (awaitsFirstPut || m.Shape.Validate() == nil) && len(m.Segments) <= MaxSegments && m.NextID >= 0 && len(m.Lineage)%stampBytes == 0 &&
		m.Documents >= 0 && m.Documents <= entries && m.Tokens >= 0 && m.Tokens <= m.Documents*base.MaxTokens && m.Files.plausible()
}

// AllFiles lists the store's own files, and then each segment's.
func (m Manifest) AllFiles() Files {
	files := slices.Clone(m.Files)
	for _, s := range m.Segments {
		files = append(files, s.Files...)
	}
	return files
}

// firstFormatWithFiles is the first format whose manifest lists its files.
const firstFormatWithFiles = 3

// listFiles fills in the files of an earlier format, whose names followed from its other keys.
func (m *Manifest) listFiles() {
	m.Files = nil
	if k := m.Sketch; k != nil {
		m.Files = Files{{Component: CentroidsComponent, Name: FileName(CentroidsComponent, k.Number), Check: k.Format2Checksum}}
		// The recall was measured with a fixed shortlist, which no search uses any more.
		k.Format2Checksum, k.Format2CLSShortlist, k.Measurement = 0, 0, Measurement{}
	}
	for i := range m.Segments {
		s := &m.Segments[i]
		s.Files = Files{
			{Component: DataComponent, Name: cmp.Or(s.Format2Adopted, FileName(DataComponent, s.Number)), Adopted: s.Format2Adopted != ""},
			{Component: TableComponent, Name: FileName(TableComponent, s.Number)},
		}
		if m.Named {
			s.Files = append(s.Files, File{Component: NamesComponent, Name: FileName(NamesComponent, s.Number)})
		}
		if m.Sketch != nil {
			s.Files = append(s.Files, File{Component: SketchComponent, Name: FileName(SketchComponent, s.Number, m.Sketch.Number), Check: s.Format2Salt})
		}
		s.Format2Adopted, s.Format2Salt = "", 0
	}
}

// CheckNotReplica refuses a change to the documents of a cluster's replica.
func (m Manifest) CheckNotReplica(path string) error {
	if !m.Position.Replica {
		return nil
	}
	return invalid.Errorf("%s is a replica in a cluster, and a direct write would make it differ from the others: write through the cluster, or take the store out with gdsbench detach", path)
}

// CheckModelName refuses a name that a model cannot have.
func CheckModelName(name string) error {
	if err := docname.Check(name); err != nil {
		return fmt.Errorf("the model's name: %w", err)
	}
	return nil
}

// CheckModel returns ErrWrongModel unless the store at path records the expected model, or that is empty.
func (m Manifest) CheckModel(path, expected string) error {
	recorded := m.Model
	switch {
	case expected == "" || expected == recorded:
		return nil
	case recorded == "":
		return fmt.Errorf("%w: %s does not say which model made it, and %.100q is expected; if that did, record it with gdsbench label or Writer.SetModel",
			base.ErrWrongModel, path, expected)
	}
	return fmt.Errorf("%w: %s was made by %.100q, and %.100q is expected", base.ErrWrongModel, path, recorded, expected)
}
