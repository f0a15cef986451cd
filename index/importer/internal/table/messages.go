package table

import (
	"encoding/binary"
	"errors"

	flatbuffers "github.com/google/flatbuffers/go"
)

// arrow-go allocates as much as the lists in Arrow's metadata claim, so their lengths are checked here
// first. An offset that leads outside the data panics, as it would in arrow-go.

// The places of fields in their tables, from Arrow's Message.fbs, File.fbs and Schema.fbs.
const (
	messageKind, messageHeader, messageMetadata                  = 6, 8, 12
	footerSchema, footerDictionaries, footerBatches              = 6, 8, 10
	schemaFields, schemaMetadata, fieldChildren, fieldMetadata   = 6, 8, 14, 16
	dictionaryData, batchViewBuffers, fieldType                  = 6, 12, 8
	binaryViewType, stringViewType                               = 23, 24
	schemaMessage, dictionaryMessage, batchMessage, deepestField = 1, 2, 3, 64
)

var errClaim = errors.New("a list in its metadata claims more than there is")

// claims counts the entries of a buffer's lists against its size.
type claims struct {
	data  []byte
	left  int
	views int // the schema's columns of string or binary views
}

type node = flatbuffers.Table

func (c *claims) root() node { return node{Bytes: c.data, Pos: flatbuffers.GetUOffsetT(c.data)} }

// list returns where the entries of a list start, and their number, or 0 if that is too large.
func (c *claims) list(of node, field flatbuffers.VOffsetT) (start flatbuffers.UOffsetT, length int) {
	at := flatbuffers.UOffsetT(of.Offset(field))
	if at == 0 {
		return 0, 0
	}
	if c.left -= of.VectorLen(at); c.left < 0 {
		return 0, 0
	}
	return of.Vector(at), of.VectorLen(at)
}

func child(of node, field flatbuffers.VOffsetT) node {
	return node{Bytes: of.Bytes, Pos: of.Indirect(of.Pos + flatbuffers.UOffsetT(of.Offset(field)))}
}

// fields counts the fields of a schema, or the children of a field.
func (c *claims) fields(of node, list, metadata flatbuffers.VOffsetT, depth int) {
	if c.list(of, metadata); depth > deepestField {
		c.left = -1
	}
	start, length := c.list(of, list)
	for i := range flatbuffers.UOffsetT(length) {
		field := node{Bytes: c.data, Pos: of.Indirect(start + 4*i)}
		if kind := field.GetByteSlot(fieldType, 0); kind == binaryViewType || kind == stringViewType {
			c.views++
		}
		c.fields(field, fieldChildren, fieldMetadata, depth+1)
	}
}

// batch counts the buffers of views. The library reads a count for each such column, even past the list's end.
func (c *claims) batch(of node) {
	if of.Offset(batchViewBuffers) == 0 {
		return
	}
	start, _ := c.list(of, batchViewBuffers)
	for i := range flatbuffers.UOffsetT(c.views) {
		c.left -= int(min(of.GetUint64(start+8*i), uint64(len(c.data))+1))
	}
}

func (c *claims) err() error {
	if c.left < 0 {
		return errClaim
	}
	return nil
}

func (s *mappedStream) checkMessage(data []byte) error {
	c := claims{data, len(data), s.views}
	message := c.root()
	c.list(message, messageMetadata)
	switch header := child(message, messageHeader); message.GetByteSlot(messageKind, 0) {
	case schemaMessage:
		c.fields(header, schemaFields, schemaMetadata, 0)
		s.views = c.views
	case dictionaryMessage:
		c.batch(child(header, dictionaryData))
	case batchMessage:
		c.batch(header)
	}
	return c.err()
}

// checkArrowFooter checks a file's schema, and the messages that its footer lists.
func checkArrowFooter(file []byte) error {
	end := len(file) - len(ArrowFileMagic) - 4
	if end < 0 || string(file[end+4:]) != ArrowFileMagic {
		return errors.New("the file is truncated, or its writer was not closed: it has no Arrow footer")
	}
	data := file[end-int(binary.LittleEndian.Uint32(file[end:])) : end]
	c := claims{data: data, left: len(data)}
	footer := c.root()
	c.fields(child(footer, footerSchema), schemaFields, schemaMetadata, 0)
	for _, blocks := range []flatbuffers.VOffsetT{footerDictionaries, footerBatches} {
		const blockSize = 24 // it begins with the message's offset
		start, length := c.list(footer, blocks)
		for i := range flatbuffers.UOffsetT(length) {
			message := mappedStream{file[footer.GetInt64(start+blockSize*i):], c.views}
			if _, err := message.Message(); err != nil {
				return damaged(err)
			}
		}
	}
	return damaged(c.err())
}
