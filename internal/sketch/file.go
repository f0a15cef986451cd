package sketch

import (
	"encoding/binary"
	"hash/crc32"
	"math"
	"slices"
	"sort"
)

// A segment's file is blocks of consecutive documents, in the order of its table. Each has three
// ragged sections:
//
//	codes   for each document, its distinct centroids
//	lists   for each centroid, its documents, as 16-bit numbers within the block
//	cls     for each 64 documents, their CLS codes
//
// Then come the rows and data bytes of every section, the number of blocks, and a CRC of those.
// A block is built in bounded memory, and searched within a processor's cache.
const (
	// BlockDocuments is the most documents in a block.
	BlockDocuments = 1 << 16
	clsGroup       = 64
	listEntryBytes = 2
	trailerBytes   = 8
)

// The sections of a block.
const (
	codesSection = iota
	listsSection
	clsSection
	sections
)

var sectionNames = [sections]string{"centroids of document", "list of centroid", "CLS codes of group"}

// sectionSize is a section's entry in the directory.
type sectionSize struct{ Rows, Bytes uint32 }

// sectionSalt leaves room for every row of a section before the next one's salts.
func sectionSalt(salt uint32, block, section int) uint32 {
	const oddStride = 0x9e3779b1
	return salt + uint32(block*sections+section+1)*oddStride
}

// File is a segment's sketch, in memory that it does not own.
type File struct {
	Blocks    []Block
	documents int
	damaged   func(format string, args ...any) error
}

// Block is part of a File. It knows its documents by their numbers within it.
type Block struct {
	First    int // the position of its first document in the segment
	Number   int // among the file's blocks
	file     *File
	sections [sections]ragged
}

// ParseFile reads the directory of a file that has the given number of documents. Errors about its contents, now and
// later, are made by damaged.
func ParseFile(data []byte, salt uint32, documents int, damaged func(format string, args ...any) error) (*File, error) {
	wrong := func() (*File, error) { return nil, damaged("it is cut short, or its directory fails its check") }
	if len(data) < trailerBytes {
		return wrong()
	}
	trailer := data[len(data)-trailerBytes:]
	blocks := int(binary.LittleEndian.Uint32(trailer))
	start := len(data) - trailerBytes - blocks*binary.Size([sections]sectionSize{})
	if start < 0 || crc32.Update(salt, castagnoli, data[start:len(data)-crc32.Size]) != binary.LittleEndian.Uint32(trailer[4:]) {
		return wrong()
	}
	directory := make([][sections]sectionSize, blocks)
	if _, err := binary.Decode(data[start:], binary.LittleEndian, directory); err != nil {
		return wrong()
	}
	f, rest, position := &File{Blocks: make([]Block, blocks), documents: documents, damaged: damaged}, data[:start], 0
	for i, sizes := range directory {
		b := &f.Blocks[i]
		b.First, b.Number, b.file = position, i, f
		for section, size := range sizes {
			heads := int(size.Rows) * rowHeadBytes
			if heads+int(size.Bytes) > len(rest) {
				return wrong()
			}
			b.sections[section] = ragged{rest[:heads], rest[heads:][:size.Bytes], sectionSalt(salt, i, section)}
			rest = rest[heads+int(size.Bytes):]
		}
		if b.Documents() == 0 || b.Documents() > BlockDocuments {
			return wrong()
		}
		position += b.Documents()
	}
	if position != documents || len(rest) > 0 {
		return wrong()
	}
	return f, nil
}

// Find returns the block that has a position of the segment, and the document's number in it.
func (f *File) Find(position int) (b *Block, doc int) {
	b = &f.Blocks[sort.Search(len(f.Blocks), func(i int) bool { return f.Blocks[i].First > position })-1]
	return b, position - b.First
}

// Documents is the number of documents in the file, deleted ones included.
func (f *File) Documents() int { return f.documents }

// Entry returns a copy of what the file, and its residuals unless they are nil, have for the document at a position.
func (f *File) Entry(book *Codebook, residuals *Residuals, position int) (*Entry, error) {
	b, doc := f.Find(position)
	var entry Entry
	var err error
	if entry.codes, err = b.row(codesSection, doc); err == nil && book.clsWidth > 0 {
		entry.cls, err = b.clsCodes(doc, 1, book.clsBytes())
	}
	if err == nil && residuals != nil {
		entry.residuals, err = residuals.Blocks[b.Number].row(doc)
	}
	return &Entry{slices.Clone(entry.codes), slices.Clone(entry.cls), append([]byte(nil), entry.residuals...)}, err
}

// Documents is the number of documents in the block, deleted ones included.
func (b *Block) Documents() int { return b.sections[codesSection].rows() }

// HasLists is false for a block so small that lists would take more room than all the rest.
func (b *Block) HasLists() bool { return b.sections[listsSection].rows() > 0 }

// Codes returns the row that an estimate of a document reads.
func (b *Block) Codes(doc int) Row { return Row{&b.sections[codesSection], doc} }

func (b *Block) row(section, i int) ([]byte, error) {
	row, ok := b.sections[section].row(i)
	if !ok {
		return nil, b.errRow(section, i)
	}
	return row, nil
}

func (b *Block) errRow(section, i int) error {
	return b.file.damaged("checksum mismatch in the %s %d, in the block at position %d", sectionNames[section], i, b.First)
}

// clsCodes returns the codes, of a size, of consecutive documents within one group.
func (b *Block) clsCodes(first, count, size int) ([]byte, error) {
	group, err := b.row(clsSection, first/clsGroup)
	start := first % clsGroup * size
	if err != nil || start+count*size > len(group) {
		return nil, b.errRow(clsSection, first/clsGroup)
	}
	return group[start:][:count*size], nil
}

// copiedRows are rows of a block that are in memory of their own.
type copiedRows struct {
	Ends []uint32 // where each row ends in Data
	Data []byte
}

// Contents is what estimates need of a block, in memory of its own.
type Contents struct {
	Codes copiedRows // by document
	Lists copiedRows // by centroid; none if the block has no lists
	CLS   []byte     // the documents' CLS codes, end to end
	// CLSScale is the greatest scale among those codes.
	CLSScale float32
}

// Copy returns the block's contents. It checks the copy and not the file, which may change meanwhile.
func (b *Block) Copy(book *Codebook) (c Contents, err error) {
	own := *b
	for section := range own.sections {
		r := &own.sections[section]
		r.heads, r.data = slices.Clone(r.heads), slices.Clone(r.data)
	}
	if err := own.Verify(); err != nil {
		return c, err
	}
	c.Codes, c.Lists = own.sections[codesSection].withoutChecks(), own.sections[listsSection].withoutChecks()
	clsBytes := book.clsBytes()
	for first := 0; first < own.Documents() && clsBytes > 0; first += clsGroup {
		group, err := own.clsCodes(first, min(clsGroup, own.Documents()-first), clsBytes)
		if err != nil {
			return c, err
		}
		c.CLS = append(c.CLS, group...)
	}
	for code := range slices.Chunk(c.CLS, max(clsBytes, 1)) {
		c.CLSScale = max(c.CLSScale, math.Float32frombits(binary.LittleEndian.Uint32(code)))
	}
	return c, nil
}

func (r *ragged) withoutChecks() copiedRows {
	rows := copiedRows{make([]uint32, r.rows()), r.data}
	for i := range rows.Ends {
		_, rows.Ends[i], _ = r.uncheckedRow(i)
	}
	return rows
}

// Verify checks every byte of the block.
func (b *Block) Verify() error {
	for section := range b.sections {
		for i := range b.sections[section].rows() {
			if _, err := b.row(section, i); err != nil {
				return err
			}
		}
	}
	return nil
}
