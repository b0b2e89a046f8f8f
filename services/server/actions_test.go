package server

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/action"
	"github.com/jobwatch-hpc/jobwatch/internal/app/control"
	"github.com/jobwatch-hpc/jobwatch/internal/app/control/controltest"
	"github.com/jobwatch-hpc/jobwatch/internal/bus/bustest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// draining gives the site a drain command, which waits for as long as the file "busy" is there.
func (s *site) draining() controltest.Programs {
	programs := controltest.Install(s, map[string]string{"drain": `changed "$1"; while [ -e busy ]; do sleep 0.05; done`})
	drain := &s.options.Settings.Actions.Drain
	drain.Kinds, drain.Command = []event.Kind{"gpu_fault"}, []string{programs.Path("drain")}
	return programs
}

func drainOf(node string) actionEntry {
	return actionEntry{Request: action.Request{ID: "of-" + node, Act: event.ActDrain, Node: node, Decided: time.Now()}}
}

func (p *process) outcome(c *Cluster, id string) control.Outcome {
	p.t.Helper()
	var entry actionEntry
	bustest.Await(p.t, "the answer to "+id, func() bool {
		entry = must(c.actions.Get(p.t.Context(), id)).Value
		return entry.Answered
	})
	return entry.Outcome
}

func TestAnActionIsTriedOnceThoughTheServerCrashesAndAsksAgain(t *testing.T) {
	s := newSite(t)
	programs := s.draining()
	check(t, os.WriteFile(programs.Path("busy"), nil, 0o644))
	p := s.start()
	check(t, p.Home.request(t.Context(), drainOf("n1")))
	check(t, p.Home.request(t.Context(), drainOf("n2")))
	bustest.Await(t, "the command", func() bool { return programs.Changes() != "" })
	s.crash(p)
	check(t, os.Remove(programs.Path("busy")))

	p = s.start()
	for range 2 {
		check(t, p.Home.request(t.Context(), drainOf("n1")))
		check(t, p.Home.request(t.Context(), drainOf("n2")))
		first, second := p.outcome(p.Home, "of-n1"), p.outcome(p.Home, "of-n2")
		if first.Status != event.ActFailed || !strings.Contains(first.Note, "Nothing is tried twice") || second.Status != event.ActDone {
			t.Errorf("the one cut short is %+v, and the one that waited %+v", first, second)
		}
	}
	if changes := programs.Changes(); changes != "drain <n1>\ndrain <n2>" {
		t.Errorf("the commands were %q", changes)
	}
}

func TestWhatIsOldOrElsewhereIsNotTried(t *testing.T) {
	s := newSite(t)
	programs := s.draining()
	s.options.Settings.Server.OtherClusters = []string{"far"}
	p := s.start()
	old := drainOf("n1")
	old.Request.Decided = time.Now().Add(-time.Hour)
	check(t, p.Home.request(t.Context(), old))
	check(t, p.Home.request(t.Context(), newAction(drainOf("n2").Request, time.Now())))
	check(t, p.Clusters[1].request(t.Context(), old))
	for got, want := range map[control.Outcome]string{
		p.outcome(p.Home, "of-n1"): "held: the server came to it", p.outcome(p.Home, "of-n2"): "held: it came from old events",
		p.outcome(p.Clusters[1], "of-n1"): "failed: no server has this",
	} {
		if !strings.HasPrefix(string(got.Status)+": "+got.Note, want) {
			t.Errorf("got %+v, want %q", got, want)
		}
	}
	if changes := programs.Changes(); changes != "" {
		t.Errorf("the commands were %q", changes)
	}
}
