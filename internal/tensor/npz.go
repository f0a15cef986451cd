package tensor

import (
	"archive/zip"
	"fmt"
	"io"
	"math"
	"path"
	"strings"
)

// maxDeflateRatio is the most that deflate can shrink data, rounded up.
const maxDeflateRatio = 1100

func (a *Array) readNPZ(r io.ReaderAt, size int64, name string) error {
	archive, err := zip.NewReader(r, size)
	if err != nil {
		return fmt.Errorf("the .npz file is truncated or damaged: %w", err)
	}
	members := map[string]*zip.File{}
	var names []string
	for _, member := range archive.File {
		if path.Base(member.Name) == "data.pkl" {
			return a.errPickle()
		}
		if name, ok := strings.CutSuffix(member.Name, ".npy"); ok {
			members[name], names = member, append(names, name)
		}
	}
	if name, err = a.choose(names, name); err != nil {
		return err
	}
	member := members[name]
	if member.UncompressedSize64/maxDeflateRatio > uint64(size) || member.UncompressedSize64 > math.MaxInt64 {
		return fmt.Errorf("the archive claims %d bytes, which a file of %d cannot hold", member.UncompressedSize64, size)
	}
	data, err := member.Open()
	if err != nil {
		return err
	}
	defer data.Close()
	a.member = member.Name
	return a.readNPY(data, int64(member.UncompressedSize64))
}

// openMember returns the elements of an array in a .npz file. Their checksum is
// verified when the reader reaches its end.
func (a *Array) openMember(r io.ReaderAt, size int64) (io.Reader, error) {
	archive, err := zip.NewReader(r, size)
	if err != nil {
		return nil, err
	}
	data, err := archive.Open(a.member)
	if err != nil {
		return nil, err
	}
	_, err = io.CopyN(io.Discard, data, a.offset)
	return data, err
}
