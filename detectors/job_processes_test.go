package detectors

import (
	"strconv"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

type doing = event.RankGroup

func in(own string, library ...string) doing {
	return doing{State: event.ProcessSleeping, Motion: event.MotionStill, Own: own, Frames: append(library, own)}
}

func busy(g doing) doing {
	g.State, g.Busy = event.ProcessRunning, true
	return g
}

var (
	reducing  = in("main (train.py:30)", "all_reduce (distributed_c10d.py:3252)")
	inBarrier = in("main (train.py:41)", "barrier (distributed_c10d.py:4881)")
	joining   = in("main (train.py:9)", "init_process_group (distributed_c10d.py:1764)")
	loading   = in("load_batch (data.py:88)")
	sleeping  = in("rest (train.py:50)")
	serving   = in("main (app.py:3)", "serve_forever (socketserver.py:233)")
	debugging = in("main (train.py:3)", "trace_dispatch (bdb.py:90)")
	solving   = busy(in("fit (model.py:7)"))
	working   = doing{State: event.ProcessRunning, Busy: true, Motion: event.MotionMoving, Own: "validate (train.py:70)", Frames: []string{"validate (train.py:70)"}}
	polling   = doing{State: event.ProcessRunning, Busy: true}
	asleep    = doing{State: event.ProcessSleeping, Wait: "futex_wait"}
	stopped   = doing{State: event.ProcessStopped}
	exited    = doing{State: event.ProcessGone}
	onScratch = doing{State: event.ProcessBlocked, Mount: "/scratch"}
)

// ranks samples a job every 10 s after from, and takes its stacks as often. Each node has two ranks, and an empty one is not seen.
func (s *story) ranks(from, to float64, all ...doing) {
	for at := from + 10; at <= to; at += 10 {
		for first := 0; first < len(all); first += 2 {
			sample, look, cores := &event.Processes{Size: len(all)}, &event.Processes{Size: len(all)}, 0.0
			for i, g := range all[first:min(first+2, len(all))] {
				if g.Ranks = []int{first + i}; g.State != "" {
					look.Groups = append(look.Groups, g)
					g.Frames, g.Own, g.Motion = nil, "", ""
					sample.Groups, cores = append(sample.Groups, g), cores+either(g.Busy, 1.0, 0)
				}
			}
			if node := "n" + strconv.Itoa(first/2); len(sample.Groups) > 0 {
				s.events = append(s.events,
					event.Event{Type: event.TypeProcesses, Time: storyTime(at), Node: node, Processes: sample, Values: readings(event.ProcessCores, cores)},
					event.Event{Type: event.TypeStacks, Time: storyTime(at + 3), Node: node, Processes: look})
			}
		}
	}
}

// prints makes the log grow every 10 s.
func (s *story) prints(until float64) {
	for at := 1.0; at < until; at += 10 {
		s.log().say(at, event.Event{Type: event.TypeHeartbeat, Values: readings(event.LogBytes, 80*at)})
	}
}

func (s *story) allocate(nodes int, gpus ...string) {
	spec := &event.JobSpec{State: event.StateRunning, Nodes: map[string][]string{}}
	for n := range nodes {
		spec.Nodes["n"+strconv.Itoa(n)] = gpus
	}
	s.events = append(s.events, event.Event{Type: event.TypeJob, Time: storyTime(0), Spec: spec})
}

// trainsThen is a job that logs a step a second for 300 s, and then does something else until a time.
func trainsThen(until float64, ranks ...doing) func(*story) {
	return func(s *story) {
		s.allocate((len(ranks)+1)/2, "0", "1")
		s.log().stopsAt300(until)
		s.ranks(-10, 290, []doing{working, working, working, working}[:len(ranks)]...)
		s.ranks(290, 300, []doing{polling, polling, polling, polling}[:len(ranks)]...)
		s.ranks(300, until, ranks...)
	}
}

func neverSteps(until float64, gpus []string, ranks ...doing) func(*story) {
	return func(s *story) {
		s.allocate((len(ranks)+1)/2, gpus...)
		s.log().beat(0, until, "")
		s.ranks(-10, until, ranks...)
	}
}

func live(cases []jobCase) []jobCase {
	for i := range cases {
		cases[i].live = true
	}
	return cases
}

func TestProcessesShowAHang(t *testing.T) {
	gpus := []string{"0", "1"}
	runJobCases(t, live([]jobCase{
		{name: "a loader blocks", tell: trainsThen(500, reducing, reducing, loading, reducing),
			want: stalledAt(330, 335, "critical|rank=2|has hung: rank 2 on n1 is in load_batch (data.py:88), and the other 3 wait in all_reduce")},
		{name: "the others poll in the collective", tell: trainsThen(500, busy(reducing), loading, busy(reducing), busy(reducing)), want: stalledAt(330, 345, "rank=1")},
		{name: "a rank is stopped, and has no stack", tell: trainsThen(500, polling, polling, polling, stopped), want: stalledAt(315, 320, "rank=3|is stopped")},
		{name: "a collective is skipped", tell: trainsThen(500, reducing, inBarrier, reducing, reducing), want: stalledAt(320, 325, "rank=1|waits in barrier (train.py:41)")},
		{name: "a rank has exited", tell: trainsThen(500, reducing, exited, reducing, reducing), want: stalledAt(320, 325, "rank=1|has exited")},
		{name: "all wait for a mount", tell: trainsThen(500, onScratch, onScratch, onScratch, onScratch), want: stalledAt(345, 350, "nobody|all 4 ranks|/scratch")},
		{name: "one process sleeps", tell: trainsThen(500, sleeping), want: stalledAt(345, 350, "it is in rest (train.py:50)")},
		{name: "there is no py-spy", tell: trainsThen(500, asleep, asleep), want: stalledAt(345, 350, "nobody|futex_wait")},
		{name: "the others wait for their GPUs", want: stalledAt(345, 355, "rank=1|load_batch"), tell: func(s *story) {
			trainsThen(500, solving, loading, solving, solving)(s)
			for at := 0.0; at < 500; at += 10 {
				for rank := range 4 {
					use, watts := either(at > 300 && rank == 1, 0.0, 1), either(at > 300, 70.0, 600)
					s.sample(at, strconv.Itoa(rank%2), event.GPUUtilization, use, event.GPUPower, watts)
					s.events[len(s.events)-1].Node = "n" + strconv.Itoa(rank/2)
				}
			}
		}},
		{name: "a busy CPU stays in one place", tell: trainsThen(2400, solving), want: stalledAt(2100, 2115, "fit (model.py:7)")},
		{name: "a rank never joins", tell: neverSteps(400, gpus, joining, joining, sleeping, joining), want: stalledAt(180, 195, "critical|rank=2|has hung in start-up")},
		{name: "the others keep saying that they wait for it", want: stalledAt(180, 195, "rank=2"), tell: func(s *story) {
			neverSteps(400, gpus, joining, joining, sleeping, joining)(s)
			s.prints(400)
		}},
		{name: "a rank never starts", tell: neverSteps(400, gpus, joining, joining, doing{}, joining), want: stalledAt(60, 75, "rank=2|has not joined")},
		{name: "a simulation with no steps and no GPU", tell: neverSteps(400, nil, polling, stopped), want: stalledAt(45, 60, "warning|rank=1")},
		{name: "a simulation whose steps are read ten at a time", want: stalledAt(315, 320, "warning|rank=1"), tell: func(s *story) {
			for n := range 3000 {
				s.log().say(float64(1+n/10), event.Event{Type: event.TypeStep, Step: int64(n), Stage: event.Stage{Number: 1, Work: event.WorkCompute}})
			}
			s.log().beat(0, 400, "")
			s.ranks(0, 300, polling, polling)
			s.ranks(300, 400, polling, stopped)
		}},
		{name: "a trainer that prints no steps", tell: neverSteps(200, nil, in("training_step (fit.py:7)", "wait (threading.py:3)")), want: stalledAt(45, 60, "fit.py:7")},
		{name: "retries that print", want: stalledAt(600, 615, "rest"), tell: func(s *story) {
			trainsThen(700, sleeping)(s)
			s.prints(700)
		}},
		{name: "GPUs are held for nothing", tell: neverSteps(900, gpus, sleeping), want: stalledAt(600, 615, "warning|holds its GPUs and has done nothing|rest (train.py:50)")},
		{name: "a rank never exits", want: stalledAt(390, 405, "rank=1|has hung in shutdown|the other 3 have exited"), tell: func(s *story) {
			trainsThen(600, exited, sleeping, exited, exited)(s)
			s.log().say(300, event.Event{Type: event.TypeStep, Step: 300, PlannedSteps: 300})
		}},
		{name: "the other node has nothing more to say", want: stalledAt(330, 345, "rank=1|the other 3 have exited"), tell: func(s *story) {
			trainsThen(310, exited, sleeping, exited, exited)(s)
			s.log().beat(315, 500, "")
			s.ranks(310, 500, exited, sleeping, doing{}, doing{})
		}},
		{name: "work with no steps ends it", want: stalledAt(345, 350, "ended=400|hung for"), tell: func(s *story) {
			trainsThen(400, sleeping)(s)
			s.log().beat(405, 900, "")
			s.ranks(400, 900, working)
		}},
		{name: "only the first sleep between rounds is news", want: stalledAt(345, 350, "ended=400"), tell: func(s *story) {
			s.sdk(0).beat(0, 1400, "")
			for round := 0.0; round < 1200; round += 400 {
				s.sdk(0).train(round, round+300, 1)
				s.ranks(round, round+300, polling)
				s.ranks(round+300, round+400, sleeping)
			}
			s.sdk(0).train(1200, 1400, 1)
			s.ranks(1200, 1400, polling)
		}},
		{name: "a validation does not put off the news of a hang", want: stalledAt(945, 950, "rest"), tell: func(s *story) {
			s.sdk(0).train(0, 200, 1).train(300, 500, 1).train(600, 900, 1).beat(0, 1100, "")
			s.ranks(0, 890, working)
			s.ranks(900, 1100, sleeping)
		}},
		{name: "min_silence", want: stalledAt(420, 425, ""), tell: func(s *story) {
			s.limit(event.Limits{MinSilence: 2 * time.Minute})
			trainsThen(500, reducing, inBarrier)(s)
		}},
	}))
}

func TestProcessesShowHealth(t *testing.T) {
	gpus := []string{"0", "1"}
	runJobCases(t, live([]jobCase{
		{name: "a silent evaluation on rank 0", tell: trainsThen(7200, working, busy(inBarrier), inBarrier, inBarrier)},
		{name: "one long call", tell: trainsThen(2000, solving, inBarrier)},
		{name: "one long call, and no py-spy", tell: trainsThen(2000, polling, asleep)},
		{name: "work outlasts min_silence", tell: func(s *story) {
			s.limit(event.Limits{MinSilence: 3 * time.Second})
			trainsThen(900, solving)(s)
		}},
		{name: "a checkpoint is written", tell: func(s *story) {
			trainsThen(4000, onScratch, inBarrier)(s)
			for i, e := range s.events {
				if e.Type == event.TypeProcesses {
					s.events[i].Values = readings(event.ProcessCores, 0.01, event.ProcessIO, 5e6)
				}
			}
		}},
		{name: "the host sleeps while the GPUs work", tell: func(s *story) {
			trainsThen(2000, sleeping)(s)
			s.gpus(0, 2000, 1, 600)
		}},
		{name: "the rank that works is on a node that nobody watches", tell: func(s *story) {
			s.allocate(2, gpus...)
			s.log().stopsAt300(590)
			s.ranks(0, 590, inBarrier, inBarrier, doing{}, doing{})
		}},
		{name: "an announced evaluation waits for a service", tell: func(s *story) {
			s.sdk(0).train(1, 300, 1).beat(0, 300, event.PhaseTrain).beat(301, 2000, event.PhaseEval)
			s.ranks(0, 300, working, working)
			s.ranks(300, 2000, sleeping, inBarrier)
		}},
		{name: "an announced phase ends", tell: func(s *story) {
			s.sdk(0).train(1, 300, 1).beat(0, 300, event.PhaseTrain).beat(301, 400, event.PhaseEval).beat(401, 500, event.PhaseTrain).train(415, 500, 1)
			s.ranks(0, 500, sleeping)
		}},
		{name: "rank 0 prints as it waits for a service", tell: func(s *story) {
			trainsThen(590, sleeping, inBarrier)(s)
			s.sdk(0).stopsAt300(590)
			s.prints(590)
		}},
		{name: "it slept between rounds before its log was flushed", tell: func(s *story) {
			s.log().beat(0, 700, "").train(500, 500.01, 0.0001).say(501, event.Event{Type: event.TypeHeartbeat, Values: readings(event.LogBytes, 8192)})
			for round := 0.0; round < 700; round += 300 {
				s.ranks(round, round+220, working)
				s.ranks(round+220, round+300, sleeping)
			}
			s.log().beat(705, 900, "")
		}},
		{name: "it trains, and then serves", tell: trainsThen(2000, serving)},
		{name: "the trainer has ended, and its script sleeps", tell: func(s *story) {
			trainsThen(590, asleep)(s)
			for _, e := range s.events {
				if e.Processes != nil {
					e.Processes.Scripted = storySecond(e.Time) > 305
				}
			}
		}},
		{name: "a debugger", tell: trainsThen(2000, debugging, reducing)},
		{name: "a suspension", tell: func(s *story) {
			trainsThen(900, stopped, stopped)(s)
			s.state(330, event.StateSuspended, "")
		}},
		{name: "preprocessing", tell: neverSteps(7200, gpus, solving, inBarrier)},
		{name: "a server", tell: neverSteps(7200, gpus, in("main (app.py:3)", "run_forever (base_events.py:608)"), reducing)},
		{name: "a workflow manager", tell: neverSteps(7200, nil, sleeping)},
		{name: "a farm's tasks end one by one", tell: neverSteps(7200, nil, exited, exited, asleep, exited)},
		{name: "a simulation", tell: neverSteps(7200, nil, polling, polling)},
		{name: "an SDK with no agent computes", tell: func(s *story) {
			s.sdk(0).stopsAt300(900)
			for at := 302; at < 900; at += 5 {
				s.sdk(0).say(float64(at), event.Event{Type: event.TypeHeartbeat, Text: "validate (train.py:" + strconv.Itoa(at%2) + ")", Values: readings(event.ProcessCores, 1)})
			}
		}},
	}))
}
