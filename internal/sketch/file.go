package sketch

import (
	"encoding/binary"
	"hash/crc32"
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
	file     *File
	sections [sections]ragged
}

// ParseFile reads the directory of a file of so many documents. Errors about its contents, now and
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
		b.First, b.file = position, f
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

// WithAllLists returns the file as it would be if even a small block had lists. It makes those in memory.
func (f *File) WithAllLists(book *Codebook) (*File, error) {
	listed := *f
	listed.Blocks = slices.Clone(f.Blocks)
	for i := range listed.Blocks {
		b := &listed.Blocks[i]
		if b.HasLists() {
			continue
		}
		if err := b.Verify(); err != nil {
			return nil, err
		}
		b.sections[listsSection] = ragged{} // the empty one points into the file, and must not grow there
		b.invert(book)
	}
	return &listed, nil
}

// Entry returns a copy of what the file has for the document at a position.
func (f *File) Entry(book *Codebook, position int) (*Entry, error) {
	b, doc := f.Find(position)
	codes, err := b.row(codesSection, doc)
	if err != nil || book.clsWidth == 0 {
		return &Entry{codes: slices.Clone(codes)}, err
	}
	cls, err := b.clsCodes(doc, 1, book.clsBytes())
	return &Entry{slices.Clone(codes), slices.Clone(cls)}, err
}

// Documents is the number of documents in the block, deleted ones included.
func (b *Block) Documents() int { return b.sections[codesSection].rows() }

// HasLists is false for a block so small that lists would take more room than all the rest.
func (b *Block) HasLists() bool { return b.sections[listsSection].rows() > 0 }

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

// Contents is what estimates need of a block, in memory of its own.
type Contents struct {
	Ends  []uint32 // where each document's codes end
	Codes []byte
	CLS   []byte // the documents' CLS codes, end to end
}

// Copy returns the block's contents. It checks the copy and not the file, which may change meanwhile.
func (b *Block) Copy(book *Codebook) (c Contents, err error) {
	own := *b
	for _, section := range []int{codesSection, clsSection} {
		r := &own.sections[section]
		r.heads, r.data = slices.Clone(r.heads), slices.Clone(r.data)
	}
	end, clsBytes := 0, book.clsBytes()
	for doc := range own.Documents() {
		codes, err := own.row(codesSection, doc)
		if err != nil {
			return c, err
		}
		end += len(codes)
		c.Ends = append(c.Ends, uint32(end))
	}
	c.Codes = own.sections[codesSection].data[:end]
	for first := 0; first < own.Documents() && clsBytes > 0; first += clsGroup {
		group, err := own.clsCodes(first, min(clsGroup, own.Documents()-first), clsBytes)
		if err != nil {
			return c, err
		}
		c.CLS = append(c.CLS, group...)
	}
	return c, nil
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
