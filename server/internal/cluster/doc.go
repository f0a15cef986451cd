// Package cluster spreads one store over shards and their replicas. NATS does all discovery, balancing and
// consensus: a node knows only its own shard and their number.
//
//	a read  ─▶ router ─▶ one replica of each shard concerned (package bus) ─▶ merge
//	a write ─▶ router ─▶ the JetStream log of each shard concerned ─▶ acknowledged
//	                                 └─▶ each replica's follower ─▶ a commit, with the log's position
package cluster
