package collect

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const (
	// absentRetry is how often an absent source is looked for again.
	absentRetry    = time.Minute
	maxReasonBytes = 1000
)

// watch is what a Poller remembers of one source.
type watch struct {
	poller *Poller
	source ingest.Source
	log    *zap.Logger
	// poll is nil unless one is running or not yet collected.
	poll *poll
	// status is the last that was reported, and empty for a source that has always been absent.
	status  event.Status
	retryAt time.Time
	// found is set once a poll has ended with anything but the source's absence.
	found bool

	problems               atomic.Int64
	logProblem, logFailure *rate.Sometimes
}

func newWatch(p *Poller, source ingest.Source) *watch {
	return &watch{
		poller: p, source: source, log: p.Log.With(zap.String("source", source.Name())),
		logProblem: occasionally(), logFailure: occasionally(),
	}
}

func occasionally() *rate.Sometimes { return &rate.Sometimes{First: 3, Interval: time.Minute} }

func (w *watch) due(now time.Time) bool { return w.poll == nil && !now.Before(w.retryAt) }

func (w *watch) start(ctx context.Context, now time.Time) *poll {
	w.poll = startPoll(ctx, w.source, now, w.poller.Timeout, w.problem)
	return w.poll
}

func (w *watch) problem(err error) {
	total := w.problems.Add(1)
	w.logProblem.Do(func() { w.log.Warn("input left out", zap.Error(err), zap.Int64("total", total)) })
	if w.poller.OnProblem != nil {
		w.poller.OnProblem(w.source.Name())
	}
}

// collect returns the events and the health of a poll that has ended or is stuck.
func (w *watch) collect(now time.Time) []event.Event {
	switch p := w.poll; {
	case p == nil:
		return nil
	case p.ended():
		w.poll, w.found = nil, w.found || !errors.Is(p.err, ingest.ErrAbsent)
		return append(w.events(p), w.healthAfter(p.err, now)...)
	case now.Sub(p.started) >= w.poller.Timeout:
		return append(w.events(p), w.healthAfter(unanswered(now.Sub(p.started)), now)...)
	}
	return nil
}

// events fills in what the source left empty.
func (w *watch) events(p *poll) []event.Event {
	events := p.take()
	valid := events[:0]
	for _, e := range events {
		if e.Time.IsZero() {
			e.Time = p.started
		}
		e.Source = cmp.Or(e.Source, w.source.Name())
		e.Node, e.Cluster = cmp.Or(e.Node, w.poller.Node), cmp.Or(e.Cluster, w.poller.Cluster)
		if err := e.Validate(); err != nil {
			w.problem(err)
			continue
		}
		valid = append(valid, e)
	}
	return valid
}

// healthAfter returns the health event for a poll's result, unless none is needed.
func (w *watch) healthAfter(err error, now time.Time) []event.Event {
	if errors.Is(err, ingest.ErrAbsent) && !w.found {
		w.retryAt = now.Add(absentRetry)
		if w.status == "" {
			return nil
		}
		// It was only slow to say that it is absent, as on an overloaded node, so its failure is over.
		w.status = ""
		return []event.Event{w.poller.health(w.source.Name(), event.StatusOK, "", now)}
	}
	before, reason := w.status, ""
	w.status = event.StatusOK
	switch {
	case err != nil:
		w.status, reason = event.StatusFailed, err.Error()
		reason = strings.ToValidUTF8(reason[:min(len(reason), maxReasonBytes)], "")
		w.logFailure.Do(func() { w.log.Warn("source failed", zap.String("error", reason)) })
	case before != event.StatusOK:
		w.log.Info("source is working")
	case w.poller.Node != "":
		// A node's samples already show that it is alive.
		return nil
	}
	return []event.Event{w.poller.health(w.source.Name(), w.status, reason, now)}
}

// stop returns the source's last events. A source that is stuck is closed when its poll returns.
func (w *watch) stop(grace context.Context) []event.Event {
	var events []event.Event
	if p := w.poll; p == nil {
		closeSource(w.source)
	} else if p.wait(grace) {
		events = w.events(p)
		closeSource(w.source)
	} else {
		go func() {
			<-p.done
			closeSource(w.source)
		}()
	}
	if w.status == "" {
		return events
	}
	return append(events, w.poller.health(w.source.Name(), event.StatusStopped, "", time.Now()))
}
