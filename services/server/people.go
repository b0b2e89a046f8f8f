package server

import (
	"context"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

const (
	// lookupWorkers is how many lookups of each urgency run at once.
	lookupWorkers = 4
	// lookupQueue is how many questions can wait. The rest are found again by the next round.
	lookupQueue = 4096
	// lookupRounds is how many ticks pass between two rounds of all the runs.
	lookupRounds = 10
	// answerLag is how long a stored answer is given to reach the engine, before its question may be asked again.
	answerLag = 30 * time.Second
)

// lookups asks about the people of the engine's jobs, and stores the answers as events. The engine's state is the cache.
type lookups struct {
	// first has the questions that have never been answered, so that renewals never hold one up.
	first, again chan event.Question
	rounds       time.Time
	complain     rate.Sometimes

	mu sync.Mutex
	// busy has the questions on their way: zero until they are answered, and then when that was.
	busy map[event.Question]time.Time
}

// startLookups runs the workers until ctx ends.
func (r *runner) startLookups(ctx context.Context, workers *sync.WaitGroup) {
	l := &r.lookups
	l.first, l.again, l.busy = make(chan event.Question, lookupQueue), make(chan event.Question, lookupQueue), map[event.Question]time.Time{}
	l.complain.Interval = time.Minute
	for _, queue := range []chan event.Question{l.first, l.again} {
		for range lookupWorkers {
			workers.Go(func() {
				for {
					select {
					case q := <-queue:
						r.lookUp(ctx, q)
					case <-ctx.Done():
						return
					}
				}
			})
		}
	}
}

func (r *runner) lookUp(ctx context.Context, q event.Question) {
	var events []event.Event
	var answers event.Answers
	var err error
	// The command may have been taken out of the settings while the question waited.
	if people := r.service.Settings().People(); q.User == "" || len(people.Command) > 0 {
		answers, err = people.Ask(ctx, q)
	}
	for _, answer := range answers {
		events = append(events, answer.Event(time.Now()))
	}
	if ctx.Err() == nil && len(events) > 0 {
		if failure := r.cluster.Ordered().Publish(ctx, events); failure != nil {
			err = failure
		}
	}
	if err != nil && ctx.Err() == nil {
		r.lookups.complain.Do(func() { r.log.Warn("a lookup failed, so earlier answers stay in use", zap.Error(err)) })
	}
	r.lookups.mu.Lock()
	defer r.lookups.mu.Unlock()
	r.lookups.busy[q] = time.Now()
}

// askAboutPeople queues what is unknown or old about the runs that have changed, and now and then about all. It never waits.
func (r *runner) askAboutPeople() {
	routing := r.config.Alerting
	if routing.Site.Directory = len(r.config.Directory.Command) > 0; r.service.options.Isolated || !routing.Site.Directory && !routing.TellsCoordinators() {
		return
	}
	l, now, seen := &r.lookups, time.Now(), map[event.Question]bool{}
	l.mu.Lock()
	defer l.mu.Unlock()
	consider := func(run *jobs.Run) {
		if pair := (event.Question{User: run.User, Account: run.Account}); !seen[pair] {
			seen[pair] = true
			for _, q := range routing.Questions(run.User, run.Account) {
				r.queue(q, now)
			}
		}
	}
	for key := range r.writer.jobs {
		consider(new(r.writer.jobs[key].Run))
	}
	if now.Before(l.rounds) {
		return
	}
	l.rounds = now.Add(lookupRounds * r.service.options.pace.tick)
	for _, run := range r.engine.Timeline.Runs {
		// A run that has just ended may still be owed word of its crash.
		if !run.Over() || now.Sub(run.Updated) < time.Hour {
			consider(run)
		}
	}
}

func (r *runner) queue(q event.Question, now time.Time) {
	l := &r.lookups
	last, at := r.engine.LastAnswer(q)
	if answered, busy := l.busy[q]; busy && (answered.IsZero() || now.Sub(answered) < min(answerLag, r.config.Directory.Refresh)) {
		return
	}
	delete(l.busy, q)
	queue := l.again
	if at.IsZero() {
		queue = l.first
	} else if age := now.Sub(at); age >= 0 && age < r.config.Directory.Lasts(last) {
		return
	}
	select {
	case queue <- q:
		l.busy[q] = time.Time{}
	default:
	}
}
