package segment

import (
	"bytes"
	"encoding/binary"
	"io"
	"math/bits"
	"runtime"

	"github.com/gdsembed/gdsembed/internal/store/damage"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
	"github.com/gdsembed/gdsembed/internal/view"
	"github.com/google/uuid"
)

// A location table and a names file have one layout, all of it little-endian:
//
//	header   48 B   magic 8 | store UUID 16 | segment number 8 | entries 8 | format 4 | CRC-32C 4
//	entries  16 B   count 2 | offset 6 | CRC-32C of the bytes at offset 4 | check 4
//	keys      8 B   ascending; left out when they are consecutive
//	text            names file only
//
// In a location table the key is a document's id, count is its tokens, and offset points into the
// data file. names.go explains the names file.
//
// The check covers the entry, its key, its position and the header. So a table is trusted entry by
// entry, and opening one costs the same at any size.
const (
	tableMagic  = "GDSTABLE"
	tableFormat = 1 // the store's later formats have left the tables as they were
	HeaderBytes = 48
	EntryBytes  = 16
	keyBytes    = 8
)

// Place is a 48-bit offset above a 16-bit count.
type Place uint64

// Tombstone is the place of a deleted document.
const Tombstone = Place(1<<48-1) << 16

// PlaceOf packs an offset and a count.
func PlaceOf(offset int64, count int) Place { return Place(offset)<<16 | Place(count) }

// Offset is where the record or name starts.
func (p Place) Offset() int64 { return int64(p >> 16) }

// Count is the number of tokens in a record, or of bytes in a name.
func (p Place) Count() int { return int(uint16(p)) }

// Entry is one row of a table. The layout above says what its fields hold.
type Entry struct {
	Key      uint64
	Place    Place
	Checksum uint32
}

// check must be cheap, because every lookup computes it. A CRC would cost a call.
func (e Entry) check(salt uint64, position int) uint32 {
	h := Mix(salt ^ e.Key)
	h = Mix(h ^ uint64(e.Place))
	return uint32(Mix(h ^ (uint64(position)<<32 | uint64(e.Checksum))))
}

// layout is everything about a table file that the manifest fixes.
type layout struct {
	header      []byte
	salt        uint64
	Length      int
	dense       bool
	first, last uint64 // bounds of the keys
	textBytes   int64
}

func newLayout(magic string, store uuid.UUID, meta manifest.Segment) layout {
	header := append([]byte(magic), store[:]...)
	header = binary.LittleEndian.AppendUint64(header, meta.Number)
	header = binary.LittleEndian.AppendUint64(header, uint64(meta.Entries))
	header = binary.LittleEndian.AppendUint32(header, tableFormat)
	sum := damage.Checksum(header)
	return layout{
		header: binary.LittleEndian.AppendUint32(header, sum),
		salt:   1<<63 | uint64(sum), // no id cancels it, so zeroed pages fail their checks
		Length: int(meta.Entries),
	}
}

func tableLayout(store uuid.UUID, meta manifest.Segment) layout {
	l := newLayout(tableMagic, store, meta)
	l.dense, l.first, l.last = meta.Dense(), uint64(meta.FirstID), uint64(meta.LastID)
	return l
}

func (l layout) fileBytes() int64 {
	each := EntryBytes
	if !l.dense {
		each += keyBytes
	}
	return HeaderBytes + int64(l.Length*each) + l.textBytes
}

// write writes a table up to its text. It calls entries once for each section.
func (l layout) write(w io.Writer, entries func(visit func(Entry) error) error) error {
	if _, err := w.Write(l.header); err != nil {
		return err
	}
	var buffer [EntryBytes]byte
	position := 0
	err := entries(func(e Entry) error {
		binary.LittleEndian.PutUint64(buffer[:], uint64(e.Place))
		binary.LittleEndian.PutUint32(buffer[8:], e.Checksum)
		binary.LittleEndian.PutUint32(buffer[12:], e.check(l.salt, position))
		position++
		_, err := w.Write(buffer[:])
		return err
	})
	if err != nil || l.dense {
		return err
	}
	return entries(func(e Entry) error {
		_, err := w.Write(binary.LittleEndian.AppendUint64(buffer[:0], e.Key))
		return err
	})
}

// table is a mapped table file. Its methods run under vfs.Guard.
type table struct {
	layout
	file    *File
	entries [][2]uint64
	keys    []uint64
	text    []byte
}

func openTable(f *File, l layout) (table, error) {
	data := f.Mapped
	if err := f.CheckPresent(); err != nil {
		return table{}, err
	}
	if int64(len(data)) != l.fileBytes() {
		return table{}, f.Damaged("the file has %d bytes, expected %d", len(data), l.fileBytes())
	}
	matches := false
	_ = vfs.Guard(func() error { // a fault leaves matches false
		matches = bytes.HasPrefix(data, l.header)
		return nil
	})
	if !matches {
		return table{}, f.Damaged("the header is wrong, or belongs to another store or segment")
	}
	keys, text := HeaderBytes+l.Length*EntryBytes, int64(len(data))-l.textBytes
	return table{
		layout: l, file: f,
		entries: view.As[[2]uint64](data[HeaderBytes:keys]),
		keys:    view.As[uint64](data[keys:text]),
		text:    data[text:],
	}, nil
}

// OffsetAt returns the unchecked offset at a position.
func (t *table) OffsetAt(position int) int64 { return Place(t.entries[position][0]).Offset() }

// Key returns the unchecked key at a position.
func (t *table) Key(position int) uint64 {
	if t.dense {
		return t.first + uint64(position)
	}
	return t.keys[position]
}

// At returns the entry at a position.
func (t *table) At(position int) (Entry, error) {
	words := &t.entries[position]
	second := words[1]
	e := Entry{t.Key(position), Place(words[0]), uint32(second)}
	if e.check(t.salt, position) != uint32(second>>32) {
		return e, t.DamagedEntry(position)
	}
	return e, nil
}

// IDAt returns the id at a position of a location table. A dense table needs no entry for that, so a
// document can still be named when its entry is damaged.
func (t *table) IDAt(position int) (int64, error) {
	if t.dense {
		return int64(t.Key(position)), nil
	}
	e, err := t.At(position)
	return int64(e.Key), err
}

func (t *table) DamagedEntry(position int) error {
	return t.file.Damaged("entry %d fails its check", position)
}

// guess returns where a key within the table's bounds would be if the keys were evenly spread, as
// ids and hashes tend to be. In a dense table it is exact.
func (t *table) guess(key uint64) int {
	if t.dense {
		return int(key - t.first)
	}
	return int(float64(key-t.first) / (float64(t.last-t.first) + 1) * float64(t.Length-1))
}

// Touch loads the memory where the search for each id starts. A lookup is too long for the processor to
// overlap its cache miss with the next lookup's; this loop is short enough.
func (t *table) Touch(ids []int64) {
	var sum uint64
	for _, id := range ids {
		if key := uint64(id); key-t.first <= t.last-t.first {
			position := t.guess(key)
			sum += t.entries[position][0] + t.Key(position)
		}
	}
	runtime.KeepAlive(sum)
}

// Seek returns the first position whose key is at least key, which lies within the table's bounds. The
// search reads unchecked keys. Its answer is right if the keys on both sides of it are sound, so Seek
// checks the key before the position. The caller checks the key at the position, by reading its entry.
func (t *table) Seek(key uint64) (int, error) {
	high := t.guess(key)
	if t.dense {
		return high, nil
	}
	// Widen until keys[low] < key <= keys[high]. This touches fewer pages than bisecting the whole.
	low := high - 1
	for step := 1; low >= 0 && t.keys[low] >= key; step *= 4 {
		low, high = max(low-step, -1), low
	}
	for step := 1; high < t.Length && t.keys[high] < key; step *= 4 {
		low, high = high, min(high+step, t.Length)
	}
	for high-low > 1 {
		if middle := (low + high) / 2; t.keys[middle] < key {
			low = middle
		} else {
			high = middle
		}
	}
	if low < 0 || high < t.Length && t.keys[high] == key {
		return high, nil // keys are unique, so an exact match needs no second witness
	}
	_, err := t.At(low)
	return high, err
}

// Mix scrambles a number cheaply. Tables use it for their checks, and samplers as a fixed random source.
func Mix(x uint64) uint64 {
	high, low := bits.Mul64(x, 0x9e3779b97f4a7c15)
	return high ^ low
}
