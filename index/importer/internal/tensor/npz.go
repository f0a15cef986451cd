package tensor

import (
	"archive/zip"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"path"
	"strings"

	"github.com/gdsembed/gdsembed/index/importer/internal/foreign"
)

// maxDeflateRatio is the most that deflate can shrink data, rounded up.
const maxDeflateRatio = 1100

func (a *Array) npzContents(r io.ReaderAt, size int64) (contents, error) {
	archive, err := zip.NewReader(r, size)
	if err != nil {
		return contents{}, fmt.Errorf("the .npz file is truncated or damaged: %w", err)
	}
	members, names := map[string]*zip.File{}, []string{}
	for _, member := range archive.File {
		if path.Base(member.Name) == "data.pkl" {
			return contents{}, foreign.Torch(a.path)
		}
		if name, ok := strings.CutSuffix(member.Name, ".npy"); ok {
			members[name], names = member, append(names, name)
		}
	}
	if len(names) == 0 {
		err = cmp.Or(foreign.Explain(a.path), errors.New("the archive holds no arrays"))
	}
	return contents{names, func(a *Array, name string) error { return a.readMember(members[name], size) }}, err
}

func (a *Array) readMember(member *zip.File, size int64) error {
	if member.UncompressedSize64/maxDeflateRatio > uint64(size) || member.UncompressedSize64 > math.MaxInt64 {
		return fmt.Errorf("the archive claims %d bytes, which a file of %d cannot hold", member.UncompressedSize64, size)
	}
	data, err := member.Open()
	if err != nil {
		return err
	}
	defer data.Close()
	a.member, a.zipped = member.Name, member
	return a.readNPY(data, int64(member.UncompressedSize64))
}

// openMember returns the elements of an array in a .npz file. Their checksum is
// verified when the reader reaches its end.
func (a *Array) openMember(r io.ReaderAt, size int64) (io.Reader, error) {
	member := a.zipped
	if member == nil {
		archive, err := zip.NewReader(r, size)
		if err != nil {
			return nil, err
		}
		// The archive's own Open takes only names that are clean paths.
		for _, file := range archive.File {
			if file.Name == a.member {
				member = file
			}
		}
	}
	if member == nil {
		return nil, errors.New("the array has left the archive")
	}
	data, err := member.Open()
	if err != nil {
		return nil, err
	}
	_, err = io.CopyN(io.Discard, data, a.offset)
	return data, err
}
