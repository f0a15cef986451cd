package tensor

import (
	"bytes"
	"io"
	"testing"

	"pgregory.net/rapid"
)

// The formats are tested through package importer, with files that their own
// libraries wrote. Those are too small to span blocks and tiles.
func TestTransposerAtAnyBlockSize(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		shape := rapid.SliceOfN(rapid.Int64Range(1, 12), 3, 3).Draw(t, "shape")
		var want []byte
		file := make([]byte, 2*shape[0]*shape[1]*shape[2])
		for n := range int64(len(file) / 2) {
			i, j, k := n/shape[2]/shape[1], n/shape[2]%shape[1], n%shape[2]
			want = append(want, byte(n), byte(n>>8))
			copy(file[2*(i+shape[0]*(j+shape[1]*k)):], want[2*n:])
		}
		a := &Array{Type: Type{Float, 2}, Shape: shape, size: int64(len(file))}
		r, err := newTransposer(bytes.NewReader(file), a, rapid.Int64Range(1, 2000).Draw(t, "block"))
		if err != nil {
			t.Fatal(err)
		}
		if got, err := io.ReadAll(r); err != nil || !bytes.Equal(got, want) {
			t.Fatalf("got %v, %v\nwant %v", got, err, want)
		}
	})
}
