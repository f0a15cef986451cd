package tensor

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"regexp"
	"strconv"

	"github.com/x448/float16"
)

// Kind is a family of element types.
type Kind string

// The kinds, by NumPy's names.
const (
	Float  Kind = "float"
	BFloat Kind = "bfloat"
	Int    Kind = "int"
	Uint   Kind = "uint"
	Bool   Kind = "bool"
	Bytes  Kind = "bytes" // padded with zeros
	Runes  Kind = "str"   // UTF-32, padded with zeros
)

// maxText bounds one element of an array of strings, in bytes.
const maxText = 1 << 20

// Type is a kind and a size in bytes.
type Type struct {
	Kind Kind
	Size int
}

func (t Type) String() string { return fmt.Sprint(t.Kind, t.Size*8) }

// IsFloat reports whether vectors can be made of t.
func (t Type) IsFloat() bool { return t.Kind == Float || t.Kind == BFloat }

// IsText reports whether t is a kind of string.
func (t Type) IsText() bool { return t.Kind == Bytes || t.Kind == Runes }

func (t Type) valid() bool {
	switch t.Kind {
	case Float:
		return t.Size == 2 || t.Size == 4 || t.Size == 8
	case BFloat:
		return t.Size == 2
	case Bool:
		return t.Size == 1
	case Int, Uint:
		return t.Size == 1 || t.Size == 2 || t.Size == 4 || t.Size == 8
	case Bytes, Runes:
		return t.Size > 0 && t.Size <= maxText
	}
	return false
}

// word is the size of the units that have a byte order.
func (t Type) word() int {
	switch t.Kind {
	case Bytes:
		return 1
	case Runes:
		return 4
	}
	return t.Size
}

func errType(name string) error {
	return fmt.Errorf("the element type %.40q is not supported; save vectors as float16, float32 or float64 (bfloat16 in safetensors), and counts as integers", name)
}

var descrParts = regexp.MustCompile(`^([<>|=]?)([fiubSU])(\d{1,7})$`)

func parseDescr(descr string) (t Type, bigEndian bool, err error) {
	parts := descrParts.FindStringSubmatch(descr)
	if parts == nil {
		return Type{}, false, errType(descr)
	}
	t.Kind = map[string]Kind{"f": Float, "i": Int, "u": Uint, "b": Bool, "S": Bytes, "U": Runes}[parts[2]]
	if t.Size, _ = strconv.Atoi(parts[3]); t.Kind == Runes {
		t.Size *= 4
	}
	if !t.valid() {
		return Type{}, false, errType(descr)
	}
	return t, parts[1] == ">", nil
}

// Text spells out one little-endian element. Whole floats look like integers.
func (t Type) Text(element []byte) string {
	switch t.Kind {
	case Bytes:
		return string(bytes.TrimRight(element, "\x00"))
	case Runes:
		runes := make([]rune, len(element)/4)
		for i := range runes {
			runes[i] = rune(binary.LittleEndian.Uint32(element[4*i:]))
		}
		return string(bytes.TrimRight([]byte(string(runes)), "\x00"))
	case Bool:
		return strconv.FormatBool(element[0] != 0)
	case Uint:
		return strconv.FormatUint(t.bits(element), 10)
	case Int:
		unused := 64 - 8*t.Size
		return strconv.FormatInt(int64(t.bits(element)<<unused)>>unused, 10)
	}
	return strconv.FormatFloat(t.Float(element), 'f', -1, 64)
}

// Flag reports whether an element is 1. ok is false if the element is neither 0 nor 1.
func (t Type) Flag(element []byte) (set, ok bool) {
	value := float64(t.bits(element))
	if t.IsFloat() {
		value = t.Float(element)
	}
	return value == 1, value == 1 || value == 0
}

// AllZero reports whether every float is zero. Negative zeros count, since multiplying by an attention
// mask leaves them.
func (t Type) AllZero(floats []byte) bool {
	for i, b := range floats {
		if b != 0 && (b != 0x80 || i%t.Size != t.Size-1) {
			return false
		}
	}
	return true
}

func (t Type) bits(element []byte) uint64 {
	var word [8]byte
	copy(word[:t.Size], element)
	return binary.LittleEndian.Uint64(word[:])
}

// Float returns the value of one little-endian element of a float type.
func (t Type) Float(element []byte) float64 {
	bits := t.bits(element)
	switch {
	case t.Kind == BFloat:
		return float64(math.Float32frombits(uint32(bits) << 16))
	case t.Size == 2:
		return float64(float16.Frombits(uint16(bits)).Float32())
	case t.Size == 4:
		return float64(math.Float32frombits(uint32(bits)))
	}
	return math.Float64frombits(bits)
}
