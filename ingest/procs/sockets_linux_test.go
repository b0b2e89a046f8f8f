package procs

import (
	"io"
	"net"
	"os"
	"testing"
)

func TestTheKernelCountsAConnectionsBytes(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	client, err := net.Dial("tcp", listener.Addr().String())
	must(t, err)
	defer client.Close()
	server, err := listener.Accept()
	must(t, err)
	defer server.Close()

	before := &scan{tcp: tcpConnections()}
	const size = 10_000
	_, err = client.Write(make([]byte, size))
	must(t, err)
	_, err = io.ReadFull(server, make([]byte, size))
	must(t, err)
	// This process has both ends, and the sender's count waits for the acknowledgement.
	self := &process{sockets: procFS("/proc").sockets(os.Getpid())}
	if data, _ := (&scan{tcp: tcpConnections()}).traffic(before, self); data < size*9/10 || data > 2*size {
		t.Errorf("%d bytes were sent, and %d counted", size, data)
	}
}
