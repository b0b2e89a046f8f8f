package server

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// runner feeds a cluster's engine for as long as this process holds its lease.
type runner struct {
	service *Service
	cluster *Cluster
	lease   *bus.Lease
	log     *zap.Logger

	config *config
	engine *engine.Engine
	reader *bus.Reader
	writer *writer
	load   governor
	// lost are the incidents that were open when the engine lost its state, until a rebuild has caught up.
	lost []incident.Incident

	lookups lookups
	// ticked is set from the first tick, whose overview is written at once: an earlier one shows the engine as behind.
	ticked bool

	// toldLosses are the sources of the reports of damage that stand.
	toldLosses []string

	snapshots, overviews, losses chore
	complain                     rate.Sometimes
}

func (s *Service) runEngine(ctx context.Context, c *Cluster, lease *bus.Lease) error {
	ctx = lease.Guard(ctx)
	r := &runner{
		service: s, cluster: c, lease: lease, log: s.Log.With(zap.String("cluster", c.Name())), config: s.config.Load(),
		snapshots: chore{period: s.options.pace.snapshot, rest: 1000, due: time.Now().Add(s.options.pace.snapshot)},
		overviews: chore{period: s.options.pace.overview, rest: 200},
		losses:    chore{period: s.options.pace.overview},
		complain:  rate.Sometimes{First: 10, Interval: time.Minute},
	}
	r.writer = newWriter(c, lease, r.log)
	if err := r.resume(ctx); err != nil {
		if errors.Is(err, engine.ErrNewerFormat) || errors.Is(err, bus.ErrDamaged) {
			s.fail(fmt.Errorf("cluster %q: %w: run the newer jobwatch, or restore a backup", c.Name(), err))
		}
		return err
	}
	defer c.applied.Store(nil)

	var ticking sync.WaitGroup
	defer ticking.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ticking.Go(func() { r.tick(ctx) })
	ticking.Go(func() { r.mailWeekly(ctx) })
	r.startLookups(ctx, &ticking)

	// A batch that was begun is finished, so that an orderly stop can end with a snapshot.
	finishing, release := lingering(ctx)
	defer release()
	for {
		batch, err := r.reader.Read(ctx)
		if err != nil && ctx.Err() != nil {
			return errors.Join(r.writer.store(finishing, shift{}), r.snapshot(finishing))
		}
		if err == nil {
			err = r.take(finishing, batch)
		}
		if err != nil {
			return err
		}
	}
}

// tick stores the service's clock. A tick that cannot be stored soon is given up for a newer one.
func (r *runner) tick(ctx context.Context) {
	for ctx.Err() == nil {
		if r.lease.Check() == nil {
			soon, cancel := context.WithTimeout(ctx, 5*time.Second)
			err := r.cluster.Ordered().Publish(soon, []event.Event{{Type: event.TypeTick, Time: time.Now()}})
			cancel()
			if err != nil && ctx.Err() == nil {
				r.log.Warn("cannot store a tick", zap.Error(err))
			}
		}
		select {
		case <-time.After(bus.UntilTick(time.Now(), r.service.tickPeriod())):
		case <-ctx.Done():
		}
	}
}

// tickPeriod is short at a site that wants its messages at once. Each tick costs a sync, and is little beside the usual wait.
func (s *Service) tickPeriod() time.Duration {
	if s.config.Load().Alerting.Alerts.Wait < time.Second {
		return min(s.options.pace.tick, bus.QuickestTick)
	}
	return s.options.pace.tick
}

// take applies a batch, and stores what came of it: deliveries, then the rest, then perhaps a snapshot.
func (r *runner) take(ctx context.Context, batch *bus.Batch) error {
	if err := r.govern(ctx, batch); err != nil {
		return err
	}
	if config := r.service.config.Load(); config != r.config && !batch.Repeat {
		// Work that is repeated after a crash must be done under the settings that it first had.
		r.config, r.snapshots.due = config, time.Time{}
		r.engine.Reconfigure(config.engine(r.cluster.Name()))
	}
	before := r.engine.Stats()
	if !r.ticked && !batch.Repeat && slices.ContainsFunc(batch.Events, func(e event.Event) bool { return e.Type == event.TypeTick }) {
		r.ticked, r.overviews.due = true, time.Time{}
	}
	r.apply(batch)
	if !batch.Repeat && r.lost != nil {
		r.finishRebuild()
	}
	r.service.metrics.count(r.cluster.Name(), before, r.engine.Stats(), batch.Dropped)
	if !batch.Repeat {
		r.askAboutPeople()
	}
	r.writer.ask(!batch.Repeat && r.load.current())
	r.writer.repeat = batch.Repeat
	if err := r.writer.store(ctx, r.shift(time.Now())); err != nil {
		return err
	}
	r.cluster.applied.Store(new(time.Now()))
	if batch.Repeat {
		return nil
	}
	if err := r.overviews.run(func() error { return r.cluster.PutOverview(ctx, r.engine.Overview()) }); err != nil {
		r.log.Warn("cannot store the overview", zap.Error(err))
	}
	if err := r.losses.run(func() error { return r.tellLosses(ctx) }); err != nil {
		return err
	}
	if !r.writer.settled() {
		return nil // A snapshot that is due stays so.
	}
	if err := r.snapshots.run(func() error { return r.snapshot(ctx) }); err != nil {
		r.log.Warn("cannot store a snapshot, so a restart will repeat more work", zap.Error(err))
	}
	return nil
}

// shift lets the writer work until the next tick, before which the engine decides nothing. A snapshot needs
// everything written, so nothing is held back while one is due, and the engine waits for one that is long overdue.
func (r *runner) shift(now time.Time) shift {
	tick := r.service.tickPeriod()
	patience := r.snapshots.period
	if len(r.writer.jobs) > 8*jobsAtOnce {
		patience *= 10 // A long queue that is seen for the first time must not stop detection.
	}
	if now.Sub(r.snapshots.due) > patience {
		return shift{}
	}
	length := max(bus.UntilTick(now, tick), tick/4)
	if r.load.latest > 2*r.service.options.pace.tick {
		length = tick / 20 // Batches are waiting, and each is followed by a shift.
	}
	return shift{until: now.Add(length), paced: now.Before(r.snapshots.due)}
}

// apply gives the engine the batch, less what nodes say of jobs that are not on them.
func (r *runner) apply(batch *bus.Batch) {
	waiting, jobsChanged := batch.Events[:0], false
	for i, sender := range batch.Senders {
		e := &batch.Events[i]
		// A device's share of a job is exempt: a file server reports it for jobs that run elsewhere.
		if sender != "" && e.Job != "" && e.Type != event.TypeDevice {
			if jobsChanged {
				r.writer.note(r.engine.Apply(waiting))
				waiting, jobsChanged = waiting[:0], false
			}
			if known, holds := r.engine.RunsOn(e.Job, e.Attempt, sender); known && !holds {
				batch.Dropped.Forbidden++
				r.complain.Do(func() {
					r.log.Warn("a node reported a job that is not on it", zap.String("node", sender), zap.String("job", e.Job))
				})
				continue
			}
		}
		jobsChanged = jobsChanged || e.Type == event.TypeJob
		waiting = append(waiting, *e)
	}
	r.writer.note(r.engine.Apply(waiting))
}

// chore is periodic work whose cost grows with the cluster. It is done less often where it takes long.
type chore struct {
	period time.Duration
	// rest is how many times as long as the work took it may then wait.
	rest time.Duration
	due  time.Time
}

func (c *chore) run(work func() error) error {
	began := time.Now()
	if began.Before(c.due) {
		return nil
	}
	err := work()
	c.due = time.Now().Add(min(max(c.period, c.rest*time.Since(began)), 2*time.Minute, 10*c.period))
	return err
}
