package bus

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

var epoch = time.Date(2026, 3, 2, 10, 0, 0, 0, time.UTC)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func patient(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func open(t testing.TB, o Options) (*Bus, *Cluster) {
	t.Helper()
	if o.Dir == "" {
		o.Dir = t.TempDir()
	}
	b, err := Open(patient(t), o)
	check(t, err)
	t.Cleanup(b.Close)
	c, err := b.Cluster(patient(t), "west.1")
	check(t, err)
	return b, c
}

// serveNodes lets in each token of the form "token of NODE".
func serveNodes(t testing.TB, b *Bus) string {
	b.SetAuthenticator(func(token string) (NodeIdentity, error) {
		if node, ok := strings.CutPrefix(token, "token of "); ok {
			return NodeIdentity{Node: node}, nil
		}
		return NodeIdentity{}, errors.New("unknown token")
	})
	mux := http.NewServeMux()
	mux.Handle(TunnelPath, b)
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server.URL
}

func dial(t testing.TB, server, token string) *Node {
	t.Helper()
	node, err := DialNode(NodeOptions{Server: server, Token: token})
	check(t, err)
	t.Cleanup(node.Close)
	return node
}

// at numbers an event by its time.
func at(n int) time.Time { return epoch.Add(time.Duration(n) * time.Second) }

func numbers(events []event.Event) []int {
	var all []int
	for _, e := range events {
		all = append(all, int(e.Time.Sub(epoch)/time.Second))
	}
	return all
}

func sample(node string, n int) []event.Event {
	temperature, _ := event.LookupSignal("gpu_temperature_celsius")
	return []event.Event{{Type: event.TypeDevice, Time: at(n), Node: node, Device: "0", Values: event.Values{{Signal: temperature, Number: 70}}}}
}

func tick(n int) []event.Event { return []event.Event{{Type: event.TypeTick, Time: at(n)}} }

// readThrough reads until a batch ends with the tick numbered n, and returns all as one batch.
func readThrough(t testing.TB, r *Reader, n int) (all Batch) {
	t.Helper()
	for ctx := patient(t); ; {
		batch, err := r.Read(ctx)
		check(t, err)
		all.Events, all.Senders = append(all.Events, batch.Events...), append(all.Senders, batch.Senders...)
		all.Repeat = batch.Repeat
		all.Dropped.Malformed += batch.Dropped.Malformed
		all.Dropped.Forbidden += batch.Dropped.Forbidden
		all.Dropped.Shed += batch.Dropped.Shed
		if last := len(all.Events) - 1; last >= 0 && all.Events[last].Type == event.TypeTick && all.Events[last].Time.Equal(at(n)) {
			return all
		}
	}
}
