// Package server serves a store over gRPC, Connect and plain JSON on one port. Command gdsserve runs it,
// and docs/deployment.md is its manual.
//
// A request passes through these steps, each in a file of its own:
//
//	access ─▶ receive, under admission ─▶ json or codec ─▶ check  ─▶ service ─▶ engine
//	                                                                     └─▶ commits, for writes
//
// serve.go listens and drains, and transfers.go bounds the memory that slow clients hold.
// Beside the requests, follow.go keeps up with the store and probes it, and compaction.go reclaims space.
// In a cluster, the router of internal/cluster stands before the service, and the cluster's log replaces commits.
package server
