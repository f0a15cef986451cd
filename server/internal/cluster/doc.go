// Package cluster spreads one store over shards and their replicas. NATS does all discovery, balancing and
// consensus: a node knows only its own shard and the number of shards.
//
//	a read  ─▶ Router ─▶ one replica of each shard concerned (package bus) ─▶ merge
//	a write ─▶ Router ─▶ the JetStream log of each shard concerned
//	                       └─▶ each replica's follower ─▶ a commit, with the log's position ─▶ acknowledged
//
// router.go, rank.go, read.go and write.go divide a call among the shards, and shard.go and calls.go reach
// one shard. append.go and outcome.go write to a log, and follow.go, entry.go and batch.go apply it. log.go and
// position.go notice a log or a store that has gone back in time, and copy.go and recover.go mend it.
package cluster
