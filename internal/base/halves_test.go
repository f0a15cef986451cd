package base

import (
	"slices"
	"testing"

	"github.com/x448/float16"
)

func TestANonFiniteValueIsFoundAtEveryPosition(t *testing.T) {
	const largest = float16.Float16(0xfbff) // −65504
	finite := slices.Repeat([]float16.Float16{largest}, 53)
	if got := FirstNonFinite(finite); got != -1 {
		t.Errorf("among finite values, found position %d", got)
	}
	for position := range finite {
		for _, bad := range []float16.Float16{float16.NaN(), float16.Inf(1), float16.Inf(-1)} {
			values := slices.Clone(finite)
			values[position], values[len(values)-1] = bad, bad
			if got := FirstNonFinite(values); got != position {
				t.Errorf("%v at position %d was found at %d", bad, position, got)
			}
		}
	}
}
