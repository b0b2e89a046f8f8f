// Package bustest runs a real three-server NATS cluster on loopback, for tests.
package bustest

import (
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// Cluster is three servers with JetStream.
type Cluster struct {
	URLs    []string
	servers []*server.Server
}

// Start returns once the cluster has a leader that knows all three. It stops with the test.
func Start(t testing.TB) *Cluster {
	t.Helper()
	var ports []int
	var routes []string
	var reserved []net.Listener
	for range 3 {
		listener := listen(t)
		reserved, ports = append(reserved, listener), append(ports, listener.Addr().(*net.TCPAddr).Port)
		routes = append(routes, "nats://"+listener.Addr().String())
	}
	c := &Cluster{}
	for i, port := range ports {
		s, err := server.NewServer(&server.Options{
			ServerName: "s" + strconv.Itoa(i), Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true, NoLog: true,
			JetStream: true, StoreDir: t.TempDir(), JetStreamMaxStore: 1 << 40,
			Cluster: server.ClusterOpts{Name: "test", Host: "127.0.0.1", Port: port, NoAdvertise: true},
			Routes:  server.RoutesFromStr(strings.Join(routes, ",")),
		})
		if err != nil {
			t.Fatal(err)
		}
		reserved[i].Close()
		s.Start()
		t.Cleanup(func() { stop(s) })
		if !s.ReadyForConnections(time.Minute) {
			t.Fatal("a NATS server did not start")
		}
		c.servers, c.URLs = append(c.servers, s), append(c.URLs, s.ClientURL())
	}
	Await(t, "the NATS cluster to form", func() bool {
		return slices.ContainsFunc(c.servers, func(s *server.Server) bool { return len(s.JetStreamClusterPeers()) == 3 })
	})
	return c
}

// StopLeaderOf stops the server that leads the stream.
func (c *Cluster) StopLeaderOf(t testing.TB, stream string) {
	t.Helper()
	Await(t, "a leader of "+stream, func() bool {
		i := slices.IndexFunc(c.servers, func(s *server.Server) bool {
			return s.Running() && s.JetStreamIsStreamLeader(server.DEFAULT_GLOBAL_ACCOUNT, stream)
		})
		if i >= 0 {
			stop(c.servers[i])
		}
		return i >= 0
	})
}

func stop(s *server.Server) {
	s.Shutdown()
	s.WaitForShutdown()
}

// Await fails the test unless the condition comes true within a generous time.
func Await(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(90 * time.Second); !condition(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func listen(t testing.TB) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	return listener
}

// Link is a way to one of the servers that can be cut, as a network can.
type Link struct {
	URL string
	// Flow is locked to hold up all traffic, and unlocked to let it through again.
	Flow sync.RWMutex
}

// Link returns a new way to the first server.
func (c *Cluster) Link(t testing.TB) *Link {
	t.Helper()
	listener := listen(t)
	t.Cleanup(func() { listener.Close() })
	link := &Link{URL: "nats://" + listener.Addr().String()}
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", c.servers[0].Addr().String())
			if err != nil {
				near.Close()
				continue
			}
			go link.carry(near, far)
			go link.carry(far, near)
		}
	}()
	return link
}

func (l *Link) carry(to io.WriteCloser, from io.Reader) {
	defer to.Close()
	for buffer := make([]byte, 32<<10); ; {
		n, err := from.Read(buffer)
		l.Flow.RLock()
		_, writeErr := to.Write(buffer[:n])
		l.Flow.RUnlock()
		if err != nil || writeErr != nil {
			return
		}
	}
}
