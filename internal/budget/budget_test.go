package budget

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

var start = time.Date(2026, 3, 2, 10, 0, 0, 0, time.UTC)

// from is one event from each of some ranks of a job.
func from(job string, first, ranks int, e event.Event) []event.Event {
	events := make([]event.Event, ranks)
	for i := range events {
		e.Job, e.Rank = job, first+i
		events[i] = e
	}
	return events
}

func text(kind event.Type, bytes int) event.Event {
	return event.Event{Type: kind, Text: strings.Repeat("x", bytes)}
}

func TestRealUseMeetsNoBudget(t *testing.T) {
	step, beat := event.Event{Type: event.TypeStep}, event.Event{Type: event.TypeHeartbeat}
	for name, second := range map[string]func(int) [][]event.Event{
		"16,384 ranks step each second": func(int) [][]event.Event {
			return [][]event.Event{from("1", 0, 16384, step), from("1", 0, 16384, beat)}
		},
		"8,192 ranks hang, and send their stacks": func(s int) [][]event.Event {
			return [][]event.Event{from("1", 0, 8192, beat), from("1", s%5*1639, 1639, text(event.TypeHeartbeat, 2000))}
		},
		"8,192 ranks each report the longest error": func(s int) (reports [][]event.Event) {
			if s == 0 {
				reports = append(reports, from("1", 0, 8192, text(event.TypeError, event.MaxTextBytes)))
			}
			return reports
		},
		"10,000 tasks of 8 ranks start and fail": func(s int) (reports [][]event.Event) {
			for task := 0; task < 10_000 && s < 2; task++ {
				reports = append(reports, from(fmt.Sprint(task), 0, 8, []event.Event{step, text(event.TypeError, 1500)}[s]))
			}
			return reports
		},
	} {
		var l Ledger
		// One whole period shows that what comes back covers what is spent.
		for s := range 40 {
			for _, report := range second(s) {
				if err := l.Admit("u", start.Add(time.Duration(s)*time.Second), report); err != nil {
					t.Fatalf("%s: second %d: %v", name, s, err)
				}
			}
		}
		if spent := l.balances[account{"u", Progress}].Spent; spent > float64(Progress.Size)/16 {
			t.Errorf("%s: %.0f bytes have not come back", name, spent)
		}
	}
}

func TestAFloodIsRefusedOverAllATenantsJobs(t *testing.T) {
	for _, c := range []struct {
		each     event.Event
		newRanks bool
		budget   Budget
		taken    int
	}{
		{text(event.TypeHeartbeat, 15<<10), true, LongStacks, 2900},
		{text(event.TypeHeartbeat, 4<<10), false, Progress, 64_500},
		{text(event.TypeError, 15<<10), false, Errors, 12_600},
		{event.Event{Type: event.TypeHeartbeat}, true, Ranks, 131_000},
	} {
		var l Ledger
		var err error
		var report []event.Event
		taken := -100
		for err == nil {
			taken += 100
			if report = from(fmt.Sprint(taken%7), 0, 100, c.each); c.newRanks {
				report = from(fmt.Sprint(taken%7), 1+taken, 100, c.each)
			}
			err = l.Admit("flooder", start, report)
		}
		over, _ := errors.AsType[*Exceeded](err)
		if over == nil || over.Budget != c.budget || taken != c.taken {
			t.Fatalf("%d were taken before %v, want %d and %v", taken, err, c.taken, c.budget)
		}
		if l.Admit("flooder", start.Add(over.Wait-time.Millisecond), report) == nil || l.Admit("flooder", start.Add(over.Wait+time.Millisecond), report) != nil {
			t.Errorf("%v: there is not room after exactly %v", c.budget, over.Wait)
		}
		if err := l.Admit("neighbour", start, from("9", 0, 100, c.each)); err != nil {
			t.Errorf("the neighbour: %v", err)
		}
	}
}

func TestARunsRefusalIsToldAgainBeforeItLapses(t *testing.T) {
	var l Ledger
	told := 0
	for s := range 60 {
		told += len(l.Notices(start.Add(time.Duration(s)*time.Second), from("1", 0, 9, event.Event{}), errors.ErrUnsupported))
	}
	if told != 3 {
		t.Errorf("%d notices in a minute", told)
	}
}

func TestOnlyItsOwnTenantWaitsForWhatIsHeld(t *testing.T) {
	var l Ledger
	one := Cost{Exports, 1}
	first, _ := l.TryHold("a", one)
	gone, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := l.Hold(gone, "a", one); err == nil {
		t.Fatal("a second was let in")
	}
	other, err := l.TryHold("b", one)
	if err != nil {
		t.Fatal(err)
	}
	go first()
	second, err := l.Hold(t.Context(), "a", one)
	if err != nil {
		t.Fatal(err)
	}
	first()
	second()
	other()
	if len(l.holdings) > 0 {
		t.Errorf("%v is still held", l.holdings)
	}
}

func TestTheManualStatesEveryBudget(t *testing.T) {
	page, err := os.ReadFile("../../docs/security.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, b := range All() {
		if !strings.Contains(strings.ReplaceAll(string(page), ",", ""), "| "+strings.ReplaceAll(b.String(), ",", "")+" |") {
			t.Errorf("no row for %q", b)
		}
	}
}
