package scheduler

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// partitions remembers every partition that it has seen, so that one that empties is reported as empty.
type partitions map[string]*load

type load struct {
	pending, running int
	waits            []float64
}

// count replaces the loads. Waits are left out when now is zero.
func (p partitions) count(jobs []Job, now time.Time) {
	for name := range p {
		p[name] = &load{}
	}
	for i := range jobs {
		job := &jobs[i]
		if job.Err != nil || job.State != event.StatePending && job.State != event.StateRunning {
			continue
		}
		// A job may wait in several partitions at once.
		for name := range strings.FieldsFuncSeq(job.Partition, func(r rune) bool { return r == ',' }) {
			if p[name] == nil {
				p[name] = &load{}
			}
			p[name].add(job, now)
		}
	}
}

func (l *load) add(job *Job, now time.Time) {
	if job.State == event.StateRunning {
		l.running++
		return
	}
	l.pending++
	if !job.Eligible.IsZero() && !job.Eligible.After(now) {
		l.waits = append(l.waits, now.Sub(job.Eligible).Seconds())
	}
}

func (p partitions) emit(at time.Time, sink ingest.Sink) {
	for _, name := range slices.Sorted(maps.Keys(p)) {
		var values event.Values
		values.Set(event.QueuePending, float64(p[name].pending))
		values.Set(event.QueueRunning, float64(p[name].running))
		if waits, n := p[name].waits, len(p[name].waits); n > 0 {
			slices.Sort(waits)
			values.Set(event.QueueMedianWait, (waits[(n-1)/2]+waits[n/2])/2)
			values.Set(event.QueueLongestWait, waits[n-1])
		}
		sink.Emit(event.Event{Type: event.TypeDevice, Time: at, Source: event.SourceScheduler, Device: name, Values: values})
	}
}
