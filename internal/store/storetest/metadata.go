package storetest

import (
	"fmt"
	"math/rand/v2"

	"github.com/gdsembed/gdsembed/internal/base"
)

// SyntheticMetadata returns objects for benchmarks, each with six short fields and 500 bytes of made-up
// words. A source has 64 consecutive documents. The other fields are random.
func SyntheticMetadata(count int) []base.Metadata {
	random := rand.New(rand.NewPCG(1, 2))
	words := make([]string, 20_000)
	for i := range words {
		for range 2 + random.IntN(8) {
			words[i] += string("eeettaaooiinnsshrdlcumwfgypbvk"[random.IntN(30)])
		}
	}
	drawn, zipf := make([]string, 1<<18), rand.NewZipf(random, 1.1, 2, uint64(len(words)-1))
	for i := range drawn {
		drawn[i] = words[zipf.Uint64()]
	}
	objects := make([]base.Metadata, count)
	var text []byte
	for i := range objects {
		for text = text[:0]; len(text) < 500; {
			text = append(append(text, drawn[random.IntN(len(drawn))]...), ' ')
		}
		objects[i] = base.Metadata(fmt.Sprintf(`{"source":"manuals/%06d.pdf","tenant":%d,"year":%d,"public":%t,"time":%d,"groups":["g%d","g%d"],"text":"%s"}`,
			i/64, random.IntN(100), 2015+random.IntN(10), random.IntN(10) > 0, random.IntN(1e9), random.IntN(40), random.IntN(40), text[:500]))
	}
	return objects
}

// SyntheticFilters are usual filters on SyntheticMetadata, named by the share that they keep.
var SyntheticFilters = []struct{ Name, Text string }{
	{"0.01% equal", `{"source":"manuals/000100.pdf"}`},
	{"1% equal", `{"tenant":7}`},
	{"10% equal", `{"year":2020}`},
	{"90% equal", `{"public":true}`},
	{"0.01% range", `{"time":{"$gte":500000000,"$lt":500100000}}`},
	{"1% range", `{"time":{"$gte":500000000,"$lt":510000000}}`},
	{"10% range", `{"time":{"$gte":500000000,"$lt":600000000}}`},
	{"90% range", `{"time":{"$gte":50000000,"$lt":950000000}}`},
	{"10% in a list", `{"groups":{"$in":["g3","g17"]}}`},
	{"5% of three fields", `{"groups":{"$in":["g3","g17"]},"public":true,"year":{"$gte":2020}}`},
}
