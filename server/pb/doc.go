// Package pb has the messages of gdsserve, and a Connect client for it. "make proto" generates it from
// gdsembed.proto.
//
//	client := pb.NewClient(http.DefaultClient, "http://127.0.0.1:8080")
package pb
