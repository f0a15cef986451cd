package half

import (
	"math"
	"testing"

	"github.com/gdsembed/gdsembed/internal/view"
	"github.com/x448/float16"
)

func TestEveryValueAndTieConvertsAsTheScalarCodeDoes(t *testing.T) {
	var all []float16.Float16
	for bits := range 1 << 16 {
		if value := float16.Float16(bits); value.IsFinite() {
			all = append(all, value)
		}
	}
	all = all[:len(all)-3] // leaves a tail
	wide := make([]float32, len(all))
	Widen(wide, view.Bytes(all))
	for i, value := range all {
		if math.Float32bits(wide[i]) != math.Float32bits(value.Float32()) {
			t.Fatalf("%#x widens to %v", value.Bits(), wide[i])
		}
		if i > 0 {
			tie := (wide[i] + wide[i-1]) / 2
			wide = append(wide, tie, math.Nextafter32(tie, 0), 2*tie)
		}
	}
	narrow := make([]float16.Float16, len(wide))
	Narrow(narrow, wide)
	for i, value := range wide {
		if narrow[i] != float16.Fromfloat32(value) {
			t.Fatalf("%v narrows to %#x", value, narrow[i].Bits())
		}
	}
}
