//go:build bench && linux

package bench

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/sync/errgroup"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/internal/app/apiclient"
	"github.com/jobwatch-hpc/jobwatch/internal/app/auth"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/sim"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

// stride is how finely the load is paced. A coarser one would bunch messages, and flatter the server.
const stride = 5 * time.Millisecond

// sink takes one message of a node, or of the scheduler if node is empty. It must not wait.
type sink func(node string, events []event.Event)

// load plays a simulated cluster at its real pace until the test ends.
type load struct {
	mu      sync.Mutex
	cluster *sim.Cluster
	samples atomic.Int64
}

func startLoad(t *testing.T, nodes, ranks int, sinks ...sink) *load {
	config := sim.Load(nodes, ranks, time.Now())
	config.Processes = true
	l := &load{cluster: sim.New(config)}
	// The scheduler's poller gives each node's state once, and then its changes.
	states := make([]event.Event, nodes)
	for i := range states {
		states[i] = event.Event{
			Type: event.TypeNode, Time: time.Now(), Source: event.SourceScheduler, Node: nodeName(i), NodeStatus: &event.NodeStatus{State: event.NodeUp},
		}
	}
	for _, take := range sinks {
		take("", states)
	}
	var playing sync.WaitGroup
	t.Cleanup(playing.Wait)
	playing.Go(func() {
		for t.Context().Err() == nil {
			time.Sleep(time.Until(l.advance(sinks).Add(stride)))
		}
	})
	return l
}

func (l *load) advance(sinks []sink) time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	for node, message := range sim.ByNode(l.cluster.Advance(stride)) {
		message = slices.Clone(message)
		for i := range message {
			message[i].Values = slices.Clone(message[i].Values)
			l.samples.Add(int64(len(message[i].Values)))
		}
		for _, take := range sinks {
			take(node, message)
		}
	}
	return l.cluster.Now()
}

func (l *load) inject(t *testing.T, scenario string, size float64) (fault *sim.Fault) {
	lab.Await(t, "a victim of "+scenario, func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		fault, _ = l.cluster.Inject(scenario, size, time.Hour)
		return fault != nil
	})
	return fault
}

func nodeName(i int) string { return fmt.Sprintf("n%02d", i+1) }

// agents connects each node, with a token of its own, to one of the servers. The first takes the scheduler's events.
func agents(t *testing.T, nodes int, servers ...*lab.Jobwatch) sink {
	queues := map[string]chan []event.Event{}
	var sending sync.WaitGroup
	t.Cleanup(sending.Wait)
	drain := func(node string, publish func(context.Context, []event.Event) error) {
		queue := make(chan []event.Event, 64)
		queues[node] = queue
		sending.Go(func() {
			for {
				select {
				case <-t.Context().Done():
					return
				case message := <-queue:
					if err := publish(t.Context(), message); err != nil && t.Context().Err() == nil {
						t.Errorf("%q cannot publish: %v", node, err)
					}
				}
			}
		})
	}
	drain("", func(_ context.Context, events []event.Event) error { return send(servers[0], events) })
	for i, connection := range connectNodes(t, nodes, servers) {
		drain(nodeName(i), connection.Publish)
	}
	return func(node string, events []event.Event) {
		select {
		case queues[node] <- events:
		default:
			t.Errorf("the server has not kept up with %q", node)
		}
	}
}

func connectNodes(t *testing.T, nodes int, servers []*lab.Jobwatch) []*bus.Node {
	secret, err := auth.ReadSecret(servers[0].TokenFile)
	must(t, err)
	transport, err := apiclient.NewTransport(servers[0].URL, secret, nil)
	must(t, err)
	client, connections := apiclient.New(transport), make([]*bus.Node, nodes)
	var group errgroup.Group
	group.SetLimit(8)
	for i := range connections {
		group.Go(func() error {
			token, err := client.CreateToken(t.Context(), connect.NewRequest(&v1.CreateTokenRequest{Role: string(auth.RoleNode), Node: nodeName(i)}))
			if err != nil {
				return err
			}
			if connections[i], err = bus.DialNode(bus.NodeOptions{Server: servers[i%len(servers)].URL, Token: token.Msg.Secret}); err == nil {
				t.Cleanup(connections[i].Close)
			}
			return err
		})
	}
	must(t, group.Wait())
	return connections
}

// send stands in for the scheduler's poller. Each job gets an account of its own, named after it.
func send(server *lab.Jobwatch, events []event.Event) error {
	var lines []byte
	for _, e := range events {
		if e.Spec != nil {
			e.Spec = new(*e.Spec)
			e.Spec.Account = "a" + e.Job
		}
		line, err := e.MarshalLine()
		if err != nil {
			return err
		}
		lines = append(append(lines, line...), '\n')
	}
	cmd := server.Command("send", "-")
	cmd.Stdin = bytes.NewReader(lines)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	return nil
}
