package npy

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
)

func TestWriter(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a.npy")
	w, err := Create[int32](path, 1, 2)
	if err != nil {
		t.Fatal(err)
	}
	if w.Append(1, []int32{1}) == nil {
		t.Error("half a row was accepted")
	}
	if err := errors.Join(w.Append(1, []int32{1, 2}), w.Append(1, []int32{3, -1}), w.Close(), w.Close()); err != nil {
		t.Fatal(err)
	}
	got, err := os.ReadFile(path)
	want := fmt.Sprintf("\x93NUMPY\x01\x00\x76\x00%-117s\n", "{'descr': '<i4', 'fortran_order': False, 'shape': (2, 1, 2,), }") +
		"\x01\x00\x00\x00\x02\x00\x00\x00\x03\x00\x00\x00\xff\xff\xff\xff"
	if err != nil || string(got) != want {
		t.Errorf("got %q, %v\nwant %q", got, err, want)
	}
}

func TestWriterReportsAFullDisk(t *testing.T) {
	w, err := Create[int64]("/dev/full")
	if err != nil {
		t.Skipf("this machine has no /dev/full: %v", err)
	}
	if err := errors.Join(w.Append(1, []int64{1}), w.Close()); !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("got %v, want ENOSPC", err)
	}
}

const foreign = "\x93NUMPY\x01\x00\x36\x00" + `{"shape":(3L,2L),"fortran_order":True,"descr":">f8"} ` + "\n"

func TestHeaderOfAnotherWriter(t *testing.T) {
	h, err := ReadHeader(bytes.NewReader([]byte(foreign)))
	if err != nil || h.Descr != ">f8" || !h.Fortran || !slices.Equal(h.Shape, []int64{3, 2}) || h.Size != 64 {
		t.Errorf("got %+v, %v", h, err)
	}
}

func FuzzReadHeader(f *testing.F) {
	f.Add([]byte(foreign))
	f.Add([]byte("\x93NUMPY\x03\x00\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, data []byte) {
		r := bytes.NewReader(data)
		h, err := ReadHeader(r)
		if err == nil && (h.Size != int64(len(data)-r.Len()) || slices.ContainsFunc(h.Shape, func(n int64) bool { return n < 0 })) {
			t.Errorf("got %+v with %d of %d bytes unread", h, r.Len(), len(data))
		}
	})
}
