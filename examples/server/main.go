// Command server is a small re-ranking service on a gdsembed store.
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
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/gdsembed/gdsembed/gds"
	"golang.org/x/sync/errgroup"
)

const (
	requestTimeout  = 10 * time.Second
	shutdownTimeout = 2 * requestTimeout
	refreshEvery    = time.Second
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
	engine, err := gds.Open(store, options)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, engine.Close()) }()
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	slog.Info("listening", "address", listener.Addr())
	server := &http.Server{Handler: newHandler(engine), ReadTimeout: requestTimeout, WriteTimeout: shutdownTimeout}

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
	group.Go(func() error {
		followCommits(ctx, engine)
		patience, cancel := context.WithTimeout(context.Background(), shutdownTimeout)
		defer cancel()
		return server.Shutdown(patience)
	})
	return group.Wait()
}

// followCommits serves what "gdsbench put" and other writers commit, until ctx ends.
func followCommits(ctx context.Context, engine *gds.Engine) {
	for ticks := time.Tick(refreshEvery); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
			if err := engine.Refresh(); err != nil {
				slog.Warn("still serving an earlier commit", "cause", err)
			}
		}
	}
}
