// Package devicetest lets one test run on the host and, in the cuda build, on the real GPU.
package devicetest

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/gdsembed/gdsembed/device"
	"github.com/x448/float16"
)

// Poison fills outputs before a test, so that bytes which nothing wrote are noticed.
const Poison = 0xA5

// Specs are the devices under test. The cuda build fails without a GPU and never skips it.
var Specs = []string{"cpu"}

// Last is the GPU in the cuda build, and the host otherwise.
func Last() string { return Specs[len(Specs)-1] }

// Each runs test once for each device, and checks that it freed what it allocated.
func Each(t *testing.T, test func(t *testing.T, dev *device.Device)) {
	for _, spec := range Specs {
		t.Run(spec, func(t *testing.T) { test(t, Open(t, spec)) })
	}
}

// Open opens a device until the end of the test.
func Open(tb testing.TB, spec string) *device.Device {
	dev, err := device.Open(spec)
	Check(tb, err)
	tb.Cleanup(func() {
		if left := dev.Allocated(); left != 0 && !tb.Failed() {
			tb.Errorf("%d bytes were never freed", left)
		}
		Check(tb, dev.Close())
	})
	return dev
}

// Check ends the test on an error.
func Check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// Alloc returns a buffer that lasts until the end of the test.
func Alloc(tb testing.TB, dev *device.Device, size int64) device.Buffer {
	tb.Helper()
	b, err := dev.Alloc(size)
	Check(tb, err)
	tb.Cleanup(func() { Check(tb, b.Free()) })
	return b
}

// Upload returns a buffer that holds data.
func Upload(tb testing.TB, dev *device.Device, data []byte) device.Buffer {
	tb.Helper()
	b := Alloc(tb, dev, int64(len(data)))
	Check(tb, b.Upload(data))
	return b
}

// Poisoned returns a buffer full of Poison.
func Poisoned(tb testing.TB, dev *device.Device, size int64) device.Buffer {
	tb.Helper()
	return Upload(tb, dev, bytes.Repeat([]byte{Poison}, int(size)))
}

// Download returns a buffer's contents.
func Download(tb testing.TB, b device.Buffer) []byte {
	tb.Helper()
	data := make([]byte, b.Size())
	Check(tb, b.Download(data))
	return data
}

// Equal ends the test unless b holds exactly want.
func Equal(tb testing.TB, what string, b device.Buffer, want []byte) {
	tb.Helper()
	got := Download(tb, b)
	if len(got) != len(want) {
		tb.Fatalf("%s: %d bytes, want %d", what, len(got), len(want))
	}
	if bytes.Equal(got, want) {
		return
	}
	for i := range got {
		if got[i] != want[i] {
			tb.Fatalf("%s: byte %d of %d is %#x, want %#x", what, i, len(got), got[i], want[i])
		}
	}
}

// RandomBytes returns n seeded random bytes.
func RandomBytes(r *rand.Rand, n int) []byte {
	data := make([]byte, n)
	for i := range data {
		data[i] = byte(r.Uint32())
	}
	return data
}

// RandomHalves returns n seeded values between -1 and 1.
func RandomHalves(r *rand.Rand, n int) []float16.Float16 {
	values := make([]float16.Float16, n)
	for i := range values {
		values[i] = float16.Fromfloat32(2*r.Float32() - 1)
	}
	return values
}

// CopyBandwidth measures the floor for a kernel that is bound by memory: the bytes a second, read
// plus written, of a 1 GiB copy within the GPU. It skips the benchmark on the host.
func CopyBandwidth(b *testing.B, dev *device.Device) float64 {
	const size, rounds = 1 << 30, 10
	if !dev.IsGPU() {
		b.Skip("measures a GPU: build with the cuda tag")
	}
	stream, err := dev.NewStream()
	Check(b, err)
	defer stream.Close()
	from, to := Alloc(b, dev, size), Alloc(b, dev, size)
	Check(b, errors.Join(stream.Copy(to, from), stream.Wait()))
	start := time.Now()
	for range rounds {
		Check(b, stream.Copy(to, from))
	}
	Check(b, stream.Wait())
	return 2 * size * rounds / time.Since(start).Seconds()
}
