package store

import (
	"bytes"
	"encoding/binary"
	"io"
	"math/bits"
	"runtime"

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
	headerBytes = 48
	entryBytes  = 16
	keyBytes    = 8
)

// place is a 48-bit offset above a 16-bit count.
type place uint64

// tombstone is the place of a deleted document.
const tombstone = place(1<<48-1) << 16

func placeOf(offset int64, count int) place { return place(offset)<<16 | place(count) }
func (p place) offset() int64               { return int64(p >> 16) }
func (p place) count() int                  { return int(uint16(p)) }

type entry struct {
	key      uint64
	place    place
	checksum uint32
}

// check must be cheap, because every lookup computes it. A CRC would cost a call.
func (e entry) check(salt uint64, position int) uint32 {
	h := mix(salt ^ e.key)
	h = mix(h ^ uint64(e.place))
	return uint32(mix(h ^ (uint64(position)<<32 | uint64(e.checksum))))
}

func mix(x uint64) uint64 {
	high, low := bits.Mul64(x, 0x9e3779b97f4a7c15)
	return high ^ low
}

// layout is everything about a table file that the manifest fixes.
type layout struct {
	header      []byte
	salt        uint64
	length      int
	dense       bool
	first, last uint64 // bounds of the keys
	textBytes   int64
}

func newLayout(magic string, store uuid.UUID, meta segmentMeta) layout {
	header := append([]byte(magic), store[:]...)
	header = binary.LittleEndian.AppendUint64(header, meta.Number)
	header = binary.LittleEndian.AppendUint64(header, uint64(meta.Entries))
	header = binary.LittleEndian.AppendUint32(header, tableFormat)
	sum := checksum(header)
	return layout{
		header: binary.LittleEndian.AppendUint32(header, sum),
		salt:   1<<63 | uint64(sum), // no id cancels it, so zeroed pages fail their checks
		length: int(meta.Entries),
	}
}

func tableLayout(store uuid.UUID, meta segmentMeta) layout {
	l := newLayout(tableMagic, store, meta)
	l.dense, l.first, l.last = meta.dense(), uint64(meta.FirstID), uint64(meta.LastID)
	return l
}

func (l layout) fileBytes() int64 {
	each := entryBytes
	if !l.dense {
		each += keyBytes
	}
	return headerBytes + int64(l.length*each) + l.textBytes
}

// write writes a table up to its text. It calls entries once for each section.
func (l layout) write(w io.Writer, entries func(visit func(entry) error) error) error {
	if _, err := w.Write(l.header); err != nil {
		return err
	}
	var buffer [entryBytes]byte
	position := 0
	err := entries(func(e entry) error {
		binary.LittleEndian.PutUint64(buffer[:], uint64(e.place))
		binary.LittleEndian.PutUint32(buffer[8:], e.checksum)
		binary.LittleEndian.PutUint32(buffer[12:], e.check(l.salt, position))
		position++
		_, err := w.Write(buffer[:])
		return err
	})
	if err != nil || l.dense {
		return err
	}
	return entries(func(e entry) error {
		_, err := w.Write(binary.LittleEndian.AppendUint64(buffer[:0], e.key))
		return err
	})
}

// table is a mapped table file. Its methods run under guard.
type table struct {
	layout
	file    *openFile
	entries [][2]uint64
	keys    []uint64
	text    []byte
}

func openTable(f *openFile, l layout) (table, error) {
	data := f.mapped
	if err := f.checkPresent(); err != nil {
		return table{}, err
	}
	if int64(len(data)) != l.fileBytes() {
		return table{}, f.damaged("the file has %d bytes, expected %d", len(data), l.fileBytes())
	}
	matches := false
	_ = guard(func() error { // a fault leaves matches false
		matches = bytes.HasPrefix(data, l.header)
		return nil
	})
	if !matches {
		return table{}, f.damaged("the header is wrong, or belongs to another store or segment")
	}
	keys, text := headerBytes+l.length*entryBytes, int64(len(data))-l.textBytes
	return table{
		layout: l, file: f,
		entries: view.As[[2]uint64](data[headerBytes:keys]),
		keys:    view.As[uint64](data[keys:text]),
		text:    data[text:],
	}, nil
}

// offsetAt returns the unchecked offset at a position.
func (t *table) offsetAt(position int) int64 { return place(t.entries[position][0]).offset() }

// key returns the unchecked key at a position.
func (t *table) key(position int) uint64 {
	if t.dense {
		return t.first + uint64(position)
	}
	return t.keys[position]
}

// at returns the entry at a position.
func (t *table) at(position int) (entry, error) {
	words := &t.entries[position]
	second := words[1]
	e := entry{t.key(position), place(words[0]), uint32(second)}
	if e.check(t.salt, position) != uint32(second>>32) {
		return e, t.damagedEntry(position)
	}
	return e, nil
}

// idAt returns the id at a position of a location table. In a dense one that needs no entry, so a
// document can still be named when its entry is damaged.
func (t *table) idAt(position int) (int64, error) {
	if t.dense {
		return int64(t.key(position)), nil
	}
	e, err := t.at(position)
	return int64(e.key), err
}

func (t *table) damagedEntry(position int) error {
	return t.file.damaged("entry %d fails its check", position)
}

// guess returns where a key within the table's bounds would be if the keys were evenly spread, as
// ids and hashes tend to be. In a dense table it is exact.
func (t *table) guess(key uint64) int {
	if t.dense {
		return int(key - t.first)
	}
	return int(float64(key-t.first) / (float64(t.last-t.first) + 1) * float64(t.length-1))
}

// touch loads the memory where the search for each id starts. A lookup is too long for the
// processor to overlap its cache miss with the next one's; this loop is short enough.
func (t *table) touch(ids []int64) {
	var sum uint64
	for _, id := range ids {
		if key := uint64(id); key-t.first <= t.last-t.first {
			position := t.guess(key)
			sum += t.entries[position][0] + t.key(position)
		}
	}
	runtime.KeepAlive(sum)
}

// seek returns the first position whose key is at least key, which lies within the table's bounds.
// The search reads unchecked keys. Its answer is right if the keys on both sides of it are sound,
// so seek checks the one before and the caller checks the other by reading its entry.
func (t *table) seek(key uint64) (int, error) {
	high := t.guess(key)
	if t.dense {
		return high, nil
	}
	// Widen until keys[low] < key <= keys[high]. This touches fewer pages than bisecting the whole.
	low := high - 1
	for step := 1; low >= 0 && t.keys[low] >= key; step *= 4 {
		low, high = max(low-step, -1), low
	}
	for step := 1; high < t.length && t.keys[high] < key; step *= 4 {
		low, high = high, min(high+step, t.length)
	}
	for high-low > 1 {
		if middle := (low + high) / 2; t.keys[middle] < key {
			low = middle
		} else {
			high = middle
		}
	}
	if low < 0 || high < t.length && t.keys[high] == key {
		return high, nil // keys are unique, so an exact match needs no second witness
	}
	_, err := t.at(low)
	return high, err
}
