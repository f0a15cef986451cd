// Command server shows package server in a program of your own. It only reads: gdsserve is the full service.
//
//	go run ./examples/server -store STORE
//	curl localhost:8080/rerank -d '{"cls": [...], "bow": [[...]], "candidates": ["doc1", 7], "top_k": 10}'
//	curl localhost:8080/metrics
//
// It has no authentication, and so listens on the loopback interface unless told otherwise.
package main

import (
	"context"
	"errors"
	"flag"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"syscall"

	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/server"
)

func main() {
	store := flag.String("store", "", "the store to serve")
	address := flag.String("listen", "127.0.0.1:8080", "the address to listen on")
	options := gds.Options{Logger: slog.Default()}
	flag.StringVar(&options.Device, "device", "auto", "auto, cpu or cuda:N")
	flag.Int64Var(&options.CacheBytes, "cache-bytes", 0, "the size of the cache")
	flag.Parse()
	if *store == "" {
		flag.Usage()
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal kills
	if err := run(ctx, *store, *address, options); err != nil {
		slog.Error("stopped", "cause", err)
		os.Exit(1)
	}
}

// run serves until ctx ends, and then lets the requests in progress finish.
func run(ctx context.Context, store, address string, options gds.Options) (err error) {
	service, err := server.Open(store, server.Options{Engine: options, ReadOnly: true, AllowAnonymous: true})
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
