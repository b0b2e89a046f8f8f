package bus

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/internal/bus/bustest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// listen returns the looks that a node hears, once its server knows that it listens.
func listen(t *testing.T, node *Node) chan Look {
	heard := make(chan Look, 100)
	check(t, node.OnLook(func(look Look) { heard <- look }))
	bustest.Await(t, "the subscription", func() bool { return node.conn.IsConnected() && node.conn.Flush() == nil })
	return heard
}

func stacksOf(job, node string) event.Event {
	return event.Event{Type: event.TypeStacks, Time: at(1), Job: job, Node: node, Processes: &event.Processes{Problem: job + " on " + node}}
}

func TestALookReachesOnlyItsNodesThroughAnyProcess(t *testing.T) {
	t.Parallel()
	nats := bustest.Start(t)
	first, asker := open(t, external(nats.URLs[0]))
	second, _ := open(t, external(nats.URLs[1]))
	east := must(first.Cluster(patient(t), "east"))
	near, far := listen(t, dial(t, serveNodes(t, first), "token of n01")), listen(t, dial(t, serveNodes(t, second), "token of n02"))
	own := make(chan Look, 1)
	defer asker.OnLook("head", func(look Look) { own <- look })()

	// The last two nodes go in a later message than the others.
	many := append(slices.Repeat([]string{strings.Repeat("\"", event.MaxNameBytes)}, 3000), "n02", "head")
	check(t, east.Ask(Look{Job: "of another cluster"}, []string{"n01", "n02", "head"}))
	check(t, asker.Ask(Look{Job: "7", Attempt: 2}, many))
	check(t, asker.Ask(Look{Job: "8"}, []string{"n01", "n02"}))
	want(t, []Look{<-near, <-own}, Look{Job: "8"}, Look{Job: "7", Attempt: 2})
	want(t, slices.Sorted(slices.Values([]string{(<-far).Job, (<-far).Job})), "7", "8")
}

func TestGatherTakesEachNodesOwnAnswerForTheRun(t *testing.T) {
	b, c := open(t, Options{})
	ctx, server := patient(t), serveNodes(t, b)
	n01, n02 := dial(t, server, "token of n01"), dial(t, server, "token of n02")
	asked := listen(t, n01)
	gather := func(ctx context.Context, meanwhile func(), nodes ...string) (said []string) {
		done := make(chan []event.Event)
		go func() { done <- must(c.Gather(ctx, Look{Job: "7"}, nodes)) }()
		<-asked
		meanwhile()
		for _, e := range <-done {
			said = append(said, e.Processes.Problem)
		}
		slices.Sort(said)
		return said
	}
	want(t, gather(ctx, func() {
		forged, requeued := stacksOf("7", "n02"), stacksOf("7", "n01")
		forged.Processes.Problem, requeued.Attempt, requeued.Processes.Problem = "forged", 1, "requeued"
		check(t, n01.Publish(ctx, []event.Event{stacksOf("7", "n01"), stacksOf("8", "n01"), requeued, forged}))
		check(t, n02.Publish(ctx, []event.Event{stacksOf("7", "n02")}))
	}, "n01", "n02"), "7 on n01", "7 on n02")

	brief, giveUp := context.WithCancel(ctx)
	want(t, gather(brief, giveUp, "n01", "n03"))
}

func TestANodeThatDoesNotReadHoldsUpNoOther(t *testing.T) {
	b, c := open(t, Options{})
	_, frozen := io.Pipe()
	defer frozen.Close()
	stuck, older := &session{out: frozen}, &session{out: frozen}
	stuck.looks.Store(new("2"))
	defer b.listeners.add(NodeIdentity{c.name, "n01"}, stuck.ask)()
	defer b.listeners.add(NodeIdentity{c.name, "n01"}, older.ask)()
	heard := listen(t, dial(t, serveNodes(t, b), "token of n02"))
	for range 2 * maxUnsentLooks {
		check(t, c.Ask(Look{Job: "7"}, []string{"n01"}))
	}
	check(t, c.Ask(Look{Job: "8"}, []string{"n01", "n02"}))
	want(t, []Look{<-heard}, Look{Job: "8"})
	want(t, []int32{stuck.unsent.Load(), older.unsent.Load()}, maxUnsentLooks, 0)
}

// withoutLevel is a connection on which the server seems to be of a release that knows no looks.
type withoutLevel struct{ net.Conn }

func (c withoutLevel) Write(p []byte) (int, error) {
	_, err := c.Conn.Write(bytes.Replace(p, []byte(levelHeader), []byte("Other"), 1))
	return len(p), err
}

func (c withoutLevel) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	copy(p, bytes.ReplaceAll(p[:n], []byte("SUB jw.looks"), []byte("SUB jw.other")))
	return n, err
}

type olderListener struct{ net.Listener }

func (l olderListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return withoutLevel{conn}, err
}

func TestAnOlderServerGetsOnlyWhatItKnows(t *testing.T) {
	b, c := open(t, Options{})
	ctx, current := patient(t), serveNodes(t, b)
	older := httptest.NewUnstartedServer(b)
	older.Listener = olderListener{older.Listener}
	older.Start()
	defer older.Close()
	for n, server := range []string{older.URL, current} {
		node := dial(t, server, "token of n01")
		listen(t, node)
		stacks := stacksOf("7", "n01")
		stacks.Time = at(10*n + 1)
		step := event.Event{Type: event.TypeStep, Time: at(10*n + 2), Job: "7", Source: event.SourceMetrics}
		check(t, node.Publish(ctx, append(sample("n01", 10*n), stacks, step)))
	}
	check(t, c.Ordered().Publish(ctx, tick(20)))
	want(t, slices.Sorted(slices.Values(numbers(readThrough(t, must(c.NewReader(ctx, nil)), 20).Events))), 0, 10, 11, 12, 20)
}

func TestANodeThatLeavesIsForgotten(t *testing.T) {
	b, _ := open(t, Options{})
	node := dial(t, serveNodes(t, b), "token of n01")
	listen(t, node)
	node.Close()
	bustest.Await(t, "no listener", func() bool {
		b.listeners.mu.Lock()
		defer b.listeners.mu.Unlock()
		return len(b.listeners.byNode) == 0
	})
}

// BenchmarkLookAtAWholeCluster is the time from Ask until each of 12,800 nodes' connections has been written to.
func BenchmarkLookAtAWholeCluster(b *testing.B) {
	bus, c := open(b, Options{})
	written := make(signalling, 12800)
	var nodes []string
	for n := range cap(written) {
		nodes = append(nodes, fmt.Sprintf("n%05d", n))
		s := &session{out: written}
		s.looks.Store(new("2"))
		bus.listeners.add(NodeIdentity{c.name, nodes[n]}, s.ask)
	}
	for b.Loop() {
		check(b, c.Ask(Look{Job: "7"}, nodes))
		for range nodes {
			<-written
		}
	}
}

type signalling chan struct{}

func (s signalling) Write(p []byte) (int, error) {
	s <- struct{}{}
	return len(p), nil
}
