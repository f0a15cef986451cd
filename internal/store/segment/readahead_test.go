package segment

import (
	"bytes"
	"crypto/rand"
	"os"
	"path/filepath"
	"testing"

	"github.com/gdsembed/gdsembed/internal/directio"
)

func TestReadAheadStreamsAWholeFileAndNoMore(t *testing.T) {
	for _, size := range []int{1, directio.Block, windowBytes, (windows+1)*windowBytes + 5} {
		want, path := make([]byte, size), filepath.Join(t.TempDir(), "data")
		rand.Read(want)
		if err := os.WriteFile(path, want, 0o666); err != nil {
			t.Fatal(err)
		}
		handle, err := os.Open(path)
		if err != nil {
			t.Fatal(err)
		}
		defer handle.Close()
		ahead := NewReadAhead(&File{Handle: handle}, int64(size))
		if ahead == nil {
			t.Skip("the folder for temporary files has no direct IO")
		}
		defer ahead.Close()
		const step = 1_000_003 // so that reads straddle the windows
		got := make([]byte, size)
		for offset := 0; offset < size; offset += step {
			if !ahead.read(got[offset:min(offset+step, size)], int64(offset)) {
				t.Fatalf("a file of %d bytes ended before byte %d", size, offset+step)
			}
		}
		if !bytes.Equal(got, want) {
			t.Errorf("a file of %d bytes was read wrongly", size)
		}
		if ahead.read(make([]byte, 2), int64(size-1)) {
			t.Errorf("a file of %d bytes was read past its end", size)
		}
	}
}
