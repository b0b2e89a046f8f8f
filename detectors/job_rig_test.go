package detectors

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// story is what happens to one job, in seconds from its start.
type story struct {
	Settings
	events []event.Event
	random *rand.Rand
	// steps holds the next step number of each source and rank.
	steps map[speaker]int64
	// lasts is how long the service goes on ticking, if that is beyond the last event.
	lasts float64
	// up is when the service came up again, after it went down at down.
	down, up float64
	// schedulerDown is set if no poll of the scheduler succeeds.
	schedulerDown bool
}

func storyTime(second float64) time.Time {
	return time.Date(2026, 3, 2, 10, 0, 0, 0, time.UTC).Add(time.Duration(second * float64(time.Second)))
}

func storySecond(t time.Time) float64 { return t.Sub(storyTime(0)).Seconds() }

// speaker is one rank's SDK, or a job's log.
type speaker struct {
	*story
	source string
	rank   int
}

func (s *story) sdk(rank int) speaker { return speaker{s, event.SourceSDK, rank} }
func (s *story) log() speaker         { return speaker{s, event.SourceLog, 0} }

func (s speaker) say(second float64, e event.Event) {
	e.Time, e.Job, e.Source, e.Rank = storyTime(second), "4242", s.source, s.rank
	if s.source == event.SourceSDK {
		e.Node, e.Device = "n"+strconv.Itoa(s.rank/2), strconv.Itoa(s.rank%2)
	}
	s.events = append(s.events, e)
}

func (s speaker) step(second float64, pairs ...any) {
	s.steps[s]++
	s.say(second, event.Event{Type: event.TypeStep, Step: s.steps[s], Values: readings(pairs...)})
}

func (s speaker) train(from, to, every float64) speaker {
	for i := 0.0; from+i*every <= to; i++ {
		s.step(from + i*every)
	}
	return s
}

func (s speaker) beat(from, to float64, phase event.Phase) speaker {
	for at := from; at <= to; at += 5 {
		s.say(at, event.Event{Type: event.TypeHeartbeat, Phase: phase})
	}
	return s
}

func (s speaker) fail(second float64, class event.ErrorClass, text string) {
	s.say(second, event.Event{Type: event.TypeError, Class: class, Text: text})
}

func (s *story) state(second float64, state event.State, reason string) {
	s.events = append(s.events, event.Event{Type: event.TypeJob, Time: storyTime(second), Spec: &event.JobSpec{State: state, Reason: reason}})
}

func (s *story) limit(limits event.Limits) {
	s.events = append(s.events, event.Event{Type: event.TypeCommand, Time: storyTime(0), Command: &event.Command{Action: event.ActionLimit, Limits: limits}})
}

func (s *story) sample(second float64, device string, pairs ...any) {
	s.events = append(s.events, event.Event{Type: event.TypeDevice, Time: storyTime(second), Node: "n0", Device: device, Values: readings(pairs...)})
}

// gpus samples two GPUs, or the ones named, every 10 s.
func (s *story) gpus(from, to, utilization, watts float64, devices ...string) {
	if devices == nil {
		devices = []string{"0", "1"}
	}
	for at := from; at <= to; at += 10 {
		for _, device := range devices {
			s.sample(at, device, event.GPUUtilization, utilization, event.GPUPower, watts)
		}
	}
}

func (s *story) noisy(v, share float64) float64 { return v * (1 + share*s.random.NormFloat64()) }

// outcome is a finding that must be detected between two seconds, or two steps where there is no clock.
type outcome struct {
	kind     event.Kind
	from, to float64
	// says lists, between bars, what the finding must say of itself.
	says string
}

type jobCase struct {
	name string
	tell func(*story)
	want []outcome
	// clockless stories lose their times, and live ones depend on when their events arrive.
	clockless, live bool
}

// told runs events through a Job, and keeps every report.
type told struct {
	job      detect.Job
	settings *Settings
	set      *detect.Set
	reports  []event.Finding
	// restores says at which events the state is saved and restored, if at all.
	restores      *rand.Rand
	schedulerDown bool
}

func (r *told) check() *detect.Check {
	if r.set == nil {
		r.set = r.settings.Set()
	}
	return recording(r.set, &r.reports)
}

func (r *told) observe(t *testing.T, e event.Event, arrived float64, chance int) {
	e.Arrived = storyTime(arrived)
	r.job.Observe(r.check(), &e)
	if r.restores != nil && r.restores.IntN(chance) == 0 {
		roundTrip(t, &r.job)
		if err := r.job.Restore(r.set); err != nil {
			t.Fatal(err)
		}
	}
}

func (r *told) tick(now, up float64) {
	r.job.Tick(r.check(), event.Tick{Now: storyTime(now), Since: storyTime(up), SchedulerDown: r.schedulerDown})
}

// live delivers each event when it happens.
func (r *told) live(t *testing.T, s *story) *told {
	next := 2.5
	r.schedulerDown = s.schedulerDown
	tickUntil := func(now float64) {
		for ; next <= now; next += 5 {
			if next >= s.up {
				r.tick(next, s.up)
			} else if next < s.down {
				r.tick(next, 0)
			}
		}
	}
	for _, e := range s.events {
		tickUntil(storySecond(e.Time))
		r.observe(t, e, storySecond(e.Time), len(s.events)/6+1)
	}
	tickUntil(s.lasts)
	r.job.End(r.check())
	return r
}

// backlog delivers all events at once, a day late.
func (r *told) backlog(t *testing.T, events []event.Event) *told {
	const day = 86400
	for _, e := range events {
		r.observe(t, e, day, len(events)/6+1)
	}
	r.tick(day+10, 0)
	r.job.End(r.check())
	return r
}

// shuffled lets each rank's stream, and the devices', run up to two minutes ahead of the others.
func shuffled(events []event.Event, random *rand.Rand) []event.Event {
	delays := map[speaker]time.Duration{}
	due := func(e event.Event) time.Time {
		if e.Type == event.TypeJob || e.Type == event.TypeCommand {
			return e.Time
		}
		stream := speaker{source: e.Source, rank: e.Rank}
		if _, drawn := delays[stream]; !drawn {
			delays[stream] = time.Duration(random.IntN(120)) * time.Second
		}
		return e.Time.Add(delays[stream])
	}
	type dated struct {
		due time.Time
		e   *event.Event
	}
	var order []dated
	for i := range events {
		order = append(order, dated{due(events[i]), &events[i]})
	}
	slices.SortStableFunc(order, func(a, b dated) int { return a.due.Compare(b.due) })
	var mixed []event.Event
	for _, d := range order {
		mixed = append(mixed, *d.e)
	}
	return mixed
}

// findings gives each finding's last report, in the order opened.
func (r *told) findings(t *testing.T) (all []event.Finding) {
	open := map[string]int{}
	for _, f := range r.reports {
		f.Job = "4242"
		i, known := open[f.Key()]
		if !known {
			if f.Closed {
				t.Errorf("a finding ended that was not open: %s", accountOf(f))
			}
			i, all = len(all), append(all, f)
		}
		if all[i], open[f.Key()] = f, i; f.Closed {
			delete(open, f.Key())
		}
	}
	return all
}

func detectedAt(f event.Finding) float64 {
	if f.Detected.IsZero() && f.DetectedStep != nil {
		return float64(*f.DetectedStep)
	}
	return storySecond(f.Detected)
}

func accountOf(f event.Finding) string {
	who, state := "nobody", "open"
	if f.Rank != nil {
		who = fmt.Sprint("rank=", *f.Rank)
	}
	if f.Closed {
		state = fmt.Sprintf("ended=%.0f", storySecond(f.Ended))
	}
	return fmt.Sprintf("%s/%s %s at %v onset=%.0f %s %s device=%s/%s: %s. %s %q",
		f.Kind, f.Variant, f.Severity, detectedAt(f), storySecond(f.Onset), state, who, f.Node, f.Device, f.Headline, f.Summary, f.Quote)
}

func (r *told) expect(t *testing.T, how string, want []outcome) {
	t.Helper()
	got := r.findings(t)
	for _, w := range want {
		i := slices.IndexFunc(got, func(f event.Finding) bool {
			unsaid := func(words string) bool { return !strings.Contains(accountOf(f), words) }
			return f.Kind == w.kind && detectedAt(f) >= w.from && detectedAt(f) <= w.to && !slices.ContainsFunc(strings.Split(w.says, "|"), unsaid)
		})
		if i < 0 {
			t.Errorf("%s: missing %+v", how, w)
		} else {
			got = slices.Delete(got, i, i+1)
		}
	}
	for _, f := range got {
		t.Errorf("%s: unwanted %s", how, accountOf(f))
	}
}

// runJobCases tells each story live, through restarts, and as a backlog in and out of order.
func runJobCases(t *testing.T, cases []jobCase) {
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			s := &story{Settings: DefaultSettings(), random: rand.New(rand.NewPCG(1, 2)), steps: map[speaker]int64{}}
			c.tell(s)
			slices.SortStableFunc(s.events, func(a, b event.Event) int { return a.Time.Compare(b.Time) })
			play := func(r *told) *told { return r.live(t, s) }
			if c.clockless {
				for i := range s.events {
					s.events[i].Time = time.Time{}
				}
				play = func(r *told) *told { return r.backlog(t, s.events) }
			}
			plain := play(&told{settings: &s.Settings})
			plain.expect(t, "live", c.want)
			if restored := play(&told{settings: &s.Settings, restores: s.random}); !reflect.DeepEqual(plain.reports, restored.reports) {
				t.Errorf("saving and restoring changed the reports:\n%+v\n%+v", plain.reports, restored.reports)
			}
			if c.clockless || c.live {
				return
			}
			(&told{settings: &s.Settings}).backlog(t, s.events).expect(t, "backlog", c.want)
			for i := range 2 {
				(&told{settings: &s.Settings}).backlog(t, shuffled(s.events, s.random)).expect(t, fmt.Sprint("shuffle ", i), c.want)
			}
		})
	}
}
