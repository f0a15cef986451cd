// Package npy reads the header of NumPy's .npy format, versions 1 to 3, and
// writes arrays in it.
//
//	"\x93NUMPY" | major | minor | length (2 bytes in version 1, else 4) | dict | elements
//
// The dict is a Python literal, such as
// {'descr': '<f2', 'fortran_order': False, 'shape': (1000, 128), }.
package npy

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
)

// Magic begins every .npy file.
const Magic = "\x93NUMPY"

// maxDict is far more than an array of plain numbers needs.
const maxDict = 1 << 16

// Header describes the elements that follow it.
type Header struct {
	Descr   string // NumPy's name for the element type, such as "<f2"
	Fortran bool   // the first index varies fastest
	Shape   []int64
	Size    int64 // of the header itself, in bytes
}

var (
	descrEntry   = regexp.MustCompile(`['"]descr['"]\s*:\s*(?:['"]([^'"]*)['"]|\[)`)
	fortranEntry = regexp.MustCompile(`['"]fortran_order['"]\s*:\s*(True|False)`)
	shapeEntry   = regexp.MustCompile(`['"]shape['"]\s*:\s*\(([^)]*)\)`)
)

// ReadHeader reads up to the first element.
func ReadHeader(r io.Reader) (Header, error) {
	var start [len(Magic) + 2]byte
	if err := readFull(r, start[:]); err != nil {
		return Header{}, err
	}
	if string(start[:len(Magic)]) != Magic {
		return Header{}, errors.New("not a .npy file")
	}
	major, lengthBytes := start[len(Magic)], 4
	if major < 1 || major > 3 {
		return Header{}, fmt.Errorf(".npy version %d is unknown; expected 1 to 3", major)
	} else if major == 1 {
		lengthBytes = 2
	}
	var length [4]byte
	if err := readFull(r, length[:lengthBytes]); err != nil {
		return Header{}, err
	}
	n := binary.LittleEndian.Uint32(length[:])
	if n > maxDict {
		return Header{}, fmt.Errorf("the .npy header claims %d bytes; expected at most %d", n, maxDict)
	}
	dict := make([]byte, n)
	if err := readFull(r, dict); err != nil {
		return Header{}, err
	}
	h, err := parseDict(string(dict))
	h.Size = int64(len(start) + lengthBytes + len(dict))
	return h, err
}

func readFull(r io.Reader, p []byte) error {
	_, err := io.ReadFull(r, p)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("the file is truncated inside its .npy header")
	}
	return err
}

func parseDict(dict string) (Header, error) {
	descr := descrEntry.FindStringSubmatch(dict)
	fortran := fortranEntry.FindStringSubmatch(dict)
	shape := shapeEntry.FindStringSubmatch(dict)
	if descr == nil || fortran == nil || shape == nil {
		return Header{}, fmt.Errorf("the .npy header is damaged: %.80q", strings.TrimSpace(dict))
	}
	if descr[1] == "" {
		return Header{}, errors.New("the array is structured; save each of its fields as an array of its own")
	}
	h := Header{Descr: descr[1], Fortran: fortran[1] == "True"}
	for _, text := range strings.Fields(strings.ReplaceAll(shape[1], ",", " ")) {
		// Python 2 wrote long integers with an L.
		n, err := strconv.ParseInt(strings.TrimSuffix(text, "L"), 10, 64)
		if err != nil || n < 0 {
			return Header{}, fmt.Errorf("the .npy header has the impossible dimension %.40q", text)
		}
		h.Shape = append(h.Shape, n)
	}
	return h, nil
}
