package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gdsembed/gdsembed/internal/shard"
)

func TestReshardAndPackMakeTheSameShards(t *testing.T) {
	start(t, 300)
	gdsbench(t, "reshard s --shards 2 --out two")
	gdsbench(t, "reshard two/0 two/1 --shards 3 --out three")
	for number := range 3 {
		gdsbench(t, fmt.Sprintf("pack p%d --shard %[1]d/3", number)+inputsOf("all"))
		gdsbench(t, fmt.Sprintf("get p%d --out packed", number))
		gdsbench(t, fmt.Sprintf("get three/%d --out again", number))
		sameAgain(t, "packed")
		for id := range strings.FieldsSeq(read(t, "packed/ids.txt")) {
			if shard.Of(id, 3) != number {
				t.Errorf("shard %d has the document %s", number, id)
			}
		}
	}
	gdsbench(t, "reshard p0 p1 p2 --shards 1 --out one")
	gdsbench(t, "get one/0 --out again")
	sameAgain(t, "all")

	fails(t, "reshard s two/0 --shards 1 --out twice", "one replica of each shard")
	fails(t, "pack none --shard 3/3"+inputsOf("all"), "no shard 3/3")
	gdsbench(t, "gen small --docs 10 --encoding 2bit")
	fails(t, "reshard small --shards 2 --out lossy", "loses precision")
}

func TestPackingAShardNamesADuplicatesOwnLines(t *testing.T) {
	start(t, 4)
	write(t, "all/ids.txt", "a\nd\nb\nd\n") // only d is in shard 0
	fails(t, "pack p --shard 0/2"+inputsOf("all"), `4: the id "d" was already at all/ids.txt`)
}
