package follow

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/budget"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const (
	// A poll first reads at most firstBytes of each file, which is all that most have gained. It then catches up by
	// roundBytes at a time. While the owner is over budget, it reads only leanBytes.
	firstBytes, roundBytes, leanBytes = 64 << 10, 1 << 20, 8 << 10
	// maxRounds is how many reads one poll makes to catch up.
	maxRounds = 32
	// maxSteps is how many of one poll's steps are kept, the latest, and maxOthers how many other events, the earliest.
	maxSteps, maxOthers = 2000, 1 << 15
)

var errBehind = errors.New("the log grows faster than it can be read")

func (j Job) tenant() string {
	if j.UID != nil {
		return strconv.Itoa(*j.UID)
	}
	return j.User
}

// pace keeps the reads of one job's files within its owner's budgets.
type pace struct {
	// over is set while the last read found no room.
	over error
}

// catchUp reads until take wants no more, and reports whether it got that far. ask makes each request.
func (p *pace) catchUp(readers readers, job Job, now time.Time, ask func() request, take func(answer) (more bool, err error)) (bool, error) {
	round := func(first bool) (more bool, err error) {
		q := ask()
		switch {
		case p.over != nil:
			q.Limit, q.Latest = leanBytes, true
		case first:
			q.Limit = firstBytes
		default:
			ctx, cancel := context.WithTimeout(context.Background(), stuckAfter)
			defer cancel()
			release, err := readers.budgets().Hold(ctx, job.tenant(), budget.Cost{Budget: budget.LogReads, Amount: 1})
			if err != nil {
				return false, err
			}
			defer release()
			q.Limit = roundBytes
		}
		a, err := readers.read(job, q, now)
		if err != nil {
			return false, err
		}
		a.Chunks = a.Chunks[:min(len(a.Chunks), maxFiles)]
		cost := budget.Cost{Budget: budget.Logs}
		for _, c := range a.Chunks {
			// What a log held when it was found is read once, and after a restart that is every job's at once.
			if !c.History || q.Whole {
				cost.Amount += len(c.Data)
			}
		}
		// A lean read that was full is followed by a large one, which is paid for first.
		if q.Latest && cost.Amount >= leanBytes {
			cost.Amount += roundBytes
		}
		p.over = readers.budgets().Spend(job.tenant(), now, cost)
		return take(a)
	}
	for n := range maxRounds {
		lean := p.over != nil
		if more, err := round(n == 0); !more || err != nil || lean {
			return !more, err
		}
	}
	return false, nil
}

// trim leaves out the events that one poll has too many of, and reports whether any of them was not a step.
func trim(events []event.Event) (kept []event.Event, lost bool) {
	if len(events) <= maxSteps {
		return events, false
	}
	steps, metrics, others := 0, 0, 0
	for i := range events {
		switch events[i].Type {
		case event.TypeStep:
			steps++
		case event.TypeMetrics:
			metrics++
		}
	}
	kept = slices.DeleteFunc(events, func(e event.Event) bool {
		if e.Type == event.TypeStep {
			steps--
			return steps >= maxSteps
		}
		if e.Type == event.TypeMetrics {
			metrics--
			return metrics >= maxSteps
		}
		others++
		return others > maxOthers
	})
	return kept, others > maxOthers
}

// afford returns those of a poll's events that the job's owner has room for. With none, the job still gets the least
// that it takes to watch it: its first few errors, and its last step.
func afford(ledger *budget.Ledger, job Job, now time.Time, events []event.Event) ([]event.Event, error) {
	if len(events) == 0 {
		return events, nil
	}
	for i := range events {
		events[i].Job, events[i].Attempt = job.ID, job.Attempt
	}
	err := ledger.Admit(job.tenant(), now, events)
	if err == nil {
		return events, nil
	}
	const fewErrors = 2
	var least []event.Event
	last := -1
	for i := range events {
		if events[i].Type == event.TypeStep {
			last = i
		}
	}
	for i, e := range events {
		if i == last || e.Type == event.TypeError && len(least) < fewErrors {
			e.Text = strings.ToValidUTF8(e.Text[:min(len(e.Text), 1<<10)], "")
			least = append(least, e)
		}
	}
	return least, err
}
