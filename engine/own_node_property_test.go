package engine

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/message"
	"github.com/jobwatch-hpc/jobwatch/alerting/runbooks"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func TestNodesThatFallSilentTogetherAreNotBlamedForEachOthersJobs(t *testing.T) {
	steps := logSteps("1", 2, 0, 160)
	for title, rest := range map[string][]actor{
		"Job 1 lost a node: gpu07 is down, with trouble on 1 other node": {reports("gpu07", 0, 160), jobOn(300, "1", event.StateNodeFail)},
		"Job 1 cannot be watched: its log follower has been silent for 4 min: gpu07 has stopped answering and may be down, like 1 more node": {
			reports("gpu07", 0, 160), steps, logPolls("1", 160, growsUntil(160)),
		},
		"gpu32 has stopped reporting; elsewhere, job 1 cannot be watched: its log follower has been silent for 4 min": {
			reports("gpu07", 0, forever), steps, logPolls("1", 160, growsUntil(160)),
		},
	} {
		o := play(scene(400, append(rest, jobOn(0, "1", event.StateRunning, "gpu07"), reports("gpu32", 0, 100))...))
		var titles []string
		for _, i := range o.incidents {
			if i.MergedInto == "" {
				titles = append(titles, i.Title)
			}
		}
		if !slices.Equal(titles, []string{title}) {
			t.Errorf("got %q, want %q", titles, title)
		}
	}
}

func TestAJobIsToldOnlyOfItsOwnNodes(t *testing.T) {
	library, err := runbooks.Load(runbooks.Settings{})
	if err != nil {
		t.Fatal(err)
	}
	nodeName, blamed := regexp.MustCompile(`gpu\d\d`), regexp.MustCompile(`^Job (\d+)\b[^;]*?(gpu\d\d)`)
	spanning := 0
	for seed := range uint64(25) {
		r := rand.New(rand.NewPCG(seed, 18))
		var actors []actor
		held := map[string][]string{}
		for n := range 6 {
			node, job, at := fmt.Sprintf("gpu%02d", n), fmt.Sprint(1+n/2+3*r.IntN(2)), 100+r.IntN(80)
			if r.IntN(4) > 0 {
				held[job] = append(held[job], node)
			}
			port := every(10, 0, forever, func(second int, add func(event.Event)) {
				up := event.Values{{Signal: event.NetLinkUp, Number: 1}}
				if second >= at {
					up[0].Number = 0
				}
				add(event.Event{Type: event.TypeDevice, Source: "ib", Node: node, Device: "mlx5_0/1", Values: up})
			})
			actors = append(actors, [][]actor{
				{reports(node, 0, forever)}, {reports(node, 0, at)}, {reports(node, 0, at)}, {reports(node, 0, at), nodeIs(at+60, node, dead)}, {port},
			}[r.IntN(5)]...)
		}
		for _, job := range []string{"1", "2", "3", "4", "5", "6"} {
			if at := 100 + r.IntN(80); held[job] != nil {
				actors = append(actors, jobOn(0, job, event.StateRunning, held[job]...))
				actors = append(actors, [][]actor{
					{}, {jobOn(at+90, job, event.StateNodeFail)}, {jobOn(at+90, job, event.StateRequeued)},
					{logSteps(job, 4, 0, at), logPolls(job, at, growsUntil(at))}, {logSteps(job, 4, 0, at), logPolls(job, forever, growsUntil(at))},
				}[r.IntN(5)]...)
			}
		}
		o := play(scene(520, actors...))
		ownOnly := func(job, what, text string) {
			for _, node := range nodeName.FindAllString(text, -1) {
				if !slices.Contains(held[job], node) {
					t.Fatalf("seed %d: %s of job %s, on %v, names %s:\n%s", seed, what, job, held[job], node, text)
				}
			}
		}
		for _, d := range o.deliveries {
			if job, owner := strings.CutPrefix(addressee(d), "u"); owner {
				m := message.Composer{Runbooks: library}.Compose(d)
				ownOnly(job, "a message", m.Subject+"\n"+m.Text())
			}
		}
		for _, whole := range o.incidents {
			if whole.MergedInto != "" {
				continue
			}
			if len(whole.Jobs) > 0 && len(slices.Compact(slices.Sorted(whole.Concerned))) > len(held[whole.Jobs[0].Job]) {
				spanning++
			}
			// Those who see more than one job are not told that one job's trouble is on another's node.
			for _, viewer := range []incident.Viewer{{Operator: true}, {Accounts: []string{"a1", "a2", "a6"}}} {
				view, _ := whole.For(viewer)
				if found := blamed.FindStringSubmatch(view.Title); found != nil {
					ownOnly(found[1], "the title "+view.Title, found[2])
				}
			}
			for _, hurt := range whole.Jobs {
				view, _ := whole.For(incident.Viewer{User: hurt.User})
				line, _ := json.Marshal(view)
				ownOnly(hurt.Job, "the view", string(line))
				var run Job
				run.Key, run.Job, run.State = hurt.Run, hurt.Job, hurt.State
				line, _ = json.Marshal(run.Explain([]incident.Incident{whole}, nil))
				ownOnly(hurt.Job, "the account", string(line))
			}
		}
	}
	if spanning < 15 {
		t.Errorf("only %d incidents span more than a job's nodes", spanning)
	}
}
