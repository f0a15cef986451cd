package base

import (
	"cmp"
	"iter"
	"unsafe"

	"github.com/gdsembed/gdsembed/internal/half"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/internal/view"
	"github.com/x448/float16"
)

// Matrix is rows of little-endian floats in one flat buffer, at any alignment. A matrix whose Width
// is 0 is absent.
type Matrix struct {
	Values []byte
	Width  int
	Half   bool // the values are fp16, and otherwise fp32
}

func (m Matrix) valueBytes() int {
	if m.Half {
		return half.Bytes
	}
	return view.Size[float32]()
}

// Rows is the number of whole rows.
func (m Matrix) Rows() int { return len(m.Values) / max(m.Width*m.valueBytes(), 1) }

func (m Matrix) slice(first, rows int) Matrix {
	rowBytes := m.Width * m.valueBytes()
	m.Values = m.Values[first*rowBytes:][:rows*rowBytes]
	return m
}

func (m Matrix) check(part string) error {
	if m.Width < 0 || m.Width > MaxWidth {
		return invalid.Errorf("%s has width %d, and the limit is %d", part, m.Width, MaxWidth)
	}
	if m.Rows()*m.Width*m.valueBytes() != len(m.Values) {
		return invalid.Errorf("%s has %d bytes, which are not whole rows of width %d", part, len(m.Values), m.Width)
	}
	return nil
}

// valuesAs returns the matrix's own memory as a slice of T, or a copy if that memory is misaligned.
func valuesAs[T any](m Matrix) []T {
	if uintptr(unsafe.Pointer(unsafe.SliceData(m.Values)))%uintptr(view.Size[T]()) == 0 {
		return view.As[T](m.Values)
	}
	values := make([]T, len(m.Values)/view.Size[T]())
	copy(view.Bytes(values), m.Values)
	return values
}

// Singles returns the values in fp32. The result may share the matrix's memory.
func (m Matrix) Singles() []float32 {
	if !m.Half {
		return valuesAs[float32](m)
	}
	values := make([]float32, len(m.Values)/half.Bytes)
	half.Widen(values, m.Values)
	return values
}

// Halves returns the values in fp16, or ErrInvalid for a value that is not finite in fp16. The result
// may share the matrix's memory.
func (m Matrix) Halves() ([]float16.Float16, error) {
	if !m.Half {
		return Halves(nil, m.Singles())
	}
	values := valuesAs[float16.Float16](m)
	if i := FirstNonFinite(values); i >= 0 {
		return nil, errBeyondHalf(i, values[i].Float32())
	}
	return values, nil
}

// Vectors holds the embeddings of some queries or documents, which it calls items.
type Vectors struct {
	CLS Matrix // one row for each item
	BOW Matrix // the first item's tokens, then the second's, and so on
	// Lengths has each item's number of tokens. It is empty if BOW is absent.
	Lengths []int32
}

// Len is the number of items.
func (v Vectors) Len() int { return max(v.CLS.Rows(), len(v.Lengths)) }

// Check fails unless the buffers, the widths and the lengths agree with each other.
func (v Vectors) Check() error {
	if err := cmp.Or(v.CLS.check("cls"), v.BOW.check("bow")); err != nil {
		return err
	}
	if v.CLS.Width > 0 && v.BOW.Width > 0 && v.CLS.Rows() != len(v.Lengths) || v.BOW.Width == 0 && len(v.Lengths) > 0 {
		return invalid.Errorf("cls has %d rows, and there are %d lengths for a bow of width %d", v.CLS.Rows(), len(v.Lengths), v.BOW.Width)
	}
	return checkLengths(v.Lengths, v.BOW.Rows(), "rows of bow")
}

// Items yields each item as a Vectors of its own, in the same memory. Check must have passed.
func (v Vectors) Items() iter.Seq2[int, Vectors] {
	return func(yield func(int, Vectors) bool) {
		firstRow := 0
		for i := range v.Len() {
			item := Vectors{CLS: v.CLS.slice(i, 1)}
			if v.BOW.Width > 0 {
				item.BOW, item.Lengths = v.BOW.slice(firstRow, int(v.Lengths[i])), v.Lengths[i:i+1]
				firstRow += int(v.Lengths[i])
			}
			if !yield(i, item) {
				return
			}
		}
	}
}

// Append copies items to the end of v. Unless v is empty, both must have the same widths and precision.
func (v *Vectors) Append(items Vectors) {
	items.CLS.Values = append(v.CLS.Values, items.CLS.Values...)
	items.BOW.Values = append(v.BOW.Values, items.BOW.Values...)
	items.Lengths = append(v.Lengths, items.Lengths...)
	*v = items
}
