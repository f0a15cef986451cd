package sketch

import (
	"context"
	"encoding/binary"
	"hash/crc32"
	"io"
	"slices"

	"github.com/gdsembed/gdsembed/internal/sketch/internal/kernels"
	"github.com/gdsembed/gdsembed/internal/view"
)

const (
	// blockCodeBytes ends a block of long documents early.
	blockCodeBytes = 24 << 20
	// blockResidualBytes does the same, so that an offset into a block's residuals fits 32 bits.
	blockResidualBytes = 1 << 30
	// leastListLength is the mean length from which a block has lists. Shorter ones would be mostly
	// heads, and ranking every document of such a block costs less than scoring the centroids does.
	leastListLength = 4
)

// Entry is what a segment's files have for one document.
type Entry struct {
	codes          []byte // ascending
	cls, residuals []byte
}

// encode makes the entries of the batch's documents.
func (w *worker) encode(b *Codebook, withResiduals bool) {
	w.entries, w.loose = w.entries[:0], w.loose[:0]
	var encoder *residualEncoder
	if withResiduals {
		encoder = newResidualEncoder(b)
	}
	rest, codeBytes := w.matches, b.CodeBytes()
	var centroids []uint32
	for _, doc := range w.documents {
		if doc.Entry != nil {
			w.entries = append(w.entries, *doc.Entry)
			continue
		}
		tokens := len(doc.BOW) / max(b.width, 1)
		centroids = centroids[:0]
		var residuals []byte
		for i, m := range rest[:tokens] {
			centroids = append(centroids, m.Centroid)
			if withResiduals {
				residuals = slices.Grow(residuals, (tokens-i)*ResidualBytes(b.width))
				residuals = encoder.encode(residuals, doc.BOW[i*b.width:][:b.width], m.Centroid)
			}
		}
		if first := len(w.matches) - len(rest); b.isLoose(rest[:tokens]) {
			centroids, w.loose = append(centroids, b.Anywhere()), append(w.loose, [2]int{first, first + tokens})
		}
		rest = rest[tokens:]
		slices.Sort(centroids)
		centroids = slices.Compact(centroids)
		codes := make([]byte, 0, len(centroids)*codeBytes)
		for i := range centroids {
			codes = append(codes, view.Bytes(centroids[i:])[:codeBytes]...)
		}
		w.entries = append(w.entries, Entry{codes, b.encodeCLS(doc.CLS), residuals})
	}
}

// Output is where a segment's files go.
type Output struct {
	Sketch, Residuals io.Writer // Residuals is nil for none
	Salt              uint32    // starts every CRC in both
}

// WriteFiles writes the files of a segment's documents. It returns the fit of the tokens that it
// assigned, and calls progress with the number of documents so far.
func (b *Codebook) WriteFiles(ctx context.Context, out Output, documents Batches, progress func(done int64)) (fit Fit, err error) {
	f := fileWriter{out: out.Sketch, book: b, salt: out.Salt}
	if out.Residuals != nil {
		f.residuals = &residualWriter{out: out.Residuals, salt: out.Salt}
	}
	f.startBlock()
	var done int64
	err = b.match(ctx, documents, func(w *worker) { w.encode(b, out.Residuals != nil) }, func(w *worker) error {
		fit.add(w.matches)
		fit.Loose += int64(len(w.loose))
		for _, tokens := range w.loose {
			for i := tokens[0]; i < tokens[1]; i++ {
				if b.isFar(w.matches[i]) {
					fit.far.add(&w.tokens, i, w.matches[i])
				}
			}
		}
		for _, entry := range w.entries {
			if err := f.add(entry); err != nil {
				return err
			}
		}
		done += int64(len(w.entries))
		progress(done)
		return nil
	})
	if err != nil {
		return fit, err
	}
	return fit, f.finish()
}

type fileWriter struct {
	out       io.Writer
	residuals *residualWriter // nil for none
	book      *Codebook
	salt      uint32
	block     Block
	directory [][sections]sectionSize
}

func (f *fileWriter) startBlock() {
	for section := range f.block.sections {
		r := &f.block.sections[section]
		*r = ragged{r.heads[:0], r.data[:0], sectionSalt(f.salt, len(f.directory), section)}
	}
}

func (f *fileWriter) add(entry Entry) error {
	codes, cls := &f.block.sections[codesSection], &f.block.sections[clsSection]
	codes.data = append(codes.data, entry.codes...)
	codes.endRow(len(codes.data))
	cls.data = append(cls.data, entry.cls...)
	full := codes.rows() >= BlockDocuments || max(len(codes.data), len(cls.data)) >= blockCodeBytes
	if f.residuals != nil {
		if err := f.residuals.add(entry.residuals); err != nil {
			return err
		}
		full = full || f.residuals.bytes >= blockResidualBytes
	}
	if !full {
		return nil
	}
	return f.writeBlock(true)
}

func (f *fileWriter) writeBlock(full bool) error {
	codes, cls := &f.block.sections[codesSection], &f.block.sections[clsSection]
	if full || len(codes.data) >= leastListLength*f.book.Centroids()*f.book.CodeBytes() {
		f.block.invert(f.book)
	}
	for end := 0; end < len(cls.data); {
		end = min(end+clsGroup*f.book.clsBytes(), len(cls.data))
		cls.endRow(end)
	}
	var sizes [sections]sectionSize
	for section, r := range f.block.sections {
		sizes[section] = sectionSize{uint32(r.rows()), uint32(len(r.data))}
		for _, part := range [][]byte{r.heads, r.data} {
			if _, err := f.out.Write(part); err != nil {
				return err
			}
		}
	}
	f.directory = append(f.directory, sizes)
	f.startBlock()
	if f.residuals == nil {
		return nil
	}
	return f.residuals.endBlock()
}

// invert makes the block's lists from its codes, by a counting sort.
func (b *Block) invert(book *Codebook) {
	codes, lists, codeBytes := &b.sections[codesSection], &b.sections[listsSection], book.CodeBytes()
	next := make([]int32, book.Centroids()) // where each list's next document goes
	// Only a forged file can lend an entry with a centroid that the codebook lacks.
	centroidAt := func(offset int) int { return min(int(kernels.Code(codes.data[offset:], codeBytes)), len(next)-1) }
	for offset := 0; offset+codeBytes <= len(codes.data); offset += codeBytes {
		next[centroidAt(offset)] += listEntryBytes
	}
	var size int32
	for centroid, listBytes := range next {
		next[centroid], size = size, size+listBytes
	}
	lists.data = slices.Grow(lists.data, int(size))[:size]
	offset := 0
	for doc := range codes.rows() {
		for end := int(binary.LittleEndian.Uint32(codes.heads[doc*rowHeadBytes:])); offset+codeBytes <= end; offset += codeBytes {
			at := &next[centroidAt(offset)]
			binary.LittleEndian.PutUint16(lists.data[*at:], uint16(doc))
			*at += listEntryBytes
		}
	}
	for _, end := range next {
		lists.endRow(int(end))
	}
}

func (f *fileWriter) finish() error {
	if f.block.Documents() > 0 {
		if err := f.writeBlock(false); err != nil {
			return err
		}
	}
	tail := binary.LittleEndian.AppendUint32(slices.Clone(view.Bytes(f.directory)), uint32(len(f.directory)))
	_, err := f.out.Write(binary.LittleEndian.AppendUint32(tail, crc32.Update(f.salt, castagnoli, tail)))
	return err
}
