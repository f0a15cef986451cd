// Package tensor streams arrays out of .npy, .npz and safetensors files.
//
// Whatever its file's layout, an array is read in C order and little-endian.
// No size that a file claims is allocated or believed before it has been
// checked against the file's length.
package tensor

import (
	"archive/zip"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gdsembed/gdsembed/index/importer/internal/foreign"
	"github.com/gdsembed/gdsembed/internal/npy"
)

// Array describes an array in a file. It holds no descriptor, so a corpus may
// have more shards than a process may have open files.
type Array struct {
	Name  string // FILE or FILE:NAME, for messages
	Type  Type
	Shape []int64

	path      string
	member    string    // within a .npz file
	zipped    *zip.File // that member, while Each has the archive open
	offset    int64     // of the first element, in the file or member
	size      int64     // of all elements, in bytes
	bigEndian bool
	fortran   bool
}

const (
	zipMagic = "PK"
	// maxDimensions is more than any caller accepts, and keeps messages short.
	maxDimensions = 8
)

// Extensions lists the file types that Stat reads, and then the types of
// pickle that it explains how to convert.
var Extensions = []string{".npy", ".npz", ".safetensors", ".pt", ".pth", ".pkl", ".pickle"}

// Is reports whether the file at path is meant as an array, not as text.
func Is(path string) bool {
	if slices.Contains(Extensions, strings.ToLower(filepath.Ext(path))) {
		return true
	}
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	var start [len(npy.Magic)]byte
	_, err = io.ReadFull(f, start[:])
	return err == nil && string(start[:]) == npy.Magic
}

// Stat reads an array's header. name may be empty if the file holds one array.
func Stat(path, name string) (*Array, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	a := &Array{Name: path, path: path}
	if err := a.find(f, name); err != nil {
		return nil, fmt.Errorf("%s: %w", a.Name, err)
	}
	a.zipped = nil
	return a, nil
}

// contents are the arrays of a file, in its own order. read fills in an array's description.
type contents struct {
	names []string
	read  func(a *Array, name string) error
}

func (a *Array) find(f *os.File, name string) error {
	all, err := a.identify(f)
	if err != nil {
		return err
	}
	if all.names == nil && name != "" {
		return fmt.Errorf("the file has no named arrays; leave out %q", ":"+name)
	}
	if all.names != nil {
		if name, err = a.choose(all.names, name); err != nil {
			return err
		}
	}
	return all.read(a, name)
}

// Names lists the arrays of a .npz or safetensors file. It returns nil for any other file.
func Names(path string) []string {
	f, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer f.Close()
	all, _ := (&Array{path: path}).identify(f) // Stat reports any fault
	return all.names
}

// Each visits the named arrays of a .npz or safetensors file. An array can be opened only during its visit.
func Each(path string, visit func(name string, a *Array) error) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	all, err := (&Array{path: path}).identify(f)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	for _, name := range all.names {
		a := &Array{Name: path + ":" + name, path: path}
		if err := all.read(a, name); err != nil {
			return fmt.Errorf("%s: %w", a.Name, err)
		}
		if err := visit(name, a); err != nil {
			return err
		}
	}
	return nil
}

func (a *Array) identify(f *os.File) (contents, error) {
	info, err := f.Stat()
	if err != nil {
		return contents{}, err
	}
	var start [9]byte
	n, err := f.ReadAt(start[:], 0)
	switch {
	case err != nil && !errors.Is(err, io.EOF):
	case n == 0:
		err = errors.New("the file is empty")
	case bytes.HasPrefix(start[:], []byte(npy.Magic)):
		return contents{read: func(a *Array, _ string) error { return a.readNPY(f, info.Size()) }}, nil
	// Safetensors begins with a length, whose low bytes may equal any magic.
	case start[7] == 0 && start[8] == '{':
		return safetensorsContents(f, info.Size())
	case bytes.HasPrefix(start[:], []byte(zipMagic)):
		return a.npzContents(f, info.Size())
	default:
		err = cmp.Or(foreign.Explain(a.path), fmt.Errorf("not a .npy, .npz or safetensors file: it begins with %q", start[:n]))
	}
	return contents{}, err
}

// readNPY reads the header of a .npy file of that many bytes.
func (a *Array) readNPY(r io.Reader, size int64) error {
	h, err := npy.ReadHeader(r)
	if err != nil {
		return err
	}
	if strings.HasSuffix(h.Descr, "O") {
		return foreign.Objects(a.path, strings.TrimSuffix(a.member, ".npy"))
	}
	if a.Type, a.bigEndian, err = parseDescr(h.Descr); err != nil {
		return err
	}
	a.Shape, a.fortran, a.offset = h.Shape, h.Fortran && len(h.Shape) > 1, h.Size
	return a.checkSize(size - h.Size)
}

// checkSize compares the shape with the bytes that the file has for it.
func (a *Array) checkSize(have int64) error {
	if len(a.Shape) > maxDimensions {
		return fmt.Errorf("the array has %d dimensions; expected at most 3", len(a.Shape))
	}
	// A zero dimension is left out at first, so that no product of the others overflows either.
	a.size = int64(a.Type.Size)
	for _, n := range a.Shape {
		if n < 0 || n > math.MaxInt64/a.size {
			return fmt.Errorf("the header claims the impossible shape %v", a.Shape)
		}
		a.size *= max(n, 1)
	}
	if slices.Contains(a.Shape, 0) {
		a.size = 0
	}
	if have < a.size {
		return fmt.Errorf("the file is truncated at row %d: shape %v of %v needs %d bytes, and it has %d",
			a.rowAt(have), a.Shape, a.Type, a.size, have)
	}
	if have > a.size {
		return fmt.Errorf("%d bytes follow the array of shape %v; save each array to a file of its own", have-a.size, a.Shape)
	}
	return nil
}

// rowAt returns the first row that is incomplete in that many bytes.
func (a *Array) rowAt(offset int64) int64 {
	if len(a.Shape) == 0 || a.size == 0 || a.fortran {
		return 0
	}
	return max(offset, 0) / (a.size / a.Shape[0])
}

// choose picks the array called name, or the file's only array.
func (a *Array) choose(names []string, name string) (string, error) {
	names = slices.Sorted(slices.Values(names))
	switch {
	case name == "" && len(names) == 1:
		name = names[0]
	case name == "":
		return "", fmt.Errorf("the file holds %d arrays; name one as FILE:NAME from %s", len(names), list(names))
	case !slices.Contains(names, name):
		return "", fmt.Errorf("no array is called %q; the file holds %s", name, list(names))
	}
	a.Name += ":" + name
	return name, nil
}

func list(names []string) string {
	const most = 20
	if len(names) > most {
		return fmt.Sprintf("%.60q and %d more", names[:most], len(names)-most)
	}
	return fmt.Sprintf("%.60q", names)
}
