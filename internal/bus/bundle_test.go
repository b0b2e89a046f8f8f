package bus

import (
	"fmt"
	"slices"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func TestStepsThatAreStoredTogetherStayEachNodesOwn(t *testing.T) {
	t.Parallel()
	b, c := open(t, Options{Settings: Settings{Shards: 2}})
	ctx, server := patient(t), serveNodes(t, b)
	const count = 40
	name := func(n int) string { return fmt.Sprint("n", n) }
	steps := func(n int) []event.Event {
		return []event.Event{
			{Type: event.TypeStep, Time: at(n), Job: "7", Node: name(n), Step: 1},
			{Type: event.TypeStep, Time: at(n), Job: "7", Node: "another", Step: 1},
		}
	}
	var nodes []*Node
	var all []int
	for n := range count {
		nodes, all = append(nodes, dial(t, server, "token of "+name(n))), append(all, n)
		must(nodes[n].Identity(ctx))
	}
	check(t, Each(all, func(n int) error { return nodes[n].Publish(ctx, steps(n)) }))
	// A node that missed its answer connects again, and repeats itself.
	check(t, dial(t, server, "token of n3").Publish(ctx, steps(3)))
	check(t, c.Ordered().Publish(ctx, tick(count)))

	read := readThrough(t, must(c.NewReader(ctx, nil)), count)
	if got := slices.Sorted(slices.Values(numbers(read.Events))); !slices.Equal(got, append(all, count)) || read.Dropped.Forbidden != count {
		t.Errorf("read %v, and dropped %+v", got, read.Dropped)
	}
	for i, e := range read.Events {
		if read.Senders[i] != e.Node {
			t.Errorf("%s's step came from %q", e.Node, read.Senders[i])
		}
	}
	messages := 0
	for shard := range c.shards {
		messages += int(must(b.js.Stream(ctx, c.samplesStream(shard))).CachedInfo().State.Msgs)
	}
	if messages >= count {
		t.Errorf("%d nodes' steps took %d messages", count, messages)
	}

	// These include a node in the partition whose subjects the bundles share.
	first := count
	for partition(name(first)) >= c.shards {
		first++
	}
	for _, also := range []string{"n5", name(first)} {
		var found []int
		check(t, c.Range(ctx, Query{Nodes: []string{"n5", also}, Jobs: []string{"7"}}, func(events []event.Event) error {
			found = append(found, numbers(events)...)
			return nil
		}))
		if !slices.Equal(found, []int{5}) {
			t.Errorf("the steps of n5 and %s are %v", also, found)
		}
	}
}

func FuzzBundle(f *testing.F) {
	f.Add([]byte("\x02n1\x02\x08\x01\x02n2\x09"))
	f.Add([]byte("\x00\x02\x08\x01"))
	f.Fuzz(func(t *testing.T, data []byte) {
		for node := range (stored{subject: bundleSubject("c", 0), data: data}).parts() {
			if node == "" {
				t.Error("a part of a bundle has a server's rights")
			}
		}
	})
}
