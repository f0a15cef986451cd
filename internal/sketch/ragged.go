package sketch

import (
	"encoding/binary"
	"hash/crc32"
)

// rowHeadBytes is the size of a row's end and its CRC.
const rowHeadBytes = 8

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// ragged is rows of any length. Each is checked whenever it is used, so opening a file costs the same
// at any size, and damage that comes later is noticed too.
type ragged struct {
	heads []byte // for each row: where it ends in data, and its CRC
	data  []byte
	// salt, plus a row's number, starts that row's CRC. So a row from another place or file fails.
	salt uint32
}

func (r *ragged) rows() int { return len(r.heads) / rowHeadBytes }

func (r *ragged) checksum(i int, row []byte) uint32 {
	return crc32.Update(r.salt+uint32(i), castagnoli, row)
}

// uncheckedRow returns a row, where it ends, and the CRC that it should have. A row whose head is impossible is
// empty, and gets a CRC that it fails.
func (r *ragged) uncheckedRow(i int) (row []byte, end, sum uint32) {
	var start uint32
	if i > 0 {
		start = binary.LittleEndian.Uint32(r.heads[(i-1)*rowHeadBytes:])
	}
	head := binary.LittleEndian.Uint64(r.heads[i*rowHeadBytes:])
	if end = uint32(head); start > end || int(end) > len(r.data) {
		return nil, start, ^r.checksum(i, nil)
	}
	return r.data[start:end], end, uint32(head >> 32)
}

// row returns a row, and whether it is there and sound.
func (r *ragged) row(i int) ([]byte, bool) {
	if i >= r.rows() {
		return nil, false
	}
	row, _, sum := r.uncheckedRow(i)
	return row, r.checksum(i, row) == sum
}

// endRow makes a row of the data that has been added since the last one, up to end.
func (r *ragged) endRow(end int) {
	start := 0
	if r.rows() > 0 {
		start = int(binary.LittleEndian.Uint32(r.heads[len(r.heads)-rowHeadBytes:]))
	}
	r.heads = appendHead(r.heads, end, r.checksum(r.rows(), r.data[start:end]))
}

func appendHead(heads []byte, end int, sum uint32) []byte {
	return binary.LittleEndian.AppendUint64(heads, uint64(sum)<<32|uint64(end))
}
