package bus

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"pgregory.net/rapid"

	"github.com/jobwatch-hpc/jobwatch/internal/bus/bustest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func TestANodeHasOnlyItsOwnRights(t *testing.T) {
	b, c := open(t, Options{})
	checkNodeRights(t, b, c)
}

func checkNodeRights(t *testing.T, b *Bus, c *Cluster) {
	ctx, server := patient(t), serveNodes(t, b)
	reader := must(c.NewReader(ctx, nil))
	node := dial(t, "http://"+closedAddress(t)+","+server, "token of n01.hpc")
	check(t, node.Publish(ctx, slices.Concat(sample("n01.hpc", 1), sample("n02", 2), tick(3), []event.Event{
		{Type: event.TypeJob, Time: at(4), Job: "7", Node: "n01.hpc", Spec: &event.JobSpec{State: event.StateRunning}},
		{Type: event.TypeNode, Time: at(4), Node: "n01.hpc", NodeStatus: &event.NodeStatus{State: event.NodeDrained}},
		{Type: event.TypeCommand, Time: at(5), Node: "n01.hpc", Command: &event.Command{Action: event.ActionSilence}},
		{Type: event.TypeHealth, Time: at(6), Source: event.SourceScheduler, Status: event.StatusStopped},
		{Type: event.TypeError, Time: at(7), Job: "7", Node: "n02", Source: event.SourceSDK},
		{Type: event.TypeError, Time: at(8), Job: "7", Node: "n02", Source: event.SourceLog},
	})))

	// The connection refuses another node's subjects, the service's, and JetStream's API.
	for _, subject := range []string{
		factsSubject(c.name, serviceSender), factsSubject(c.name, sender("n02")), factsSubject("east", sender("n01.hpc")),
		"$JS.API.STREAM.NAMES", "$KV.jw_format.kversion", looksSubject,
	} {
		check(t, errors.Join(node.conn.Publish(subject, nil), node.conn.Flush()))
		if err := node.conn.LastError(); !errors.Is(err, nats.ErrPermissionViolation) || !strings.Contains(err.Error(), subject) {
			t.Errorf("publishing on %s: %v", subject, err)
		}
	}
	must(node.conn.SubscribeSync(everySubject))
	check(t, node.conn.Flush())
	if err := node.conn.LastError(); !strings.Contains(err.Error(), "Subscription") {
		t.Errorf("subscribing: %v", err)
	}

	check(t, c.Ordered().Publish(ctx, tick(9)))
	got := readThrough(t, reader, 9)
	want(t, numbers(got.Events), 1, 8, 9)
	want(t, got.Senders, "n01.hpc", "n01.hpc", "")
	if got.Dropped != (Dropped{Forbidden: 7}) || got.Events[0].Sent.IsZero() || got.Events[1].Node != "" {
		t.Errorf("dropped %+v, and kept %+v", got.Dropped, got.Events)
	}
	if err := dial(t, server, "a user's token").Publish(ctx, sample("n01", 1)); !errors.Is(err, ErrRefused) {
		t.Errorf("with a wrong token: %v", err)
	}
}

// closedAddress is that of a server of ours which hangs up on everyone.
func closedAddress(t *testing.T) string {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func TestANodeWaitsOutARestartAndSaysWhenItReallySent(t *testing.T) {
	dir, ctx := t.TempDir(), patient(t)
	var current atomic.Pointer[Bus]
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { current.Load().ServeHTTP(w, r) }))
	defer front.Close()
	b, _ := open(t, Options{Dir: dir})
	serveNodes(t, b)
	current.Store(b)
	node := dial(t, front.URL, "token of n01")
	check(t, node.Publish(ctx, sample("n01", 1)))
	b.Close()

	published := make(chan error)
	go func() { published <- node.Publish(ctx, sample("n01", 2)) }()
	b, c := open(t, Options{Dir: dir})
	serveNodes(t, b)
	back := time.Now()
	current.Store(b)
	check(t, <-published)
	check(t, c.Ordered().Publish(ctx, tick(3)))
	got := readThrough(t, must(c.NewReader(ctx, nil)), 3).Events
	want(t, numbers(got), 1, 2, 3)
	if got[1].Sent.Before(back) {
		t.Errorf("sent at %v, before the server was back at %v", got[1].Sent, back)
	}
}

func TestARevokedTokenLosesItsConnection(t *testing.T) {
	b, _ := open(t, Options{LeaseTTL: 100 * time.Millisecond})
	ctx, n := patient(t), 0
	node := dial(t, serveNodes(t, b), "token of n01")
	check(t, node.Publish(ctx, sample("n01", n)))
	b.SetAuthenticator(func(string) (NodeIdentity, error) { return NodeIdentity{}, errors.New("revoked") })
	bustest.Await(t, "the refusal", func() bool {
		soon, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
		defer cancel()
		n++
		return errors.Is(node.Publish(soon, sample("n01", n)), ErrRefused)
	})
}

func TestTheEmbeddedServerIsPrivate(t *testing.T) {
	dir := t.TempDir()
	b, _ := open(t, Options{Dir: dir})
	if url := b.embedded.server.ClientURL(); !strings.Contains(url, "127.0.0.1") {
		t.Errorf("listening on %s", url)
	} else if _, err := nats.Connect(url); !errors.Is(err, nats.ErrAuthorization) {
		t.Errorf("with no credentials: %v", err)
	}
	if _, err := Open(t.Context(), Options{Dir: dir}); !errors.Is(err, errLocked) {
		t.Errorf("a second process: %v", err)
	}
	if _, err := (Settings{Listen: "0.0.0.0:4222"}).serverOptions(dir); err == nil {
		t.Error("plain text was allowed beyond loopback")
	}
	taken := Settings{Listen: b.embedded.server.Addr().String()}
	if _, err := Open(t.Context(), Options{Dir: t.TempDir(), Settings: taken}); err == nil || !strings.Contains(err.Error(), "in use") {
		t.Errorf("on a taken port: %v", err)
	}
}

func TestAnyNameSurvivesASubject(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		node, cluster := string(rapid.SliceOfN(rapid.Byte(), 1, 30).Draw(t, "node")), rapid.SampledFrom([]string{"", "node-1", "a.node-b"}).Draw(t, "cluster")
		subject := samplesSubject(cluster, partition(node), sender(node), devicesClass)
		if senderNode(subject) != node || strings.Count(subject, ".") != 5 || strings.ContainsAny(subject, "*> \t\r\n") {
			t.Fatalf("subject %q", subject)
		}
		if got := senderNode(factsSubject(cluster, serviceSender)); got != "" {
			t.Fatalf("the service is taken for node %q", got)
		}
	})
}
