package server

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/alerting/courier"
	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/wait"
	"github.com/jobwatch-hpc/jobwatch/replay/report"
)

const (
	// weeklyTicks is how many ticks pass between two looks at the calendar.
	weeklyTicks = 15
	// weeklyKey holds the end of the last week that was dealt with.
	weeklyKey = "through"
)

// mailWeekly owes the accounts their weekly mails, until ctx ends. It runs beside the engine, under its lease.
func (r *runner) mailWeekly(ctx context.Context) {
	var through time.Time
	for wait.Sleep(ctx, weeklyTicks*r.service.options.pace.tick) {
		config := r.service.config.Load()
		end := config.Alerting.Alerts.WeeklyAt.Last(time.Now())
		if !end.After(through) {
			continue
		}
		if err := r.oweWeek(ctx, config, end); err == nil {
			through = end
		} else if ctx.Err() == nil {
			r.log.Warn("cannot make the weekly mails, and will try again", zap.Error(err))
		}
	}
}

// oweWeek stores a week's mails, and then that it has. Those that a crash in between repeats have the same ids, and are not sent again.
func (r *runner) oweWeek(ctx context.Context, config *config, end time.Time) error {
	weeks, err := bus.OpenKV[time.Time](ctx, r.service.Bus, bus.Bucket{Name: "weekly-" + r.cluster.Name()})
	if err != nil {
		return err
	}
	through, err := weeks.Get(ctx, weeklyKey)
	if err != nil && !errors.Is(err, bus.ErrNotFound) && !errors.Is(err, bus.ErrDamaged) {
		return err
	}
	if !end.After(through.Value) {
		return nil
	}
	routing := config.Routing()
	// A change of the day makes one week short, so that nothing is counted twice.
	week := report.Week{Routing: &routing, Cluster: r.cluster.Name(), From: event.Later(end.AddDate(0, 0, -7), through.Value), To: end}
	if routing.AnyWeekly() {
		incidents, err := r.cluster.SelectIncidents(ctx, func(i *incident.Incident) bool { return i.Resolved.IsZero() || !i.Resolved.Before(week.From) })
		if err != nil && !errors.Is(err, bus.ErrDamaged) {
			return err
		}
		for _, i := range incidents {
			week.Add(i)
		}
	}
	for _, mail := range week.Mails(func(account, run string) event.Answers { return r.peopleOf(ctx, config, account, run) }) {
		mail.Created = time.Now()
		if err := errors.Join(ctx.Err(), r.cluster.owe(ctx, mail, courier.Turn{})); err != nil {
			return err
		}
	}
	return weeks.Put(ctx, weeklyKey, end)
}

// peopleOf asks who coordinates an account now. What gets no answer is taken from one of the account's runs.
func (r *runner) peopleOf(ctx context.Context, config *config, account, run string) (people event.Answers) {
	for _, q := range config.Alerting.Questions("", account) {
		if !r.service.options.Isolated {
			people, _ = config.People().Ask(ctx, q)
		}
		stored, _ := r.cluster.Jobs.Get(ctx, run)
		people = append(slices.DeleteFunc(people, func(a event.Answer) bool { return a.Failed }), stored.Value.People...)
	}
	return people
}
