//go:build e2e

package exporters

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors"
	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/fabric"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// namespace is a thread in a network namespace of its own, which ends with the test.
type namespace struct {
	t      *testing.T
	thread int
	work   chan func()
}

func newNamespace(t *testing.T) *namespace {
	n := &namespace{t: t, work: make(chan func())}
	t.Cleanup(func() { close(n.work) })
	go func() {
		// The thread is never unlocked, so it ends with this goroutine and serves no other.
		runtime.LockOSThread()
		for job := range n.work {
			job()
		}
	}()
	n.do(func() error {
		n.thread = syscall.Gettid()
		return syscall.Unshare(syscall.CLONE_NEWNET)
	})
	return n
}

func (n *namespace) do(job func() error) {
	n.t.Helper()
	done := make(chan error)
	n.work <- func() { done <- job() }
	if err := <-done; err != nil {
		n.t.Fatal(err)
	}
}

func (n *namespace) run(commands ...string) {
	n.t.Helper()
	for _, command := range commands {
		n.do(func() error {
			words := strings.Fields(command)
			if output, err := exec.Command(words[0], words[1:]...).CombinedOutput(); err != nil {
				return fmt.Errorf("%s: %w: %s", command, err, output)
			}
			return nil
		})
	}
}

// connect joins two namespaces by a cable, and returns both ends of a TCP connection over it.
func connect(t *testing.T, sender, receiver *namespace) (out, in net.Conn) {
	// One segment to a packet makes a dropped packet one lost segment, as on a wire.
	sender.run(fmt.Sprint("ip link add near gso_max_segs 1 type veth peer name far netns ", receiver.thread),
		"ip address add 192.0.2.1/24 dev near", "ip link set near up")
	receiver.run("ip address add 192.0.2.2/24 dev far", "ip link set far up")
	var listener net.Listener
	receiver.do(func() (err error) { listener, err = net.Listen("tcp4", "192.0.2.2:0"); return err })
	defer listener.Close()
	sender.do(func() (err error) {
		out, err = net.DialTimeout("tcp4", listener.Addr().String(), time.Minute)
		return err
	})
	receiver.do(func() (err error) { in, err = listener.Accept(); return err })
	t.Cleanup(func() { out.Close(); in.Close() })
	return out, in
}

func TestRealPacketLossIsARetransmitSpike(t *testing.T) {
	sender, receiver := newNamespace(t), newNamespace(t)
	out, in := connect(t, sender, receiver)

	source := fabric.TCP(fmt.Sprintf("/proc/self/task/%d/net/snmp", sender.thread))
	settings, now := detectors.DefaultSettings(), time.Now()
	var node detect.Node
	var findings []event.Finding
	check := settings.Set().NewCheck(func(f event.Finding) {
		if !f.Ongoing {
			findings = append(findings, f)
		}
	})
	// The packets are real and the clock is not: each sample stands for 10 s in which 8 MiB were sent.
	sample := func(count int, piece int64) {
		for range count {
			now = now.Add(10 * time.Second)
			err := transfer(out, in, piece)
			var got ingest.Collected
			if err := errors.Join(err, source.Poll(t.Context(), now, &got)); err != nil {
				t.Fatal(err)
			}
			e := got.Events[0]
			e.Node, e.Time, e.Arrived = "n01", now, now
			node.Observe(check, &e)
		}
	}
	if sample(36, smallPiece); len(findings) > 0 {
		t.Fatalf("without loss: %+v", findings)
	}
	receiver.run("nft add table inet loss", "nft add chain inet loss input { type filter hook input priority 0 ; }",
		"nft add rule inet loss input numgen random mod 100 < 4 drop")
	if sample(6, sampleBytes); len(findings) != 1 || findings[0].Kind != "retransmit_spike" || findings[0].Device != "tcp" {
		t.Fatalf("after a minute of loss: %+v", findings)
	}
	t.Log(findings[0].Summary)
	receiver.run("nft delete table inet loss")
	if sample(18, smallPiece); !findings[len(findings)-1].Closed {
		t.Errorf("three minutes after the loss: %+v", findings)
	}
}

// On a busy host a full pipe reorders packets, which TCP then really sends again. Small pieces, one at a
// time, keep a healthy link clean. A lossy one needs the full pipe, or each loss waits for a timeout.
const sampleBytes, smallPiece = 8 << 20, 8 << 10

// transfer sends one sample's bytes, and waits for each piece to arrive before it sends the next.
func transfer(out, in net.Conn, piece int64) error {
	data, written := make([]byte, piece), make(chan error, 1)
	err := in.SetReadDeadline(time.Now().Add(2 * time.Minute))
	for sent := int64(0); sent < sampleBytes && err == nil; sent += piece {
		go func() {
			_, err := out.Write(data)
			written <- err
		}()
		if _, err = io.CopyN(io.Discard, in, piece); err == nil {
			err = <-written
		}
	}
	return err
}
