package message_test

import (
	"fmt"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	mt "github.com/jobwatch-hpc/jobwatch/alerting/message/messagetest"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func TestStacksAreQuotedOnceAndBriefly(t *testing.T) {
	deep := func(own int, ranks ...int) event.RankGroup {
		g := event.RankGroup{Ranks: ranks, Own: fmt.Sprint("f", own)}
		for n := range event.MaxFrames {
			g.Frames = append(g.Frames, fmt.Sprint("f", n))
		}
		return g
	}
	odd := event.RankGroup{Ranks: []int{2}, Nodes: []string{"n01"}, Frames: []string{"load (train.py:5)"}}
	for _, c := range []struct {
		name, cause string
		stacks      []event.RankGroup
		jobs        []incident.Job
		want        string
	}{
		{name: "no stacks", want: "load (train.py:5)"},
		{name: "frames", stacks: []event.RankGroup{odd, deep(9, 0, 1, 3)}, want: "Rank 2 on n01\n    load (train.py:5)\nRanks 0-1, 3\n    f0\n    f1\n    …\n    f9"},
		{name: "no frames", stacks: []event.RankGroup{{Ranks: []int{2}, State: event.ProcessStopped}}, want: "load (train.py:5)\nRank 2: stopped"},
		{name: "a cause, of two jobs", cause: "Xid 79", stacks: []event.RankGroup{odd}, jobs: []incident.Job{{Job: "7"}}, want: "Xid 79\nJob 4242:\nRank 2 on n01\n    load (train.py:5)"},
		{
			name: "many groups", stacks: []event.RankGroup{deep(0, 0), {Ranks: []int{1}}, deep(1, 2), deep(2, 3), {Ranks: []int{4, 5, 6}}},
			want: "Rank 0\n    f0\n    f1\n    f2\n    f3\n    f4\n    f5\n    …\nRank 1\nRanks 4-6\nRanks 2-3",
		},
	} {
		d := mt.Throttled(owner, notify.ReasonOpened)
		i := d.Incident
		i.Findings[0].Quote, i.Findings[1].Quote, i.Findings[1].Stacks, i.Jobs = c.cause, "load (train.py:5)", c.stacks, append(i.Jobs, c.jobs...)
		if got := mt.Composer(t).Compose(d).Quote; got != c.want {
			t.Errorf("%s: got\n%s\nwant\n%s", c.name, got, c.want)
		}
	}
}
