package device_test

import (
	"fmt"
	"log"

	"github.com/gdsembed/gdsembed/device"
)

func Example() {
	dev, err := device.Open("auto")
	if err != nil {
		log.Fatal(err)
	}
	defer dev.Close() // frees the buffer too

	buffer, err := dev.Alloc(4)
	if err != nil {
		log.Fatal(err)
	}
	if err := buffer.Upload([]byte{1, 2, 3, 4}); err != nil {
		log.Fatal(err)
	}
	back := make([]byte, 4)
	if err := buffer.Download(back); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%d\n", back)
	// Output: [1 2 3 4]
}
