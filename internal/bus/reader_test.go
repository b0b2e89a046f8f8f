package bus

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/wire"
)

func want[T comparable](t testing.TB, got []T, wanted ...T) {
	t.Helper()
	if !slices.Equal(got, wanted) {
		t.Fatalf("got %v, want %v", got, wanted)
	}
}

func TestABacklogIsReadInTheOrderStoredFromAnyPosition(t *testing.T) {
	dir, ctx := t.TempDir(), patient(t)
	b, c := open(t, Options{Dir: dir, Settings: Settings{Shards: 2}})
	random := rand.New(rand.NewPCG(1, 2))
	var order []int
	// Each stream needs several fetches, and the reader several batches.
	const last = readEvents + 1000
	for n := range last + 1 {
		if node := fmt.Sprint("n", random.IntN(20)); n%100 == 0 || n == last {
			check(t, c.Ordered().Publish(ctx, tick(n)))
		} else {
			check(t, c.Local(node).Publish(ctx, sample(node, n)))
		}
		order = append(order, n)
	}
	reader := must(c.NewReader(ctx, nil))
	first := numbers(must(reader.Read(ctx)).Events)
	b.Close()

	_, c = open(t, Options{Dir: dir, Settings: Settings{Shards: 7}})
	resumed := must(c.NewReader(ctx, reader.Positions()))
	rest := readThrough(t, resumed, last)
	want(t, append(first, numbers(rest.Events)...), order...)
	check(t, c.Ordered().Publish(ctx, tick(last+1)))
	if live := readThrough(t, resumed, last+1); !rest.Repeat || live.Repeat || rest.Dropped != (Dropped{}) {
		t.Errorf("repeat: %v in the backlog and %v after it; dropped %+v", rest.Repeat, live.Repeat, rest.Dropped)
	}
}

func TestOnlyANodesOwnSamplesSayWhenTheyWereSent(t *testing.T) {
	_, c := open(t, Options{})
	ctx, stale := patient(t), sample("n01", 3)
	stale[0].Sent, stale[0].Arrived = epoch, epoch
	check(t, c.Local("n01").Publish(ctx, sample("n01", 1)))
	check(t, c.Relay().Publish(ctx, sample("n01", 2)))
	check(t, c.Ordered().Publish(ctx, append(stale, tick(4)...)))
	got := readThrough(t, must(c.NewReader(ctx, nil)), 4)
	want(t, got.Senders, "n01", "", "", "")
	for i, e := range got.Events {
		if e.Sent.IsZero() != (i > 0) || e.Arrived.Before(e.Sent) || e.Arrived.Equal(epoch) || e.Arrived.IsZero() || e.Cluster != "west.1" {
			t.Errorf("event %d: sent %v, arrived %v, cluster %q", i, e.Sent, e.Arrived, e.Cluster)
		}
	}
}

func TestARetriedBatchIsStoredOnce(t *testing.T) {
	_, c := open(t, Options{})
	ctx := patient(t)
	for range 2 {
		check(t, c.Local("n01").Publish(ctx, sample("n01", 1)))
	}
	check(t, c.Ordered().Publish(ctx, tick(2)))
	want(t, numbers(readThrough(t, must(c.NewReader(ctx, nil)), 2).Events), 1, 2)
}

func TestALargeSendKeepsItsOrderAroundAnEventThatCannotFit(t *testing.T) {
	_, c := open(t, Options{})
	ctx := patient(t)
	var events []event.Event
	for n := range 300 {
		events = append(events, event.Event{Type: event.TypeError, Time: at(n), Job: "7", Text: strings.Repeat("x", 10<<10)})
	}
	order := slices.Delete(numbers(events), 150, 151)
	events[150].Text = strings.Repeat("x", 2<<20)
	if err := c.Ordered().Publish(ctx, append(events, tick(300)...)); !errors.Is(err, ErrUnfit) {
		t.Fatalf("got %v", err)
	}
	want(t, numbers(readThrough(t, must(c.NewReader(ctx, nil)), 300).Events), append(order, 300)...)
}

func TestAMalformedMessageIsNamedAndBlocksNothing(t *testing.T) {
	core, logs := observer.New(zap.WarnLevel)
	b, c := open(t, Options{Log: zap.New(core)})
	ctx := patient(t)
	must(b.js.Publish(ctx, factsSubject(c.name, serviceSender), []byte("not protobuf")))
	must(b.js.Publish(ctx, factsSubject(c.name, serviceSender), nil))
	newer := sample("n01", 2)
	newer[0].Values.Set(60000, 1)
	check(t, c.Ordered().Publish(ctx, slices.Concat([]event.Event{{Type: event.TypeStep, Time: at(1)}}, newer, tick(3))))
	got := readThrough(t, must(c.NewReader(ctx, nil)), 3)
	want(t, numbers(got.Events), 2, 3)
	if named := logs.FilterField(zap.String("stream", c.factsStream())).Len(); got.Dropped.Malformed != 3 || named != 3 {
		t.Errorf("counted %d and named %d, want 3", got.Dropped.Malformed, named)
	}
}

func TestPositionsPastALostTailSkipNothingNew(t *testing.T) {
	_, c := open(t, Options{})
	ctx := patient(t)
	lost := Positions{c.samplesStream(partition("n01") % c.shards): {Sequence: 2, Stored: time.Now()}}
	reader := must(c.NewReader(ctx, lost))
	for n := range 3 {
		check(t, c.Local("n01").Publish(ctx, sample("n01", n)))
	}
	check(t, c.Ordered().Publish(ctx, tick(3)))
	want(t, numbers(readThrough(t, reader, 3).Events), 0, 1, 2, 3)
	want(t, numbers(readThrough(t, must(c.NewReader(ctx, lost)), 3).Events), 0, 1, 2, 3)
}

func TestAClockThatIsSetBackHoldsUpNoSamples(t *testing.T) {
	_, c := open(t, Options{})
	ctx := patient(t)
	reader := must(c.NewReader(ctx, nil))
	reader.samples[0].buffer = []stored{{Position: Position{Stored: time.Now().Add(time.Hour)}, data: must(wire.Encode(sample("n01", 99)))}}
	var seen []int
	for n := range 4 {
		check(t, c.Ordered().Publish(ctx, tick(n)))
		seen = append(seen, numbers(readThrough(t, reader, n).Events)...)
	}
	if !slices.Contains(seen, 99) {
		t.Errorf("read only %v", seen)
	}
}

func TestSheddingThinsDeviceSamplesAndNothingElse(t *testing.T) {
	b, c := open(t, Options{})
	ctx := patient(t)
	reader := must(c.NewReader(ctx, nil))
	reader.Shed(true)
	xid := sample("n01", 4)
	xid[0].Values = event.Values{{Signal: event.GPUXid, Number: 79}}
	for _, events := range [][]event.Event{
		sample("n01", 1), sample("n01", 2), {{Type: event.TypeStep, Time: at(3), Node: "n01", Job: "7"}}, xid,
		{{Type: event.TypeError, Time: at(5), Node: "n01", Job: "7"}},
	} {
		check(t, c.Local("n01").Publish(ctx, events))
	}
	check(t, c.Ordered().Publish(ctx, tick(6)))
	got := readThrough(t, reader, 6)
	want(t, append(numbers(got.Events), got.Dropped.Shed), 1, 3, 4, 5, 6, 1)

	// What leaves the buffer unread is counted too.
	reader.Shed(false)
	check(t, c.Local("n01").Publish(ctx, sample("n01", 7)))
	check(t, c.Local("n01").Publish(ctx, sample("n01", 8)))
	check(t, must(b.js.Stream(ctx, c.samplesStream(partition("n01")%c.shards))).Purge(ctx, jetstream.WithPurgeKeep(1)))
	check(t, c.Ordered().Publish(ctx, tick(9)))
	got = readThrough(t, reader, 9)
	want(t, append(numbers(got.Events), got.Dropped.Shed), 8, 9, 1)
}

func TestRangePicksNodesJobsAndTimes(t *testing.T) {
	_, c := open(t, Options{})
	ctx := patient(t)
	check(t, c.Local("n01").Publish(ctx, sample("n01", 1)))
	from := time.Now()
	check(t, c.Local("n01").Publish(ctx, sample("n01", 2)))
	check(t, c.Relay().Publish(ctx, sample("n02", 3)))
	check(t, c.Local("n01").Publish(ctx, []event.Event{
		{Type: event.TypeStep, Time: at(4), Node: "n01", Job: "7"}, {Type: event.TypeStep, Time: at(5), Node: "n01", Job: "8"},
	}))
	check(t, c.Relay().Publish(ctx, []event.Event{{Type: event.TypeHeartbeat, Time: at(6), Job: "7"}}))
	check(t, c.Ordered().Publish(ctx, append(sample("n01", 7), tick(8)...)))
	to := time.Now()
	check(t, c.Local("n01").Publish(ctx, sample("n01", 9)))

	read := func(q Query) (got []int) {
		check(t, c.Range(ctx, q, func(events []event.Event) error {
			got = append(got, numbers(events)...)
			return nil
		}))
		return got
	}
	want(t, read(Query{}), 1, 2, 3, 4, 5, 6, 7, 8, 9)
	want(t, read(Query{From: from, To: to, Nodes: []string{"n01"}, Jobs: []string{"7"}}), 2, 4, 6, 7)
	want(t, read(Query{Nodes: []string{"n02"}, Ticks: true}), 3, 8)
	want(t, read(Query{Nodes: []string{"n02.example.org"}, Aliases: map[string]string{"n02": "n02.example.org"}}), 3)
	want(t, read(Query{From: time.Now()}))
}

func TestAConsumerResumesAtItsLastCommit(t *testing.T) {
	_, c := open(t, Options{})
	consumeOne := func(n int, commit bool) (got []int) {
		ctx, cancel := context.WithCancel(patient(t))
		check(t, c.Ordered().Publish(ctx, tick(n)))
		c.Consume(ctx, "history", func() Handler {
			return func(_ context.Context, batch *Batch) (bool, error) {
				if got != nil {
					cancel()
					return false, nil
				}
				got = numbers(batch.Events)
				return commit, c.Ordered().Publish(ctx, tick(n+1))
			}
		})
		cancel()
		return got
	}
	want(t, consumeOne(10, true), 10)
	want(t, consumeOne(20, false), 11, 20)
	want(t, consumeOne(30, true), 11, 20, 21, 30)
}
