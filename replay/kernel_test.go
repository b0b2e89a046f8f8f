package replay

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/kernellog"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func at(second int) time.Time { return start.Add(time.Duration(second) * time.Second) }

// journal is n01's kernel log. Each line begins with its second.
func journal(lines ...string) Input {
	var text strings.Builder
	for _, line := range lines {
		var second int
		stamp, message, _ := strings.Cut(line, " ")
		_, _ = fmt.Sscan(stamp, &second)
		fmt.Fprintf(&text, "%s n01 kernel: %s\n", at(second).Format(time.RFC3339), message)
	}
	return func(_ context.Context, sink ingest.Sink) error {
		return kernellog.Format(time.Now).Read(strings.NewReader(text.String()), ingest.File{Name: "journal"}, sink)
	}
}

// sampled is half an hour of a device's samples. Counters grow by the number given at each.
func sampled(node, device string, values func(second int) event.Values) Input {
	var events []event.Event
	var totals event.Values
	for second := 0; second < 1800; second += 10 {
		e := event.Event{Type: event.TypeDevice, Time: at(second), Node: node, Device: device, Values: values(second)}
		for i, v := range e.Values {
			if v.Signal.Counter() {
				totals.Add(v.Signal, v.Number)
				e.Values[i].Number, _ = totals.Get(v.Signal)
			}
		}
		events = append(events, e)
	}
	return inputOf(events, nil)
}

// step gives a signal one number, and from a second on another.
func step(signal event.Signal, before float64, from int, after float64, others ...event.Value) func(int) event.Values {
	return func(second int) event.Values {
		if second >= from {
			return append(event.Values{{Signal: signal, Number: after}}, others...)
		}
		return append(event.Values{{Signal: signal, Number: before}}, others...)
	}
}

// outline has a line for each incident: its findings' devices or jobs, the cause first.
func outline(incidents []incident.Incident) string {
	var lines []string
	for _, i := range incidents {
		var places []string
		for _, f := range i.Findings {
			places = append(places, cmp.Or(f.Job, f.Node+":"+f.Device))
		}
		slices.Sort(places[1:])
		lines = append(lines, strings.Join(places, " "))
	}
	slices.Sort(lines)
	return strings.Join(lines, "; ")
}

func TestWhatALinkExplains(t *testing.T) {
	link := event.Value{Signal: event.NetInterface, Number: 2}
	down := func(device string, from int, more ...event.Value) Input {
		return sampled("n01", device, step(event.NetLinkUp, 1, from, 0, more...))
	}
	lossy := func(device string, from int, more ...event.Value) Input {
		return sampled("n01", device, step(event.NetRetransmits, 0, from, 2e4, append(more, event.Value{Signal: event.NetTransmitPackets, Number: 1e5})...))
	}
	hung := func(node, mount string, from int) Input {
		return sampled(node, mount, step(event.FSProbe, 0.001, from, 40))
	}
	for name, c := range map[string]struct {
		inputs []Input
		want   string
	}{
		"a pulled cable": {
			[]Input{down("eth0", 600, link), down("rxe0/1", 600, link), lossy("tcp", 600), hung("n01", "/home", 640), hung("n01", "/scratch", 640)},
			"n01:eth0 n01:/home n01:/scratch n01:rxe0/1 n01:tcp",
		},
		"from a source that does not pair ports": {[]Input{down("eth0", 600), down("rxe0/1", 610)}, "n01:eth0 n01:rxe0/1"},
		"a lossy link, which dies later":         {[]Input{lossy("rxe0/1", 600, link), lossy("tcp", 600), down("eth0", 1500, link)}, "n01:eth0 n01:rxe0/1 n01:tcp"},
		"two links, at different times":          {[]Input{lossy("rxe0/1", 600, link), down("eth1", 1500)}, "n01:eth1; n01:rxe0/1"},
		"a link that died long before":           {[]Input{down("eth0", 100), hung("n01", "/home", 1200)}, "n01:/home; n01:eth0"},
		"another node's mount":                   {[]Input{down("eth0", 600), hung("n02", "/home", 640)}, "n01:eth0; n02:/home"},
		"TCP alone":                              {[]Input{lossy("tcp", 600), hung("n01", "/home", 640)}, "n01:/home; n01:tcp"},
		"a slower link": {
			[]Input{sampled("n01", "eth0", step(event.NetLinkRate, 100, 600, 25)), hung("n01", "/home", 640)}, "n01:/home; n01:eth0",
		},
		"one cable is not blamed for every node's mount": {
			[]Input{down("eth0", 600), hung("n01", "/home", 640), hung("n02", "/home", 640), hung("n03", "/home", 640)},
			"n01:eth0 n01:/home; n02:/home n03:/home",
		},
		"a failed adapter": {
			[]Input{journal("600 mlx5_core 0000:3b:00.0: poll_health:836:(pid 0): Fatal error 1 detected", "780 nfs: server filer not responding, still trying"), down("mlx5_0/1", 610)},
			"n01:0000:3b:00.0 n01:filer n01:mlx5_0/1",
		},
	} {
		if got := outline(run(t, engine.DefaultSettings(), c.inputs...)); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func jobOnN01(job, user string, endsAt int, last ...event.Event) Input {
	spec := event.JobSpec{State: event.StateRunning, User: user, Name: "train", Nodes: map[string][]string{"n01": nil}}
	events := []event.Event{{Type: event.TypeJob, Time: start, Job: job, Spec: new(spec)}}
	for _, e := range last {
		e.Type, e.Time, e.Job = event.TypeError, at(endsAt), job
		events = append(events, e)
	}
	if endsAt > 0 {
		spec.State, spec.ExitCode = event.StateFailed, 137
		events = append(events, event.Event{Type: event.TypeJob, Time: at(endsAt), Job: job, Spec: &spec})
	}
	return inputOf(events, nil)
}

func killOf(second int, job, limit string) []string {
	cgroup, why := "/system.slice/slurmstepd.scope/job_"+job, "Out of memory"
	if limit != "global_oom" {
		limit, why = limit+cgroup, "Memory cgroup out of memory"
	}
	return []string{
		fmt.Sprintf("%d oom-kill:constraint=CONSTRAINT_NONE,nodemask=(null),%s,task_memcg=%s/step_0,task=python3,pid=5,uid=9", second, limit, cgroup),
		fmt.Sprintf("%d %s: Killed process 5 (python3) total-vm:9kB", second, why),
	}
}

func TestWhoHearsOfAKillForLackOfMemory(t *testing.T) {
	s := engine.DefaultSettings()
	s.Alerting.Site.MailDomain, s.Alerting.Operators.Email = "example.org", []string{"oncall@example.org"}
	const own, all = "oom_memcg=", "global_oom"
	bug := event.Event{Class: event.ClassException, Text: "KeyError: 'lr'"}
	for name, c := range map[string]struct {
		inputs     []Input
		want, told string
	}{
		"a job's own limit":     {[]Input{journal(killOf(600, "1", own)...), jobOnN01("1", "ann", 605)}, "n01:memory 1", "ann"},
		"read after its end":    {[]Input{journal(killOf(610, "1", own)...), jobOnN01("1", "ann", 601)}, "n01:memory 1", "ann"},
		"a job that goes on":    {[]Input{journal(killOf(600, "1", own)...), jobOnN01("1", "ann", 0)}, "n01:memory", ""},
		"a later bug":           {[]Input{journal(killOf(600, "1", own)...), jobOnN01("1", "ann", 1200, bug)}, "1; n01:memory", "ann"},
		"the whole node":        {[]Input{journal(killOf(600, "1", all)...), jobOnN01("1", "ann", 605)}, "n01:memory 1", "ann oncall"},
		"an unknown victim":     {[]Input{journal(killOf(600, "", all)...), jobOnN01("1", "ann", 0)}, "n01:memory", "oncall"},
		"a sweep, told of once": {[]Input{journal(append(killOf(600, "1", own), killOf(900, "3", own)...)...), jobOnN01("1", "ann", 605), jobOnN01("3", "ann", 905)}, "n01:memory 1 3 n01:memory", "ann"},
	} {
		neighbour, clock := jobOnN01("2", "bob", 0), sampled("n01", "host", step(event.NodeMemoryAvailable, 0.5, 0, 0.5))
		found := run(t, s, append(c.inputs, neighbour, clock)...)
		var told []string
		for _, i := range found {
			for _, r := range i.Recipients {
				told = append(told, strings.TrimSuffix(r.To, "@example.org"))
			}
			if slices.ContainsFunc(i.Jobs, func(j incident.Job) bool { return j.User == "bob" }) {
				t.Errorf("%s: the neighbour is listed in %q", name, i.Title)
			}
		}
		slices.Sort(told)
		if got := outline(found); got != c.want || strings.Join(told, " ") != c.told {
			t.Errorf("%s: got %s for %v, want %s for %s", name, got, told, c.want, c.told)
		}
	}
}

func TestAnEvictionExplainsOnlyAnIOError(t *testing.T) {
	evicted := journal("600 LustreError: 167-0: big-OST0001-osc-ffff9a0b: This client was evicted by big-OST0001; in progress operations using this service will fail.")
	for text, want := range map[string]string{"OSError: [Errno 5] Input/output error": "n01:big 1", "KeyError: 'lr'": "1; n01:big"} {
		job := jobOnN01("1", "ann", 605, event.Event{Class: event.ClassException, Text: text})
		if got := outline(run(t, engine.DefaultSettings(), evicted, job)); got != want {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
}
