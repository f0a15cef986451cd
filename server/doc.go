// Package server serves a store, or a folder of collections, over gRPC, Connect and plain JSON on one port. Command gdsserve runs it,
// and docs/deployment.md is its manual.
//
// A request passes through these steps, each in a file of its own:
//
//	access ─▶ receive, under admission ─▶ json or service ─▶ limits ─▶ local ─▶ engine
//	                                                                     └─▶ commits, for writes
//
// json.go and service.go are the front ends: they convert their input to the types of a base.Collection, and
// do nothing else. In a cluster, the Router of internal/cluster is the collection, in place of local.go.
//
// serve.go listens and drains, and transfers.go bounds the memory that slow clients hold. Beside the
// requests, follow.go watches the store's path and probes the store, and compaction.go reclaims space.
//
// With collections, addressing.go finds each request's store, so the steps above know nothing of them. root.go
// has the folder, collection.go opens its stores, closing.go closes them, and upkeep.go compacts and retrains them in turn.
package server
