package detectors

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"reflect"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/stored"
)

// rig plays a timeline, in seconds from its start, through a Node and a Cluster.
type rig struct {
	t        testing.TB
	settings Settings
	set      *detect.Set
	state    struct {
		Node    detect.Node
		Cluster detect.Cluster
	}
	now, every, since int
	totals            map[string]float64
	reports           []event.Finding
	// restore, if set, picks the moments at which the state is saved and loaded.
	restore *rand.Rand
}

// faultAt is when the fault of a nodeCase begins.
const faultAt = 600

func rigTime(second int) time.Time {
	return time.Date(2026, 3, 2, 10, 0, second, 0, time.UTC)
}

func newRig(t testing.TB, every int) *rig {
	return &rig{t: t, settings: DefaultSettings(), every: every, totals: map[string]float64{}}
}

// check judges by the settings as they were at the first call.
func (r *rig) check() *detect.Check {
	if r.set == nil {
		r.set = r.settings.Set()
	}
	return recording(r.set, &r.reports)
}

// recording returns a check that keeps its reports, worded as alerting would.
func recording(set *detect.Set, reports *[]event.Finding) *detect.Check {
	return set.NewCheck(func(f event.Finding) {
		if spec := set.Catalog.Of(f.Kind); !f.Ongoing {
			spec.Classify(&f)
			spec.Word(&f)
			*reports = append(*reports, f)
		}
	})
}

// roundTrip replaces a state with what is read back after it is stored.
func roundTrip[T any](t testing.TB, state *T) {
	var restored T
	saved, err := stored.Marshal(state)
	if err := cmp.Or(err, stored.Unmarshal(saved, &restored)); err != nil {
		t.Fatal(err)
	}
	*state = restored
}

func (r *rig) send(e event.Event) bool {
	e.Time, e.Arrived = cmp.Or(e.Time, rigTime(r.now)), rigTime(r.now)
	if e.Node == "" {
		r.state.Cluster.Observe(r.check(), &e)
		return true
	}
	return r.state.Node.Observe(r.check(), &e)
}

// readings are written as signal, number, signal, number.
func readings(pairs ...any) (values event.Values) {
	for i := 0; i < len(pairs); i += 2 {
		values.Set(pairs[i].(event.Signal), reflect.ValueOf(pairs[i+1]).Convert(reflect.TypeFor[float64]()).Float())
	}
	return values
}

func deviceEvent(device string, pairs ...any) event.Event {
	return event.Event{Type: event.TypeDevice, Source: event.SourceSDK, Node: "n01", Device: device, Values: readings(pairs...)}
}

// sample sends values as they are.
func (r *rig) sample(device string, pairs ...any) { r.send(deviceEvent(device, pairs...)) }

// rates sends counters that have grown by so much a second, and gauges as they are.
func (r *rig) rates(device string, pairs ...any) { r.send(r.grown(deviceEvent(device, pairs...))) }

func (r *rig) grown(e event.Event) event.Event {
	for i, v := range e.Values {
		if key := e.Device + e.Job + e.Source + v.Signal.String(); v.Signal.Counter() {
			r.totals[key] += v.Number * float64(r.every)
			e.Values[i].Number = r.totals[key]
		}
	}
	return e
}

func (r *rig) health(node, source string, status event.Status) {
	r.send(event.Event{Type: event.TypeHealth, Node: node, Source: source, Status: status, Text: "socket timed out"})
}

func (r *rig) during(from, to int) bool { return r.now >= from && r.now < to }

// sick is true for the five minutes that a case's fault lasts.
func (r *rig) sick() bool { return r.during(faultAt, faultAt+300) }

// first is true for the first poll at or after a time.
func (r *rig) first(at int) bool { return r.during(at, at+r.every) }

func either[T any](sick bool, bad, good T) T {
	if sick {
		return bad
	}
	return good
}

func (r *rig) run(seconds int, poll func(*rig)) {
	for end := r.now + seconds; r.now < end; r.now++ {
		if r.now%r.every == 0 {
			poll(r)
		}
		if r.now%5 == 0 {
			tick := event.Tick{Now: rigTime(r.now), Since: rigTime(r.since)}
			r.state.Node.Tick(r.check(), tick)
			r.state.Cluster.Tick(r.check(), tick)
		}
		if r.restore != nil && r.restore.IntN(100) == 0 {
			r.saveAndLoad()
		}
	}
}

func (r *rig) saveAndLoad() {
	roundTrip(r.t, &r.state)
	if err := cmp.Or(r.state.Node.Restore(r.set), r.state.Cluster.Restore(r.set)); err != nil {
		r.t.Fatal(err)
	}
}

// findings returns the latest state of each, in the order opened.
func (r *rig) findings() (all []event.Finding) {
	open := map[string]int{}
	for _, f := range r.reports {
		i, ok := open[f.Key()]
		if !ok {
			i, all = len(all), append(all, f)
		}
		if all[i], open[f.Key()] = f, i; f.Closed {
			delete(open, f.Key())
		}
	}
	return all
}

func labelOf(f event.Finding) string {
	return fmt.Sprintf("%s/%s/%s%s", f.Kind, f.Variant, f.Device, f.Job)
}

// nodeCase is a timeline that gives one finding, or none when want is empty.
type nodeCase struct {
	name string
	poll func(*rig)
	// want is kind/variant/device, to be found within so many seconds at a sample every 10 s.
	want   string
	within int
	// fromStart marks a fault that is there from the first sample, and lasts marks one that never ends.
	fromStart, lasts bool
	// only limits the sampling intervals tried.
	only   []int
	tune   func(*Settings)
	verify func(event.Finding) bool
}

// runNodeCases plays each case at fast and slow intervals, and once more with restarts.
func runNodeCases(t *testing.T, cases []nodeCase) {
	for _, c := range cases {
		for _, every := range either(c.only != nil, c.only, []int{1, 10, 30, 60}) {
			t.Run(fmt.Sprintf("%s/%ds", c.name, every), func(t *testing.T) {
				play := func(restore *rand.Rand) *rig {
					r := newRig(t, every)
					if r.restore = restore; c.tune != nil {
						c.tune(&r.settings)
					}
					r.run(1500, c.poll)
					return r
				}
				r := play(nil)
				c.check(t, r)
				if every != 10 {
					return
				}
				if again := play(rand.New(rand.NewPCG(1, 2))); !reflect.DeepEqual(again.reports, r.reports) {
					t.Errorf("restarts changed the findings:\n%+v\n%+v", r.reports, again.reports)
				}
			})
		}
	}
}

func (c nodeCase) check(t *testing.T, r *rig) {
	found := r.findings()
	if c.want == "" && len(found) == 0 {
		return
	}
	if len(found) != 1 || labelOf(found[0]) != c.want {
		t.Fatalf("want %q, got %+v", c.want, found)
	}
	f, began := found[0], rigTime(either(c.fromStart, 0, faultAt))
	interval := time.Duration(r.every) * time.Second
	if took := f.Detected.Sub(began); took < 0 || took > max(time.Duration(c.within)*time.Second, either(r.every > 10, 3*interval, 0)) {
		t.Errorf("detected after %v", took)
	}
	if off := f.Onset.Sub(began).Abs(); off > max(interval, 15*time.Second)*either[time.Duration](c.fromStart, 3, 1) {
		t.Errorf("the onset is %v out", off)
	}
	if f.Closed == (c.lasts || c.fromStart) || f.Closed && f.Ended.Before(f.Onset) {
		t.Errorf("wrong end: %+v", f)
	}
	if f.Headline == "" || f.Summary == "" || f.Severity == "" || c.verify != nil && !c.verify(f) {
		t.Errorf("wrong finding: %+v", f)
	}
}
