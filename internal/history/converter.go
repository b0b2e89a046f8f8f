package history

import (
	"cmp"
	"fmt"
	"maps"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

const (
	defaultJobSeries = 20_000
	// overflowTags is how many tags the jobs past the day's limit share.
	overflowTags = 16
	// maxNonFiniteSteps is how many steps in a row with a value that is not finite are kept one by one.
	maxNonFiniteSteps = 20
	// rewriteEvery is how often a run's allocation is written again, and so how far back a reader must look.
	rewriteEvery = time.Hour
	// keepRun is how long after its end a run's late samples are still tagged with it.
	keepRun = 12 * time.Hour
	// rollupGrace is how long after its minute a rollup waits for late samples.
	rollupGrace = 5 * time.Second
)

// Converter turns one cluster's events into points. It does no I/O, and one goroutine uses it.
type Converter struct {
	cluster  string
	settings Settings
	timeline jobs.Timeline
	holders  []*jobs.Run

	open map[series]*rollup
	// nonFinite counts each rank's steps in a row with a value that is not finite.
	nonFinite map[series]int
	// written is the hour in which each run's allocation was last written. ended is when the run was first seen to have ended.
	written, ended map[string]time.Time
	// tagged has the pairs of a job and a device that have a series of their own today.
	tagged map[jobSeries]bool
	now    time.Time
	points []Point
}

// series identifies the samples of one device or rank from one source.
type series struct {
	family                    event.Family
	kind                      event.Type
	source, node, device, job string
	attempt, rank             int
}

type jobSeries struct{ job, node, device string }

// NewConverter starts from the runs that have not ended.
func NewConverter(cluster string, s Settings, runs []jobs.Run) *Converter {
	w := &Converter{
		cluster: cluster, settings: s, open: map[series]*rollup{}, nonFinite: map[series]int{},
		written: map[string]time.Time{}, ended: map[string]time.Time{}, tagged: map[jobSeries]bool{},
	}
	for i := range runs {
		w.timeline.Runs = append(w.timeline.Runs, &runs[i])
	}
	w.timeline.Index()
	return w
}

// Add takes the next stored event, which it may change.
func (w *Converter) Add(e *event.Event) {
	e.Time, e.Values = cmp.Or(e.Time, e.Arrived), e.Values.Possible()
	// If a message was sent after it arrived, the sender's clock is ahead, and its times are corrected.
	if ahead := e.Sent.Sub(e.Arrived); !e.Sent.IsZero() && ahead > 30*time.Second {
		e.Time = e.Time.Add(-ahead.Round(time.Second))
	}
	switch e.Type {
	case event.TypeJob:
		_, changed := w.timeline.Record(e)
		for _, run := range changed {
			w.allocate(run, e.Time)
		}
	case event.TypeHolding:
		if run := w.timeline.Hold(e); run != nil {
			w.allocate(run, e.Time)
		}
	case event.TypeDevice:
		w.addDevice(e)
	case event.TypeStep, event.TypeHeartbeat:
		w.addProgress(e)
	case event.TypeError, event.TypeCollective, event.TypeNode, event.TypeAlert:
		w.addOneOff(e)
	case event.TypeHealth:
		if e.Status == event.StatusStopped {
			w.addOneOff(e)
		}
	case event.TypeCommand:
		if e.Command.Action == event.ActionLimit || e.Command.Action == event.ActionRepaired {
			w.addOneOff(e)
		}
	}
}

func (w *Converter) addOneOff(e *event.Event) {
	if point, err := oneOffPoint(w.cluster, e); err == nil {
		w.points = append(w.points, point)
	}
}

func (w *Converter) allocate(run *jobs.Run, at time.Time) {
	w.points = append(w.points, allocationPoint(w.cluster, run, at))
	w.written[run.Key] = at.Truncate(rewriteEvery)
}

func (w *Converter) ownerOf(run *jobs.Run, at time.Time) owner {
	if hour := at.Truncate(rewriteEvery); hour.After(w.written[run.Key]) {
		w.allocate(run, at)
	}
	return owner{run.Job, run.Account}
}

// namedOwner is the owner of an event that names its job.
func (w *Converter) namedOwner(e *event.Event) owner {
	if run := w.timeline.Find(e.Job, e.Attempt, e.Time); run != nil {
		return w.ownerOf(run, e.Time)
	}
	return owner{job: e.Job}
}

func (w *Converter) addDevice(e *event.Event) {
	family, gpu := e.Family(), ""
	_, xid := e.Values.Get(event.GPUXid)
	_, sxid := e.Values.Get(event.GPUSXid)
	if xid || sxid || e.Text != "" {
		w.addOneOff(e)
		return
	}
	if family == "" || family == event.FamilyModel {
		return
	}
	if family == event.FamilyGPU {
		w.timeline.SeeGPU(e)
		gpu = e.Device
	}
	var o owner
	if e.Job == "" {
		w.holders = w.timeline.Holders(w.holders[:0], e.Node, gpu, e.Time, e.Time)
		for _, run := range w.holders {
			held := w.ownerOf(run, e.Time)
			if len(w.holders) == 1 {
				o = held
			}
		}
	} else {
		o = w.namedOwner(e)
	}
	w.aggregate(series{family: family, source: e.Source, node: e.Node, device: e.Device, job: e.Job}, e, o, false)
}

func (w *Converter) addProgress(e *event.Event) {
	o := w.namedOwner(e)
	key := series{family: event.FamilyModel, kind: e.Type, source: e.Source, job: e.Job, attempt: e.Attempt, rank: e.Rank}
	if !hasNonFinite(e) {
		delete(w.nonFinite, key)
		w.aggregate(key, e, o, false)
		return
	}
	w.nonFinite[key]++
	w.aggregate(key, e, o, w.nonFinite[key] <= maxNonFiniteSteps)
}

// aggregate adds a sample to its series' rollup, and closes that at once if the sample is to stand alone.
func (w *Converter) aggregate(key series, e *event.Event, o owner, alone bool) {
	r := w.open[key]
	if r != nil && (alone || !r.accepts(e, o)) {
		w.close(key, r)
		r = nil
	}
	if r == nil {
		r = &rollup{owner: o, nonFinite: hasNonFinite(e), readings: make([]reading, 0, len(e.Values))}
		w.open[key] = r
	}
	r.add(e)
	if alone || w.settings.Raw {
		w.close(key, r)
	}
}

// close writes a rollup at the time of its last sample, so two parts of one minute never replace each other.
func (w *Converter) close(key series, r *rollup) {
	delete(w.open, key)
	e, resolution := &r.newest, Rollups
	if w.settings.Raw {
		resolution = Raw
	}
	b := newPoint(prefix+string(key.family), w.cluster, e.Time).tag("resolution", resolution).tag("source", e.Source).
		tag("job", w.jobTag(jobSeries{r.owner.job, key.node, key.device})).tag("account", r.owner.account).
		text("job_id", r.owner.job).number("samples", float64(r.samples))
	if key.family == event.FamilyModel {
		b.SetTime(uniqueTime(e.Time, hash(e.Job, e.Attempt, e.Type, e.Step)+uint32(e.Rank)))
		b.number("attempt", float64(e.Attempt)).number("rank", float64(e.Rank)).text("phase", string(e.Phase)).
			text("rank_node", e.Node).text("rank_device", e.Device)
		if e.Type == event.TypeStep {
			b.number("step", float64(e.Step)).number("planned_steps", float64(e.PlannedSteps))
		}
	} else {
		b.tag("node", e.Node).tag("device", e.Device).text("uuid", e.UUID).text("product", e.Model)
		if e.Job != "" {
			b.SetTime(uniqueTime(e.Time, hash(e.Job)))
			b.tag("share", "job").number("attempt", float64(e.Attempt))
		}
	}
	for _, reading := range r.readings {
		b.number(reading.signal.String(), reading.value)
	}
	w.points = append(w.points, b.SortTags())
}

// jobTag is the job's id, until the day's limit of series is reached.
func (w *Converter) jobTag(s jobSeries) string {
	if s.job == "" || w.tagged[s] {
		return s.job
	}
	if len(w.tagged) >= cmp.Or(w.settings.JobSeriesPerDay, defaultJobSeries) {
		return fmt.Sprintf("~%d", hash(s.job)%overflowTags)
	}
	w.tagged[s] = true
	return s.job
}

// Waiting is how many points are finished.
func (w *Converter) Waiting() int { return len(w.points) }

// Take returns the finished points. now is the time of the last arrival. When it starts a new minute, every rollup is closed.
// whole reports that no rollup is still open, so the points cover all that was added.
func (w *Converter) Take(now time.Time) (points []Point, whole bool) {
	newMinute := !now.Truncate(time.Minute).Equal(w.now.Truncate(time.Minute))
	for key, r := range w.open {
		if newMinute || now.Sub(r.newest.Time.Truncate(time.Minute)) > time.Minute+rollupGrace && now.Sub(r.newest.Arrived) > time.Second {
			w.close(key, r)
		}
	}
	if !now.Truncate(time.Hour).Equal(w.now.Truncate(time.Hour)) {
		w.prune(now)
	}
	points, w.points, w.now = w.points, nil, now
	return points, len(w.open) == 0
}

// prune keeps memory flat, however many jobs come and go.
func (w *Converter) prune(now time.Time) {
	if !w.now.IsZero() && now.YearDay() != w.now.YearDay() {
		clear(w.tagged)
	}
	clear(w.nonFinite)
	w.timeline.Forget(func(run *jobs.Run) bool {
		if run.Over() || run.State == "" {
			w.ended[run.Key] = cmp.Or(w.ended[run.Key], now)
			return now.Sub(w.ended[run.Key]) > keepRun
		}
		return false
	})
	forgotten := func(key string, _ time.Time) bool { return w.timeline.Run(key) == nil }
	maps.DeleteFunc(w.written, forgotten)
	maps.DeleteFunc(w.ended, forgotten)
}
