//go:build e2e

package faults

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/slacktest"
)

// ending is the incidents with which the story ends, undisturbed or not. Each job has an account of its name.
func ending() []string {
	return []string{
		// "steady" trains on two nodes throughout, and must never be called stalled.
		// These begin before the fault. The first must never be called recovered, and the second only at the end.
		"alpha hot gpu_throttling open", "alpha hung training_stalled recovered",
		// Its Slack message is waiting for a retry when the fault strikes.
		"alpha waiting training_crashed job_ended",
		// These begin during the fault: through an agent, in a log, and through `send`.
		"alpha oom training_crashed open", "beta late training_stalled open",
		"alpha logged training_crashed open",
		"alpha sent training_crashed job_ended", "beta sent-too training_crashed job_ended",
	}
}

// story is one site's day, which every fault interrupts at the same point.
type story struct {
	*site
	random          *rand.Rand
	owed            post
	hung, oom, late *rank
	log             string
	influx          *lab.Process
	// besides are the incidents that the fault itself should raise.
	besides []string
}

// fault is a way to interrupt the story.
type fault struct {
	machines int
	// prepare, if set, runs before anything is started.
	prepare func(*story)
	// strike does the damage, and returns what repairs it.
	strike func(*story) (repair func())
	// outage is how long a fault lasts that stops detection. Any other lasts until its incidents have been told.
	outage time.Duration
	// repeats is the most that a recipient may get: one, if a message can be in flight when the store goes away.
	repeats int
}

func (f fault) play(t *testing.T, random *rand.Rand) {
	s := &story{site: newSite(t, []string{"steady", "hot", "hung", "waiting", "oom", "late", "logged", "sent", "sent-too"}), random: random, owed: post{}}
	s.settings += "detectors:\n  training_stalled: {min_silence: 6s}\n  training_crashed: {wait: 2s}\n  gpu_throttling: {sustain: 3s}\n"
	s.addMachines(f.machines)
	s.addNode(alpha, "n01", true)
	s.addNode(alpha, "n02", false)
	s.addNode(beta, "n01", false)
	if f.prepare != nil {
		f.prepare(s)
	}
	s.begin()

	pause(random, 2*time.Second)
	repair := f.strike(s)
	since := time.Now()
	t.Log("the fault struck at", since.Format(time.TimeOnly))
	s.slack.Chaos(nil)
	s.breakJobs()
	if f.outage > 0 {
		time.Sleep(f.outage)
		since = time.Now()
		repair()
		repair = func() {}
	}
	s.send(slices.Concat(crash(alpha, "sent"), crash(beta, "sent-too"))...)
	s.owed.owe(first, "waiting", "oom", "late", "logged", "sent", "sent-too")
	s.await(t, s.owed)
	s.wantPrompt(since)
	repair()

	s.hung.hung.Store(false)
	s.owed.owe(reply, "hung")
	s.await(t, s.owed)
	s.wantOneWorkerEach()
	s.wantOnly(t, s.owed, f.repeats)
	s.wantEnding()
}

// begin plays the story up to the fault.
func (s *story) begin() {
	onGPU := func(index ...string) map[string]any {
		for i := range index {
			index[i] = "gpu:1(IDX:" + index[i] + ")"
		}
		return map[string]any{"gres_detail": index}
	}
	s.log = s.Write(s.t, "logged.out", "loading the data\n")
	check(s.t, os.Chown(s.log, nobody, nobody))
	steady, hung, oom := s.submit("steady", "n[01-02]", onGPU("0", "0")), s.submit("hung", "n02", onGPU("1")), s.submit("oom", "n02", nil)
	s.submit("hot", "n01", onGPU("1"))
	s.submit("logged", "n03", map[string]any{"user_name": "nobody", "user_id": nobody, "standard_output": s.log, "batch_flag": true})
	s.start()
	// The other cluster uses the same names for another job and another node.
	s.send(event.Event{Type: event.TypeJob, Time: time.Now(), Cluster: beta, Job: steady, Spec: &event.JobSpec{
		State: event.StateRunning, User: "root", MailUser: "late@example.org", Account: "late", Nodes: map[string][]string{"n01": {"1"}},
	}})
	for _, n := range s.nodes {
		s.startAgent(n)
	}
	s.startRank(s.nodes["alpha-n01"], steady, 0)
	s.startRank(s.nodes["alpha-n02"], steady, 1)
	s.hung, s.oom, s.late = s.startRank(s.nodes["alpha-n02"], hung, 0), s.startRank(s.nodes["alpha-n02"], oom, 0), s.startRank(s.nodes["beta-n01"], steady, 0)
	await(s.t, func() error {
		if min(s.hung.steps.Load(), s.oom.steps.Load(), s.late.steps.Load()) < 5 {
			return errors.New("the agents have not taken each job's first steps")
		}
		return nil
	})
	s.hung.hung.Store(true)
	s.owed.owe(first, "hot", "hung")
	s.owed["oncall@example.org"] = append(s.owed["oncall@example.org"], first)
	s.await(s.t, s.owed)
	s.onlyOne(followed)

	s.slack.Chaos(func(string) slacktest.Fault { return slacktest.Fault{Status: http.StatusServiceUnavailable} })
	s.send(crash(alpha, "waiting")...)
	await(s.t, func() error {
		incidents := s.incidents(alpha)
		for _, i := range incidents {
			for _, told := range i.Recipients {
				if told.To == "waiting@example.org" && told.Channel == recipient.ChannelEmail && told.Status == incident.StatusDelivered {
					return nil
				}
			}
		}
		return fmt.Errorf("the waiting job's mail is not on record in %+v", incidents)
	})
}

func (s *story) breakJobs() {
	s.oom.failing.Store(true)
	s.late.hung.Store(true)
	log, err := os.OpenFile(s.log, os.O_WRONLY|os.O_APPEND, 0)
	check(s.t, err)
	_, err = log.WriteString("Traceback (most recent call last):\n  File \"train.py\", line 7, in <module>\ntorch.OutOfMemoryError: CUDA out of memory.\n")
	check(s.t, errors.Join(err, log.Close()))
}

// wantPrompt holds the first message of a new incident in each cluster to the limit. That counts the
// failover, `send` and the deliberate wait. A machine that runs every case at once is given longer.
func (s *story) wantPrompt(since time.Time) {
	took := func(account string) time.Duration {
		return s.slack.MessagesTo("#" + account)[0].Posted.Sub(since).Round(time.Second)
	}
	detection := max(took("sent"), took("sent-too"))
	s.t.Logf("the next incident was told after %s; through agents %s and %s; from the log %s", detection, took("oom"), took("late"), took("logged"))
	if limit := scaled(90*time.Second, 30*time.Second); detection > limit {
		s.t.Errorf("that is over %s", limit)
	}
}

const nobody = 65534

const followed = `logs_followed{cluster="alpha"}`

func (s *story) wantOneWorkerEach() {
	for _, cluster := range []string{alpha, beta} {
		s.holder(cluster, "engine")
		s.holder(cluster, "outbox")
	}
	s.holder(alpha, "scheduler")
	s.onlyOne(followed)
	s.mu.Lock()
	defer s.mu.Unlock()
	// Two pollers at once would take turns. The role moves only a few times: with the fault, and on a starved machine.
	if len(s.pollers) > 6 {
		s.t.Errorf("the scheduler was polled in turn by %v", s.pollers)
	}
}

func (s *site) incidents(cluster string) []incident.Incident {
	return lab.ParseIncidents(s.t, s.operate("incidents", "--json", "--cluster", cluster))
}

func (s *story) wantEnding() {
	want := slices.Sorted(slices.Values(append(ending(), s.besides...)))
	await(s.t, func() error {
		var got []string
		for _, i := range slices.Concat(s.incidents(alpha), s.incidents(beta)) {
			who := i.Cause.Node
			if i.Cause.Kind != "telemetry_lost" && len(i.Jobs) == 1 {
				who = i.Jobs[0].Account
			}
			state := i.Outcome
			if undelivered(i) {
				state = "undelivered"
			} else if state == "" {
				state = i.State
			}
			got = append(got, fmt.Sprint(i.Cluster, " ", who, " ", i.Cause.Kind, " ", state))
		}
		if slices.Sort(got); !slices.Equal(got, want) {
			return fmt.Errorf("the incidents are\n%s\nand should be\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
		}
		return nil
	})
}
