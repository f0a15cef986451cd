package main

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/gdsembed/gdsembed/index"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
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

// enrol marks a store as a node of a cluster does.
func enrol(t *testing.T, dir, log string) {
	w, err := index.Begin(dir)
	dt.Check(t, err)
	dt.Check(t, errors.Join(w.SetPosition(index.Position{Log: log, Replica: true}), w.Commit(t.Context())))
}

func TestAReplicasStoreIsChangedOrSplitAloneOnlyOnceItIsDetached(t *testing.T) {
	start(t, 20)
	gdsbench(t, "reshard s --shards 2 --out two")
	enrol(t, "two/0", "main 0/2 word 17")
	enrol(t, "two/1", "main 1/2 word") // as releases before 0.3.0 named logs
	gdsbench(t, "reshard two/0 two/1 --shards 3 --out three")
	fails(t, "reshard two/0 --shards 3 --out part", "shard 1/2 of the cluster main is missing")
	fails(t, "reshard two/0 two/1 two/1 --shards 3 --out twice", "are both shard 1/2")
	fails(t, "put two/0"+inputsOf("all"), "gdsbench detach")

	gdsbench(t, "detach two/0")
	gdsbench(t, "reshard two/0 --shards 3 --out part")
	gdsbench(t, "put two/0"+inputsOf("all"))
	fails(t, "detach two/0", "not in a cluster")
}
