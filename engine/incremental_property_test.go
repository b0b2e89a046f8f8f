package engine

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// The oracle is an engine that works out and plans every incident at every tick. It never restarts.
func TestFollowingChangesGivesWhatWorkingOutEverythingDoes(t *testing.T) {
	seen := map[string]int{}
	for seed := range *randomScenes / 5 {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			s := withPager()
			s.Alerting.Alerts.RemindEvery, s.Alerting.Alerts.EscalateAfter = 20*time.Minute, 3*time.Minute
			s.Alerting.Operators.Escalation = &route.Contact{Email: route.List{"second@example.org"}}
			s.Alerting.Operators.Webhook = append(s.Alerting.Operators.Webhook, "alertmanager")
			s.Alerting.Site.Refreshed = []string{"alertmanager"}
			s.Alerting.Accounts = map[string]route.Contact{"a0": {Slack: route.List{"#a0"}}}
			c := &chaos{Rand: rand.New(rand.NewPCG(seed, 17)), now: start, engine: New(s), oracle: New(s)}
			held := map[string]incident.Incident{}
			for range 200 {
				for c.IntN(3) > 0 {
					c.happen()
				}
				if c.IntN(60) == 0 {
					c.engine = restart(t, c.engine, s)
				}
				c.now = c.now.Add(pick(c.Rand, 1, 1, 1, 1, 2, 2, 5, 5, 20, 80, time.Duration(1+1500*(c.IntN(6)/5))) * time.Second)
				c.oracle.Correlator.AllChanged()
				c.oracle.Notifier.Reconsider()
				tick := event.Event{Type: event.TypeTick, Time: c.now}
				got, want := c.engine.Apply([]event.Event{tick}), c.oracle.Apply([]event.Event{tick})
				if got, want := gist(got.Deliveries), gist(want.Deliveries); !slices.Equal(got, want) {
					t.Fatalf("at %s it sent\n%q\nand the oracle\n%q", c.now.Format(time.TimeOnly), got, want)
				}
				for _, d := range got.Deliveries {
					c.sent = append(c.sent, d)
					seen[string(d.Reason)]++
				}
				for _, entry := range c.engine.Notifier.Entries {
					inc := entry.Incident
					if before, known := held[inc.ID]; known && before.MergedInto != inc.MergedInto {
						seen[map[bool]string{true: "unmerged", false: "merged"}[inc.MergedInto == ""]]++
					}
					held[inc.ID] = inc
					if entry.Retired {
						seen["retired"]++
					}
					seen["repeats"] += min(inc.Repeats, 1)
				}
				sameIncidents(t, c.engine)
			}
		})
	}
	for _, what := range []string{"opened", "updated", "edited", "refreshed", "reminder", "escalated", "resolved", "merged", "unmerged", "retired", "repeats"} {
		if seen[what] == 0 {
			t.Errorf("no scene has %s: %v", what, seen)
		}
	}
}

// sameIncidents checks that the incidents which an engine holds are those that its findings and its timeline give.
func sameIncidents(t *testing.T, e *Engine) {
	t.Helper()
	want, current := e.Correlator.Incidents(view{e})
	if !current {
		return
	}
	held := map[string]incident.Incident{}
	for _, entry := range e.Notifier.Entries {
		if inc := entry.Incident; !entry.Retired && inc.MergedInto == "" {
			inc.Runbook, inc.Runbooks = "", nil
			held[inc.ID] = inc
		}
	}
	for _, inc := range want {
		if !reflect.DeepEqual(held[inc.ID], inc) {
			got, _ := json.Marshal(held[inc.ID])
			want, _ := json.Marshal(inc)
			if string(got) == string(want) {
				continue // A snapshot does not tell an empty list from none.
			}
			t.Fatalf("at %s it holds\n%s\nand should hold\n%s", e.Clock.Now.Format(time.TimeOnly), got, want)
		}
	}
	if len(held) != len(want) {
		t.Fatalf("at %s it holds %d incidents, and should hold %d", e.Clock.Now.Format(time.TimeOnly), len(held), len(want))
	}
}

// gist is all of each message but what grows with time alone.
func gist(deliveries []notify.Delivery) (lines []string) {
	for _, d := range deliveries {
		line := fmt.Sprint(d.ID, " ", d.To, " ", d.Reason)
		if inc := d.Incident; inc != nil {
			line += fmt.Sprint(" ", inc.Title, " ", inc.State, " ", inc.Outcome, " ", inc.Severity, " ", len(inc.Findings), len(inc.PossiblyHurt))
			for _, job := range inc.Jobs {
				line += fmt.Sprint(" ", job.Run, " ", job.User, " ", job.State, " ", job.Checkpoint)
			}
		}
		lines = append(lines, line)
	}
	return lines
}

// chaos gives two engines the same random news of a few jobs and nodes, much of it late.
type chaos struct {
	*rand.Rand
	now            time.Time
	engine, oracle *Engine
	open           []event.Finding
	sent           []notify.Delivery
}

func (c *chaos) send(e event.Event) {
	e.Time, e.Arrived = cmp.Or(e.Time, c.now), c.now
	for _, engine := range []*Engine{c.engine, c.oracle} {
		e.Values = slices.Clone(e.Values)
		engine.Apply([]event.Event{e})
	}
}

func (c *chaos) report(f event.Finding) {
	c.engine.report(f, nil)
	c.oracle.report(f, nil)
}

func (c *chaos) lately() time.Time {
	return c.now.Add(-pick(c.Rand, 0, 0, 0, 10*time.Second, time.Minute, 4*time.Minute, 30*time.Minute))
}

func (c *chaos) job() string {
	return pick(c.Rand, "1", "2", "3", "4", "5", "6", "7", "8", "9_1", "9_2", "9_3")
}

func (c *chaos) node() string { return fmt.Sprint("n", c.IntN(8)) }

func (c *chaos) gpu() string { return pick(c.Rand, "0", "1") }

func (c *chaos) happen() {
	switch roll := c.IntN(100); {
	case roll < 25:
		c.scheduler()
	case roll < 42:
		c.sample()
	case roll < 57:
		c.find()
	case roll < 80 && len(c.open) > 0:
		n := c.IntN(len(c.open))
		f := c.open[n]
		if f.Ongoing, f.Seen = c.IntN(4) == 0 && f.Job == "", c.now; !f.Ongoing {
			f.Closed, f.Ended, c.open = true, event.Later(f.Onset, c.lately()), slices.Delete(c.open, n, n+1)
		}
		c.report(f)
	default:
		c.command()
	}
}

func (c *chaos) scheduler() {
	job, state := c.job(), pick(c.Rand, event.StateRunning, event.StateRunning, event.StateRunning, event.StateCompleted, event.StateCancelled, event.StateRequeued)
	switch c.IntN(8) {
	case 0:
		c.send(event.Event{Type: event.TypeNode, Node: c.node(), NodeStatus: &event.NodeStatus{State: pick(c.Rand, event.NodeUp, event.NodeUp, event.NodeDrained, event.NodeDown), Since: c.lately()}})
	case 1:
		c.send(event.Event{Type: event.TypeHolding, Job: job, Node: c.node(), GPUs: []string{c.gpu()}})
	default:
		user := c.IntN(4)
		spec := &event.JobSpec{State: state, User: fmt.Sprint("u", user), Account: fmt.Sprint("a", user%2), Comment: pick(c.Rand, "", "", "", "jobwatch:mute", "jobwatch:email=me@example.org")}
		if state == event.StateRunning {
			spec.Nodes, spec.GPUCount = map[string][]string{c.node(): pick(c.Rand, []string{c.gpu()}, []string{c.gpu()}, []string{"GPU-" + c.gpu()}, nil)}, 1
		}
		if state == event.StateRunning && c.IntN(4) == 0 {
			spec.Nodes[c.node()] = []string{c.gpu()}
		}
		c.send(event.Event{Type: event.TypeJob, Time: c.lately(), Job: job, Spec: spec})
	}
}

func (c *chaos) sample() {
	if c.IntN(4) == 0 {
		c.send(event.Event{Type: event.TypeHeartbeat, Source: event.SourceLog, Job: c.job(), Checkpoint: pick(c.Rand, "", fmt.Sprint("step-", c.now.Unix()))})
		return
	}
	node, gpu := c.node(), c.gpu()
	if c.IntN(40) == 0 {
		node += ".example.org"
	}
	c.send(event.Event{Type: event.TypeDevice, Node: node, Device: gpu, UUID: pick(c.Rand, "", "GPU-"+gpu), Values: event.Values{{Signal: event.GPUTemperature, Number: 60}}})
}

func (c *chaos) find() {
	node, job := c.node(), c.job()
	crash := pick(c.Rand, event.ClassCUDAError, event.ClassNCCLTimeout, event.ClassException)
	f := pick(c.Rand,
		event.Finding{Kind: "gpu_throttling", Family: event.FamilyGPU, Node: node, Device: c.gpu()},
		event.Finding{Kind: "gpu_fault", Family: event.FamilyGPU, Node: node, Device: pick(c.Rand, c.gpu(), "0000:3b:00"), Needs: pick(c.Rand, "", event.NeedsReboot)},
		event.Finding{Kind: "metadata_stall", Family: event.FamilyStorage, Node: node, Device: pick(c.Rand, "/home", "/scratch")},
		event.Finding{Kind: "retransmit_spike", Family: event.FamilyNetwork, Node: node, Device: "mlx5_0/1"},
		event.Finding{Kind: "node_hardware", Family: event.FamilyNode, Node: node, Device: "FAN1"},
		event.Finding{Kind: "step_slowdown", Job: job}, event.Finding{Kind: "training_stalled", Job: job}, event.Finding{Kind: "loss_spike", Job: job},
		event.Finding{Kind: "training_crashed", Job: job, Variant: string(crash)},
	)
	f.Severity, f.Headline, f.Waste = pick(c.Rand, event.Info, event.Warning, event.Critical, event.Critical), "has "+string(f.Kind), 0.5
	f.Onset, f.Detected = c.lately(), c.now
	if !slices.ContainsFunc(c.open, func(other event.Finding) bool { return other.Key() == f.Key() }) {
		c.open = append(c.open, f)
		c.report(f)
	}
}

func (c *chaos) command() {
	var about notify.Delivery
	if len(c.sent) > 0 {
		about = c.sent[max(0, len(c.sent)-1-c.IntN(12))]
	}
	id, until := fmt.Sprint("s", c.IntN(4)), c.now.Add(time.Duration(c.IntN(600))*time.Second)
	job, command := "", event.Command{Action: event.ActionSilence, ID: id, Until: until, From: pick(c.Rand, time.Time{}, c.now.Add(time.Minute)), By: "u1", Operator: c.IntN(2) == 0}
	switch c.IntN(12) {
	case 0, 1:
		job = pick(c.Rand, c.job(), c.job(), "9")
	case 2:
		command.Nodes = c.node()
	case 3:
		command.Incident = about.Thread
	case 4:
		command = event.Command{Action: event.ActionUnsilence, ID: id}
	case 5, 6:
		job, command = c.job(), event.Command{Action: pick(c.Rand, event.ActionSubscribe, event.ActionSubscribe, event.ActionUnsubscribe), Channel: recipient.ChannelEmail, To: "friend@example.org"}
	case 7:
		mark := pick(c.Rand, event.ActionAcknowledge, event.ActionFalseAlarm, event.ActionUndoFalseAlarm)
		command = event.Command{Action: mark, Incident: about.Thread, By: "u1", Operator: c.IntN(2) == 0}
	default:
		command = event.Command{Action: pick(c.Rand, event.ActionDelivered, event.ActionUndeliverable), ID: about.ID}
	}
	c.send(event.Event{Type: event.TypeCommand, Job: job, Command: &command})
}
