package detectors

import (
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func stalledAt(from, to float64, says string) []outcome {
	return []outcome{{"training_stalled", from, to, says}}
}

// stopsAt300 is a rank that steps every second and then only heartbeats.
func (s speaker) stopsAt300(until float64) speaker { return s.train(1, 300, 1).beat(0, until, "") }

func TestStallsAreFound(t *testing.T) {
	runJobCases(t, []jobCase{
		{name: "heartbeats without steps", want: stalledAt(345, 360, "critical|onset=300|open|no step for 45 s|last step was 300"),
			tell: func(s *story) { s.sdk(0).stopsAt300(600) }},
		{name: "one rank stopped", want: stalledAt(345, 360, "rank=3|device=n1/1|45 s; rank 3 on n1 fell silent"), tell: func(s *story) {
			for rank := range 3 {
				s.sdk(rank).stopsAt300(600)
			}
			s.sdk(3).stopsAt300(300)
		}},
		{name: "the only rank that logs stopped", want: stalledAt(345, 360, "rank=0"), tell: func(s *story) {
			s.sdk(0).stopsAt300(300)
			s.sdk(1).beat(0, 600, event.PhaseStartup)
		}},
		{name: "a rank is stuck one step behind", want: stalledAt(345, 360, "rank=1|stopped first, at step 299|loader.py"), tell: func(s *story) {
			s.sdk(0).stopsAt300(600).say(330, event.Event{Type: event.TypeHeartbeat, Text: "all_reduce"})
			s.sdk(1).train(1, 299, 1).beat(0, 600, "").say(330, event.Event{Type: event.TypeHeartbeat, Text: "loader.py"})
		}},
		{name: "a rank is stuck in the same step, and the rest wait", want: stalledAt(345, 360, "rank=10|rank 10 on n5 is in read (shard.py:7), and the other 10 wait in the backward pass"), tell: func(s *story) {
			for rank := range 10 {
				s.sdk(rank).stopsAt300(400).say(330, event.Event{Type: event.TypeHeartbeat, Text: "_engine_run_backward (torch/autograd/graph.py:9)\nmain (train.py:4)"})
			}
			s.sdk(10).stopsAt300(400).say(335, event.Event{Type: event.TypeHeartbeat, Text: "read (shard.py:7)\nmain (train.py:2)"})
		}},
		{name: "stacks that show no wait blame nobody", want: stalledAt(345, 360, "nobody"), tell: func(s *story) {
			s.sdk(0).stopsAt300(400).say(330, event.Event{Type: event.TypeHeartbeat, Text: "main (train.py:4)"})
			s.sdk(1).stopsAt300(400).say(330, event.Event{Type: event.TypeHeartbeat, Text: "main (train.py:2)"})
		}},
		{name: "a later limit keeps an earlier one", want: stalledAt(420, 435, ""), tell: func(s *story) {
			s.limit(event.Limits{MinSilence: 2 * time.Minute})
			s.limit(event.Limits{Checkpoint: time.Hour})
			s.sdk(0).stopsAt300(600)
		}},
		{name: "no rank stands out", want: stalledAt(345, 360, "nobody|device=/:"), tell: func(s *story) {
			s.sdk(0).stopsAt300(600)
			s.sdk(1).stopsAt300(600)
		}},
		{name: "a node whose clock is behind is not silent", live: true, want: stalledAt(345, 360, "nobody"), tell: func(s *story) {
			s.sdk(0).stopsAt300(400)
			s.sdk(1).train(-29, 270, 1).beat(-30, 370, "")
			s.lasts = 410
		}},
		{name: "steps resume, and stop again", tell: func(s *story) { s.sdk(0).stopsAt300(900).train(400, 700, 1) },
			want: append(stalledAt(345, 360, "ended=400"), stalledAt(745, 760, "open")...)},
		{name: "a pause that recurs becomes normal", tell: func(s *story) {
			s.sdk(0).stopsAt300(1500).train(400, 700, 1).train(800, 1100, 1).train(1200, 1500, 1)
		}, want: append(stalledAt(345, 360, "ended=400"), stalledAt(745, 760, "ended=800")...)},
		{name: "a log that only repeats a warning", want: stalledAt(600, 615, "5 min"), tell: func(s *story) {
			s.log().train(1, 300, 1)
			for at := 0.0; at < 700; at += 3 {
				s.log().say(at, event.Event{Type: event.TypeHeartbeat, Values: readings(event.LogBytes, 80*at)})
				if at > 300 {
					s.log().say(at, event.Event{Type: event.TypeStep, Step: 300})
				}
			}
		}},
		{name: "one rank stopped and the other timed out", tell: func(s *story) {
			s.log().stopsAt300(1000).fail(900, event.ClassNCCLTimeout, "Watchdog caught collective operation timeout")
		}, want: append(stalledAt(600, 615, "open"), outcome{"training_crashed", 900, 915, "nccl_timeout|Watchdog"})},
		{name: "a cancel flushes old steps", want: stalledAt(600, 615, "open"), tell: func(s *story) {
			s.log().stopsAt300(720).train(701, 701.01, 0.001).fail(700, event.ClassCancelled, "JOB CANCELLED")
		}},
		{name: "100 s steps", want: stalledAt(1300, 1315, ""), tell: func(s *story) { s.sdk(0).train(100, 1000, 100).beat(0, 1400, "") }},
		{name: "a compilation does not set the pace", want: stalledAt(945, 960, ""), tell: func(s *story) {
			s.sdk(0).train(1, 1, 1).train(600, 900, 1).beat(0, 1000, "")
		}},
		{name: "min_silence on a polled log", want: stalledAt(14, 18, ""), tell: func(s *story) {
			s.TrainingStalled.MinSilence = 3 * time.Second
			for at := 1.0; at < 30; at++ {
				for i := 0; i < 10 && at > 8 && at < 12; i++ {
					s.log().step(at)
				}
				s.log().say(at, event.Event{Type: event.TypeHeartbeat})
			}
		}},
		{name: "the job's own limit", want: stalledAt(420, 435, ""), tell: func(s *story) {
			s.limit(event.Limits{MinSilence: 2 * time.Minute})
			s.sdk(0).stopsAt300(600)
		}},
		{name: "a log and spinning GPUs", want: stalledAt(345, 360, "at 70 W, against a working 600 W|device=/:"), tell: func(s *story) {
			s.log().stopsAt300(500)
			s.gpus(0, 300, 1, 600)
			s.gpus(310, 500, 1, 70)
		}},
		{name: "spinning GPUs alone", want: stalledAt(480, 495, "probably hung|ended=610"), tell: func(s *story) {
			s.gpus(0, 300, 1, 600)
			s.gpus(310, 600, 1, 70)
			s.gpus(610, 700, 1, 600)
		}},
		{name: "one idle GPU among spinning ones", want: stalledAt(480, 495, "device=n0/2"), tell: func(s *story) {
			s.gpus(0, 300, 1, 600, "0", "1", "2")
			s.gpus(310, 600, 1, 70)
			s.gpus(310, 600, 0, 60, "2")
		}},
		{name: "a frozen process and idle GPUs", want: stalledAt(345, 360, "GPUs are idle"), tell: func(s *story) {
			s.TelemetryLost.Disabled = true
			s.sdk(0).stopsAt300(300)
			s.gpus(0, 300, 1, 600)
			s.gpus(310, 400, 0, 60)
		}},
		{name: "a checkpoint that never ends", want: stalledAt(2105, 2120, "in a checkpoint for 30 min|limit for a checkpoint is 30 min"),
			tell: func(s *story) { s.sdk(0).stopsAt300(300).beat(305, 2200, event.PhaseCheckpoint) }},
		{name: "a start-up that never ends", want: stalledAt(3600, 3615, "in start-up for 60 min"),
			tell: func(s *story) { s.sdk(0).beat(0, 3700, event.PhaseStartup) }},
		{name: "a stall after an evaluation", want: stalledAt(950, 965, ""), tell: func(s *story) {
			s.sdk(0).stopsAt300(300).beat(305, 900, event.PhaseEval).beat(905, 1000, event.PhaseTrain)
		}},
		{name: "a host that is short of memory", live: true, want: stalledAt(345, 360, "On n0 tasks waited for memory 50%"), tell: func(s *story) {
			s.sdk(0).stopsAt300(400)
			for at := 0.0; at < 400; at += 10 {
				s.sample(at, "host", event.NodeMemoryPressure, max(at-300, 0)/2)
			}
		}},
	})
}

func TestWhatIsNoStall(t *testing.T) {
	bursts := func(s *story) {
		for at := 600.0; at <= 3000; at += 600 {
			for range 100 {
				s.log().step(at)
			}
		}
		s.log().beat(0, 3500, "")
	}
	runJobCases(t, []jobCase{
		{name: "long phases on one rank", tell: func(s *story) {
			s.sdk(0).beat(0, 2000, event.PhaseStartup).train(2001, 2100, 1).beat(2105, 3500, event.PhaseCheckpoint).train(3501, 3600, 1)
			s.sdk(1).beat(0, 3600, "").train(2001, 2100, 1).train(3501, 3600, 1)
		}},
		{name: "a checkpoint holds up the heartbeats too", tell: func(s *story) {
			s.sdk(0).stopsAt300(300).beat(301, 301, event.PhaseCheckpoint).train(900, 1000, 1)
		}},
		{name: "100 s steps", tell: func(s *story) { s.sdk(0).train(1, 2000, 100).beat(0, 2000, "") }},
		{name: "buffered output", tell: bursts},
		{name: "buffered output with min_silence", tell: func(s *story) { s.TrainingStalled.MinSilence = 3 * time.Second; bursts(s) }},
		{name: "output that is held back", tell: func(s *story) {
			s.log().beat(0, 8000, "")
			s.gpus(0, 8000, 1, 600)
		}},
		{name: "an evaluation that only the GPUs show", tell: func(s *story) {
			s.log().stopsAt300(1300).train(1200, 1300, 1)
			s.gpus(0, 1300, 1, 600)
		}},
		{name: "a suspension", tell: func(s *story) {
			s.log().stopsAt300(1300).train(1210, 1300, 1)
			s.gpus(0, 300, 1, 600)
			s.gpus(310, 1200, 0, 60)
			s.state(305, event.StateSuspended, "")
			s.state(1200, event.StateRunning, "")
		}},
		{name: "a requeue", tell: func(s *story) {
			s.log().stopsAt300(2000)
			s.state(305, event.StateRequeued, "")
			s.state(1000, event.StateRunning, "")
		}},
		{name: "work after the last planned step", tell: func(s *story) {
			s.log().stopsAt300(4000).say(301, event.Event{Type: event.TypeStep, Step: 301, PlannedSteps: 301})
		}},
		{name: "an explicit finish", tell: func(s *story) {
			s.sdk(0).stopsAt300(300).beat(301, 301, event.PhaseDone)
			s.log().stopsAt300(1000)
			s.lasts = 1000
		}},
		{name: "an outage of jobwatch", tell: func(s *story) {
			s.sdk(0).stopsAt300(300).beat(900, 1000, "").train(902, 1000, 1)
			s.down, s.up = 301, 899
		}},
		{name: "a throttled GPU", tell: func(s *story) {
			s.gpus(0, 300, 1, 600, "0")
			for at := 310.0; at < 900; at += 10 {
				s.sample(at, "0", event.GPUUtilization, 1, event.GPUPower, 200, event.GPUThrottleReasons, event.ThrottlePowerBrake)
			}
		}},
		{name: "low power while the network is busy", tell: func(s *story) {
			s.gpus(0, 300, 1, 600)
			s.gpus(310, 900, 1, 150)
			for at := 0.0; at < 900; at += 10 {
				s.sample(at, "mlx5_0/1", event.NetTransmitBytes, 5e9*at)
			}
		}},
		{name: "turned off by the job", tell: func(s *story) {
			s.limit(event.Limits{Ignore: []event.Kind{"training_stalled"}})
			s.sdk(0).stopsAt300(600)
		}},
	})
}

func TestJobTelemetryLost(t *testing.T) {
	lost := func(says string) []outcome { return []outcome{{"telemetry_lost", 345, 360, says}} }
	runJobCases(t, []jobCase{
		{name: "silence from a job that works, and its return", live: true, want: lost("/sdk|ended=900"), tell: func(s *story) {
			s.sdk(0).stopsAt300(300).beat(900, 1000, "").train(901, 1000, 1)
			s.gpus(0, 1000, 1, 600)
		}},
		{name: "the follower dies", live: true, want: lost("/log|open"), tell: func(s *story) { s.log().stopsAt300(300).lasts = 2000 }},
		{name: "one rank is silent while the job steps on", live: true, want: lost("rank=1|1 of its 2 ranks"), tell: func(s *story) {
			s.sdk(0).train(1, 600, 1).beat(0, 600, "")
			s.sdk(1).stopsAt300(300)
		}},
		{name: "the end of a file", tell: func(s *story) {
			s.sdk(0).stopsAt300(300).say(300, event.Event{Type: event.TypeHealth, Status: event.StatusStopped})
			s.lasts = 2000
		}},
		{name: "the end of the run", tell: func(s *story) {
			s.sdk(0).stopsAt300(300).lasts = 2000
			s.state(320, event.StateCompleted, "")
		}},
	})
}

func TestIdleGPUs(t *testing.T) {
	runJobCases(t, []jobCase{
		{name: "a notebook is idle and not stalled", want: []outcome{{"gpu_idle", 2100, 2170, "its 2 GPUs unused for 30 min|ended=3010"}}, tell: func(s *story) {
			s.log().beat(0, 3100, "")
			s.gpus(0, 300, 0.8, 400)
			s.gpus(310, 3000, 0, 60)
			s.gpus(3010, 3100, 0.8, 400)
		}},
		{name: "one GPU is never used", want: []outcome{{"gpu_idle", 1800, 1860, "GPU 1 on n0"}}, tell: func(s *story) {
			s.gpus(0, 2000, 1, 600, "0")
			s.gpus(0, 2000, 0, 60, "1")
		}},
		{name: "a long start-up", tell: func(s *story) {
			s.sdk(0).beat(0, 3000, event.PhaseStartup)
			s.gpus(0, 3000, 0, 60)
		}},
	})
}

func TestCrashes(t *testing.T) {
	crashed := func(says string) []outcome { return []outcome{{"training_crashed", 300, 316, says}} }
	runJobCases(t, []jobCase{
		{name: "the first real error is quoted", want: crashed("/cuda_oom|ran out of GPU memory|rank=1|Tried to allocate|after step 300"), tell: func(s *story) {
			s.sdk(0).stopsAt300(300).fail(301.5, event.ClassNCCLError, "connection closed by peer")
			s.sdk(1).stopsAt300(300).fail(301, event.ClassCUDAOOM, "Tried to allocate 2 GiB")
			s.sdk(0).fail(302, event.ClassException, "ChildFailedError")
			s.lasts = 600
		}},
		{name: "the launcher cancels the other tasks", want: crashed("KeyError"), tell: func(s *story) {
			s.log().stopsAt300(320).fail(301, event.ClassException, "KeyError")
			s.log().fail(302, event.ClassCancelled, "STEP CANCELLED")
		}},
		{name: "the log's error comes after the scheduler's word", want: crashed("/cuda_oom|GPU memory|Tried to allocate"), tell: func(s *story) {
			s.log().stopsAt300(300).fail(306, event.ClassCUDAOOM, "Tried to allocate 2 GiB")
			s.state(305, event.StateFailed, "NonZeroExitCode")
		}},
		{name: "the script hides the exit status", want: crashed("KeyError"), tell: func(s *story) {
			s.log().stopsAt300(300).fail(301, event.ClassException, "KeyError")
			s.state(303, event.StateCompleted, "")
		}},
		{name: "buffered steps are flushed at the exit", want: crashed("KeyError|open"), tell: func(s *story) {
			s.log().stopsAt300(340).train(304, 304.01, 0.001).fail(301, event.ClassException, "KeyError")
		}},
		{name: "host memory", want: crashed("/host_oom"), tell: func(s *story) { s.state(305, event.StateFailed, "OutOfMemory") }},
		{name: "time limit", want: crashed("/time_limit"), tell: func(s *story) {
			s.log().stopsAt300(300).fail(301, event.ClassSignal, "SIGTERM")
			s.state(305, event.StateTimeout, "")
		}},
		{name: "node failure", want: crashed("/node_failure"), tell: func(s *story) { s.state(305, event.StateNodeFail, "") }},
		{name: "a restart within the run", want: crashed("ended=340"), tell: func(s *story) {
			s.log().stopsAt300(400).train(340, 400, 1).fail(301, event.ClassCUDAError, "illegal memory access")
		}},
		{name: "an error at the end of a clockless file", clockless: true, want: crashed("second"), tell: func(s *story) {
			s.log().train(1, 300, 1).fail(100.5, event.ClassCUDAOOM, "first")
			s.log().fail(301, event.ClassCUDAOOM, "second")
		}},
		{name: "caught and retried", tell: func(s *story) { s.log().stopsAt300(300).fail(100.5, event.ClassCUDAOOM, "retrying") }},
		{name: "caught in a job with 100 s steps", tell: func(s *story) {
			s.sdk(0).train(100, 1000, 100).beat(0, 1000, "").fail(510, event.ClassException, "retrying")
		}},
		{name: "caught during start-up", tell: func(s *story) {
			s.sdk(0).beat(0, 700, "").train(600, 700, 1).fail(20, event.ClassException, "no flash attention")
		}},
		{name: "a cancel and its errors", tell: func(s *story) {
			s.log().stopsAt300(320).fail(301, event.ClassSignal, "SIGTERM")
			s.log().fail(302, event.ClassCancelled, "JOB CANCELLED")
			s.log().fail(303, event.ClassNCCLError, "connection closed by peer")
			s.state(320, event.StateCancelled, "")
		}},
		{name: "a preemption that only the scheduler tells of", tell: func(s *story) {
			s.sdk(0).stopsAt300(300).fail(301, event.ClassException, "DataLoader worker is killed")
			s.state(303, event.StatePreempted, "")
		}},
	})
}
