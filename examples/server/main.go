// Command server shows package server in a program of your own. It serves reads to this machine only;
// gdsserve is the full service.
//
//	go run ./examples/server STORE 127.0.0.1:8080
//	curl localhost:8080/rerank -d '{"cls": [...], "bow": [[...]], "candidates": ["doc1", 7], "top_k": 10}'
//	curl localhost:8080/metrics
package main

import (
	"context"
	"errors"
	"log"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"syscall"

	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/server"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: server STORE ADDRESS")
	}
	if err := run(os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

// run serves until a signal arrives, and then lets the requests in progress finish.
func run(store, address string) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal kills
	service, err := server.Open(store, server.Options{Engine: gds.Options{Logger: slog.Default()}, ReadOnly: true})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, service.Close()) }()
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	return service.Serve(ctx, listener)
}
