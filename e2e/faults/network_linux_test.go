//go:build e2e

package faults

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// namespace is a network stack that only this test has, and that leads nowhere else.
type namespace struct{ file *os.File }

const ownNamespace = "/proc/thread-self/ns/net"

func newNamespace(t *testing.T) namespace {
	var n namespace
	var err error
	visit(func() error { return unix.Unshare(unix.CLONE_NEWNET) }, func() { n.file, err = os.Open(ownNamespace) })
	check(t, err)
	t.Cleanup(func() { n.file.Close() })
	return n
}

// within runs work in the namespace. The sockets and processes that it makes stay there.
func (n namespace) within(work func()) { visit(n.enter, work) }

func (n namespace) enter() error { return unix.Setns(int(n.file.Fd()), unix.CLONE_NEWNET) }

func visit(enter func() error, work func()) {
	must := func(err error) {
		if err != nil {
			panic(fmt.Sprint("network namespaces, which need root: ", err))
		}
	}
	runtime.LockOSThread()
	home, err := os.Open(ownNamespace)
	must(err)
	defer home.Close()
	must(enter())
	defer func() {
		must(namespace{home}.enter())
		runtime.UnlockOSThread()
	}()
	work()
}

func (n namespace) ip(t *testing.T, commands ...string) {
	t.Helper()
	cmd := exec.Command("ip", "-batch", "-")
	cmd.Stdin = strings.NewReader(strings.Join(commands, "\n"))
	n.within(func() {
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("ip %q: %v: %s", commands, err, out)
		}
	})
}

// network is a switch.
type network struct {
	namespace
	ports int
}

func newNetwork(t *testing.T) *network {
	n := &network{namespace: newNamespace(t)}
	n.ip(t, "link add switch up type bridge")
	return n
}

// host is a namespace with a cable to the switch.
type host struct {
	namespace
	address, port string
	network       *network
}

func (n *network) newHost(t *testing.T) *host {
	n.ports++
	h := &host{namespace: newNamespace(t), address: fmt.Sprint("192.0.2.", n.ports), port: fmt.Sprint("port", n.ports), network: n}
	n.ip(t, fmt.Sprintf("link add %s up master switch type veth peer name cable netns /proc/%d/fd/%d", h.port, os.Getpid(), h.file.Fd()))
	h.ip(t, "link set lo up", "address add "+h.address+"/24 dev cable", "link set cable up")
	return h
}

// cut drops every packet between the host and the others. Neither side is told.
func (h *host) cut(t *testing.T) { h.network.ip(t, "link set "+h.port+" nomaster") }

func (h *host) mend(t *testing.T) { h.network.ip(t, "link set "+h.port+" master switch") }

func (h *host) dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	h.within(func() { conn, err = new(net.Dialer).DialContext(ctx, network, address) })
	return conn, err
}

func (h *host) transport() http.RoundTripper {
	return &http.Transport{DialContext: h.dial, DisableKeepAlives: true, DisableCompression: true}
}

func get(from http.RoundTripper, url string) (string, error) {
	client := http.Client{Timeout: 10 * time.Second, Transport: from}
	response, err := client.Get(url)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s: %s: %s", url, response.Status, body)
	}
	return string(body), err
}

func (h *host) listen(t *testing.T, address string) (listener net.Listener) {
	var err error
	h.within(func() { listener, err = net.Listen("tcp", address) })
	check(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener
}

// serve answers on the host's loopback, and returns the URL.
func (h *host) serve(t *testing.T, handler http.HandlerFunc) string {
	listener, server := h.listen(t, "127.0.0.1:0"), &http.Server{Handler: handler}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { server.Close() })
	return "http://" + listener.Addr().String()
}

// lend lets the host reach a stand-in on the test's own loopback, at the same address, even while it is cut off.
func (h *host) lend(t *testing.T, address string) {
	go relay(h.listen(t, address), func() (net.Conn, error) { return net.Dial("tcp", address) }, plainCopy)
}

func plainCopy(to io.Writer, from io.Reader) { _, _ = io.Copy(to, from) }

// relay joins each connection to a new one. What the caller sends goes through forward.
func relay(listener net.Listener, dial func() (net.Conn, error), forward func(io.Writer, io.Reader)) {
	for {
		near, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer near.Close()
			if far, err := dial(); err == nil {
				go func() {
					defer far.Close()
					forward(far, near)
				}()
				plainCopy(near, far)
			}
		}()
	}
}
