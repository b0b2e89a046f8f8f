package follow

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// youth is how long after its start a job's whole output can still be news.
const youth = 5 * time.Minute

// run is one attempt of a job. The Follower's lock guards it.
type run struct {
	job      Job
	previous *run
	// tail belongs to the reading while there is one.
	tail    *tail
	cursors map[string]cursor
	reading *reading

	handedOver               bool
	ending, failed, finished bool
	ended                    time.Time
	why                      string
	told                     bool
}

// reading is a read under way. Its results are set before done is closed.
type reading struct {
	began  time.Time
	last   bool
	done   chan struct{}
	events []event.Event
	err    error
}

func (r *run) begin(f *Follower, paths []string, now time.Time) *reading {
	if r.tail == nil {
		unseen := !r.handedOver && f.sawStart(r.job) && now.Sub(r.job.Started) < youth
		r.tail = newTail(f.settings, r.job, r.cursors, unseen)
	}
	if r.ending {
		r.ended = cmp.Or(r.ended, now)
	}
	reading := &reading{began: now, last: r.ending, done: make(chan struct{})}
	r.reading = reading
	tail, job, failed := r.tail, r.job, r.failed
	go func() {
		defer close(reading.done)
		tail.want(job.Metrics)
		switch {
		case len(job.paths()) == 0:
			reading.err = errors.New("the scheduler names no output file")
		case len(paths) == 0:
			reading.err = errors.New("another running job writes to the same file")
		default:
			tail.log.NameLoss(job.Loss)
			unread := tail.advanceMetrics(f.readers, job, now)
			reading.err = cmp.Or(tail.advance(f.readers, job, paths, now, reading.last), unread)
			tail.advanceDumps(f.readers, job, now)
			reading.events = tail.afford(f.readers.budgets(), job, now, tail.drain(reading.last, failed))
		}
	}()
	return reading
}

// collect returns the events of a read that has ended. A superseded run gets one last read, not several.
func (r *run) collect(now time.Time, superseded bool) (events []event.Event) {
	reading := r.reading
	if reading == nil {
		return nil
	}
	why := ""
	select {
	case <-reading.done:
		r.reading, events = nil, reading.events
		if reading.err != nil {
			why = reading.err.Error()
		} else if !r.ending && now.Sub(reading.began) < stuckAfter {
			events = append(events, event.Event{Type: event.TypeHeartbeat, Values: event.Values{{Signal: event.LogBytes, Number: float64(r.tail.bytes)}}})
		}
		if reading.last && (superseded || now.Sub(r.ended) >= linger) {
			r.finished, r.cursors, r.tail = true, r.tail.cursors, nil
		}
	default:
		if now.Sub(reading.began) < stuckAfter {
			return nil
		}
		why = fmt.Sprintf("the file system has not answered for over %v", stuckAfter)
		if r.ending {
			r.finished, r.reading, r.tail, r.ended = true, nil, nil, now
		}
	}
	if !r.ending && (why != r.why || !r.told) {
		r.why, r.told = why, true
		health := event.Event{Type: event.TypeHealth, Status: event.StatusOK}
		if why != "" {
			health.Status, health.Text = event.StatusFailed, why
		}
		events = append(events, health)
	}
	for i := range events {
		e := &events[i]
		e.Time, e.Cluster, e.Job, e.Attempt = now, r.job.Cluster, r.job.ID, r.job.Attempt
		if e.Source != event.SourceBudget {
			e.Source = event.SourceLog
		}
	}
	return events
}

// due returns the earliest attempt that is still to be read.
func (r *run) due() *run {
	if r.previous == nil {
		return r
	}
	if earlier := r.previous.due(); !earlier.finished {
		return earlier
	}
	r.cursors, r.previous = r.previous.cursors, nil
	return r
}
