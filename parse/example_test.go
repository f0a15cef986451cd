package parse_test

import (
	"fmt"
	"log"

	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/parse"
)

func ExampleReshaper_Pad() {
	dev, err := device.Open("cpu")
	if err != nil {
		log.Fatal(err)
	}
	defer dev.Close()
	reshaper, err := parse.NewReshaper(dev)
	if err != nil {
		log.Fatal(err)
	}
	defer reshaper.Close()

	// Two documents, of one and two tokens. A token is one 2-byte element.
	packed, padded := []byte{1, 1, 2, 2, 3, 3}, make([]byte, 8)
	err = reshaper.Pad(
		parse.Tensor{Data: device.HostBuffer(padded), ElemSize: 2, Shape: []int64{2, 2, 1}},
		parse.Tensor{Data: device.HostBuffer(packed), ElemSize: 2, Shape: []int64{3, 1}},
		[]int32{1, 2})
	fmt.Printf("%d %v\n", padded, err)
	// Output: [1 1 0 0 2 2 3 3] <nil>
}
