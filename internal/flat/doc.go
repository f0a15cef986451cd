// Package flat gives the engine's calls flat buffers as inputs and results. The C ABI and the service
// share it, so that both check input, treat ids and class errors alike.
package flat
