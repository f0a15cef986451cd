package decode

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/internal/codec"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/internal/view"
	"github.com/x448/float16"
)

// The codes are random bytes, and the scales are of every finite size, so some values are clamped.
func TestEveryDeviceDecodesToTheCodecsBits(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *device.Device) {
		r := rand.New(rand.NewPCG(1, 2))
		for _, name := range codec.Names()[1:] {
			for i, width := range []int{5, 8, 48, 96, 128, 130, 8191, 8192} {
				e, err := codec.Lookup(name)
				dt.Check(t, err)
				c := codec.New(e, 0, width, r.Uint64(), dt.RandomHalves(r, width))
				longest := min(600, 3+30_000/width)
				padTo := longest * (i % 2)
				var source []byte
				var records []Record
				want := make([]float16.Float16, 0, 4*longest*width)
				for _, tokens := range []int{1, 0, longest, 2} {
					start, rows := len(source), make([]float16.Float16, max(tokens, padTo)*width)
					records = append(records, Record{int64(start), int64(len(want) / width), int64(tokens)})
					source = append(source, dt.RandomBytes(r, tokens*c.CodeBytes)...)
					for range tokens {
						source = append(source, byte(r.Uint32()), byte(r.IntN(0x7c)|r.IntN(2)<<7))
					}
					c.Decode(rows[:tokens*width], source[start:], new(codec.Scratch))
					want = append(want, rows...)
				}
				d, err := New(dev, c)
				dt.Check(t, err)
				matrix := dt.Poisoned(t, dev, int64(2*len(want)+6))
				dt.Check(t, d.Decode(dt.Upload(t, dev, source), matrix, records, padTo))
				dt.Equal(t, fmt.Sprint(name, " at width ", width), matrix, append(view.Bytes(want), bytes.Repeat([]byte{dt.Poison}, 6)...))
				dt.Check(t, d.Close())
			}
		}
	})
}
