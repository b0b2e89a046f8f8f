package sdk

import (
	"context"
	"errors"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

func finish(t *testing.T, run *Run) {
	t.Helper()
	if err := run.Finish(t.Context()); err != nil {
		t.Fatal(err)
	}
}

func TestStepTimeIsPerStepAndLeavesOutPhases(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		run, s := start(t, none)
		time.Sleep(1500 * time.Millisecond)
		run.Log(0, Loss(3))
		time.Sleep(time.Second)
		end := run.Phase(Checkpoint)
		time.Sleep(time.Minute)
		end()
		end()
		time.Sleep(time.Second)
		run.Log(4)
		time.Sleep(time.Second)
		run.Log(4, GradNorm(1))
		time.Sleep(time.Second)
		run.Log(5)
		run.Log(-1)
		run.Log(6, StepTime(7*time.Second))
		finish(t, run)

		var seconds []float64
		for _, step := range s.steps() {
			seconds = append(seconds, step.Values[stepSeconds])
		}
		if want := []float64{0, 0.5, 0, 2, 7}; !slices.Equal(seconds, want) {
			t.Errorf("step times %v, want %v", seconds, want)
		}
		var phases []string
		for _, p := range s.progress() {
			if beat := p.GetHeartbeat(); beat != nil {
				phases = append(phases, beat.Phase)
			}
		}
		if want := []string{"startup", "train", "checkpoint", "train", "done"}; len(phases) < 60 || !slices.Equal(slices.Compact(phases), want) {
			t.Errorf("phases %v, want %v, once a second", phases, want)
		}
	})
}

func TestValuesThatAreNotFiniteArrive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		run, s := start(t, none)
		run.Log(1, Loss(math.NaN()), GradNorm(math.Inf(1)), Skipped())
		finish(t, run)
		if v := s.steps()[0].Values; !math.IsNaN(v["loss"]) || !math.IsInf(v["grad_norm"], 1) || v["step_skipped"] != 1 {
			t.Errorf("got %v", v)
		}
	})
}

func TestTrainingGoesOnAndReportsResume(t *testing.T) {
	for _, o := range []outage{down, slow, refusing, unknown} {
		t.Run(string(o), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				run, s := start(t, o)
				run.Subscribe(Subscription{Email: "me@example.org"})
				const steps = 100
				began := time.Now()
				for step := range int64(steps) {
					time.Sleep(time.Second)
					run.Log(step, Loss(1))
				}
				if took := time.Since(began); took != steps*time.Second {
					t.Errorf("training took %v on the fake clock", took)
				}
				s.locked(func() { s.outage = none })
				time.Sleep(time.Minute)
				synctest.Wait()
				if got := len(s.steps()); got != steps || len(s.requests) != 1 || len(s.warnings) != 1 || run.Dropped() != 0 {
					t.Errorf("%d steps, requests %v, warnings %v, %d dropped", got, s.requests, s.warnings, run.Dropped())
				}
			})
		})
	}
}

func TestTheBufferIsBoundedAndKeepsTheNewest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		run, s := start(t, none)
		for step := range int64(capacity + 7) {
			run.Log(step)
		}
		if run.Dropped() != 7 {
			t.Errorf("%d dropped, want 7", run.Dropped())
		}
		err := run.Finish(t.Context())
		if steps := s.steps(); err == nil || len(steps)+run.Dropped() != capacity+7 || steps[len(steps)-1].Number != capacity+6 {
			t.Errorf("%d steps arrived, and Finish said %v", len(steps), err)
		}
	})
}

func TestFinishHasADeadline(t *testing.T) {
	for o, want := range map[outage]time.Duration{down: 0, slow: finishTimeout, refusing: finishTimeout} {
		synctest.Test(t, func(t *testing.T) {
			run, _ := start(t, o)
			run.Log(1)
			began := time.Now()
			if err := run.Finish(t.Context()); err == nil || time.Since(began) != want || run.Dropped() != 2 {
				t.Errorf("%s: Finish said %v after %v on the fake clock", o, err, time.Since(began))
			}
		})
	}
}

func TestFinishedIsForThoseNamedOrElseTheOwner(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		run, s := start(t, none)
		run.Subscribe(Subscription{Finished: true})
		run.Subscribe(Subscription{Slack: "#runs", Finished: true})
		run.Unsubscribe(Subscription{Finished: true})
		want := []proto.Message{
			&v1.SubscribeRequest{Job: "42", Finished: true},
			&v1.SubscribeRequest{Job: "42", Recipients: []*v1.Recipient{{Channel: "slack", To: "#runs"}}, Finished: true},
			&v1.UnsubscribeRequest{Job: "42", Finished: true},
		}
		if err := run.Finish(t.Context()); err != nil || !slices.EqualFunc(s.requests, want, proto.Equal) {
			t.Errorf("requests %v, and Finish said %v", s.requests, err)
		}
	})
}

func TestRequestsKeepTheirOrderAndAWrongOneCostsNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		run, s := start(t, none)
		run.Subscribe(Subscription{Email: "nobody", Slack: "#runs", Severity: "info"})
		run.SetLimits(Limits{MinSilence: 3 * time.Second})
		run.Unsubscribe(Subscription{Slack: "#runs"})
		err := run.Finish(t.Context())
		to := []*v1.Recipient{{Channel: "slack", To: "#runs"}}
		want := []proto.Message{
			&v1.SubscribeRequest{Job: "42", Recipients: to, Severity: "info"},
			&v1.SetLimitsRequest{Job: "42", MinSilence: durationpb.New(3 * time.Second)},
			&v1.UnsubscribeRequest{Job: "42", Recipients: to},
		}
		if err == nil || len(s.warnings) != 1 || !slices.EqualFunc(s.requests, want, proto.Equal) {
			t.Errorf("requests %v, warnings %v, and Finish said %v", s.requests, s.warnings, err)
		}
	})
}

func TestAnOverdueStepSendsAStackAndAFailedRunIsNotDone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		run, s := start(t, none)
		run.Log(1)
		time.Sleep(2500 * time.Millisecond)
		run.Fail(nil)
		run.Fail(errors.New("bad \xff shard"))
		finish(t, run)
		all := s.progress()
		if stack := all[len(all)-2].GetHeartbeat().GetStack(); !strings.HasPrefix(stack, "goroutine 1 ") {
			t.Errorf("the stack is %q", stack)
		}
		if last := all[len(all)-1].GetError(); last.GetClass() != "exception" || last.GetText() != "bad  shard" {
			t.Errorf("the last report is %v", all[len(all)-1])
		}
	})
}

func TestOutsideAJobARunWarnsOnceAndDoesNothing(t *testing.T) {
	var warnings []error
	run := Start(Options{OnError: func(err error) { warnings = append(warnings, err) }})
	run.Subscribe(Subscription{Email: "me@example.org"})
	run.Log(1)
	run.Phase(Eval)()
	finish(t, run)
	if _, err := run.Incidents(t.Context()); len(warnings) != 1 || !errors.Is(warnings[0], ErrNoJob) || !errors.Is(err, ErrNoJob) {
		t.Errorf("warnings %v, and Incidents said %v", warnings, err)
	}
}

func BenchmarkLog(b *testing.B) {
	run := Start(Options{Job: "42", Socket: filepath.Join(b.TempDir(), "absent"), OnError: func(error) {}})
	for step := int64(0); b.Loop(); step++ {
		run.Log(step, Loss(2.3), GradNorm(0.9))
	}
	_ = run.Finish(context.Background()) // Nothing listens.
}
