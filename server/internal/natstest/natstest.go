// Package natstest runs a NATS server inside a test's process, on the loopback interface.
package natstest

import (
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/nats-io/nats-server/v2/server"
)

// Server keeps its address and its folder when it is stopped and started again.
type Server struct {
	// Dir has JetStream's files.
	Dir string
	// Settings is the text of the configuration file that the next Start reads.
	Settings string

	tb      testing.TB
	gate    net.Listener
	running atomic.Pointer[server.Server] // nil while the server is stopped
}

// New starts a server with JetStream, which runs until the end of the test.
func New(tb testing.TB, settings string) *Server {
	gate, err := net.Listen("tcp", "127.0.0.1:0")
	dt.Check(tb, err)
	s := &Server{Dir: filepath.Join(tb.TempDir(), "nats"), Settings: settings, tb: tb, gate: gate}
	s.Start()
	go s.forward()
	tb.Cleanup(func() {
		gate.Close()
		s.Stop()
	})
	return s
}

// Address is the host and port that clients connect to.
func (s *Server) Address() string { return s.gate.Addr().String() }

// Start starts a stopped server.
func (s *Server) Start() {
	file := filepath.Join(s.tb.TempDir(), "nats.conf")
	dt.Check(s.tb, os.WriteFile(file, []byte(s.Settings+"\nserver_name: test"), 0o600))
	options, err := server.ProcessConfigFile(file)
	dt.Check(s.tb, err)
	options.Host, options.Port, options.JetStream, options.StoreDir = "127.0.0.1", server.RANDOM_PORT, true, s.Dir
	options.NoLog, options.NoSigs = true, true
	started, err := server.NewServer(options)
	dt.Check(s.tb, err)
	started.Start()
	if !started.ReadyForConnections(time.Minute) {
		s.tb.Fatal("NATS did not start")
	}
	s.running.Store(started)
}

// Stop returns once the server has closed its connections and its files.
func (s *Server) Stop() {
	if stopping := s.running.Swap(nil); stopping != nil {
		stopping.Shutdown()
		stopping.WaitForShutdown()
	}
}

// forward passes connections on to the running server. Holding the port in this way keeps another test
// from taking it while the server is stopped.
func (s *Server) forward() {
	for {
		client, err := s.gate.Accept()
		if err != nil {
			return
		}
		go connect(client, s.running.Load())
	}
}

func connect(client net.Conn, to *server.Server) {
	defer client.Close()
	if to == nil {
		return
	}
	far, err := net.Dial("tcp", strings.TrimPrefix(to.ClientURL(), "nats://"))
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(far, client) // it ends when either side hangs up
		far.Close()
	}()
	_, _ = io.Copy(client, far)
}
