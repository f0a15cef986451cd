package cufile_test

import (
	"fmt"
	"log"
	"os"
	"syscall"
	"time"

	"github.com/gdsembed/gdsembed/cufile"
)

// gpuAddress stands for the address of 1 MiB from any CUDA library.
var gpuAddress uintptr

// Read the first megabyte of a file into GPU memory.
func Example() {
	driver, err := cufile.Open(cufile.Options{GPU: 0})
	if err != nil {
		log.Fatal(err)
	}
	defer driver.Close()

	f, err := os.OpenFile("vectors.bin", os.O_RDONLY|syscall.O_DIRECT, 0)
	if err != nil {
		log.Fatal(err)
	}
	defer f.Close()
	file, err := driver.RegisterFile(f)
	if err != nil {
		log.Fatal(err)
	}
	defer file.Close()

	buffer, err := driver.RegisterBuffer(gpuAddress, 1<<20)
	if err != nil {
		log.Fatal(err)
	}
	defer buffer.Close()

	n, err := file.ReadAt(buffer, 0, 1<<20, 0)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(n, "bytes through", driver.DMA())
}

// Gather scattered blocks, however many the batch takes at a time.
func ExampleBatch() {
	var ( // opened as in the package's example
		driver *cufile.Driver
		file   *cufile.File
		buffer *cufile.Buffer
	)
	var reqs []cufile.Request
	for i, n := range []int64{907, 12, 5300} {
		reqs = append(reqs, cufile.Request{
			File: file, FileOffset: n * 4096, Size: 4096,
			Buffer: buffer, BufferOffset: int64(i) * 4096, Tag: uint64(n),
		})
	}

	batch, err := driver.NewBatch(64)
	if err != nil {
		log.Fatal(err)
	}
	defer batch.Close()

	events := make([]cufile.Event, 64)
	for len(reqs) > 0 || batch.Pending() > 0 {
		accepted, err := batch.Submit(reqs)
		if err != nil {
			log.Fatal(err)
		}
		reqs = reqs[accepted:]

		n, err := batch.Poll(events, time.Second)
		if err != nil {
			log.Fatal(err)
		}
		for _, e := range events[:n] {
			fmt.Println("block", e.Tag, "gave", e.Bytes, "bytes; error:", e.Err)
		}
	}
}

// Decide cheaply whether cuFile is worth opening.
func ExampleMayDMA() {
	if may, why := cufile.MayDMA(); !may {
		fmt.Println("reading through host memory instead:", why)
	}
}
