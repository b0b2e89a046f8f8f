package wait

import (
	"context"
	"testing"
	"time"
)

func TestAnEndedContextStopsEveryWait(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	calls := 0
	Every(ctx, time.Hour, func() {
		calls++
		cancel()
	})
	if calls != 1 || Sleep(ctx, time.Hour) || Until(ctx, time.Now().Add(time.Hour), time.Hour, func() bool { return false }) {
		t.Errorf("a wait outlasted its context, after %d calls", calls)
	}
}

func TestUntilPollsToItsDeadlineAndAlwaysOnce(t *testing.T) {
	calls := 0
	third := func() bool {
		calls++
		return calls == 3
	}
	if Until(t.Context(), time.Time{}, 0, third) || calls != 1 {
		t.Errorf("past its deadline, it made %d calls", calls)
	}
	if !Until(t.Context(), time.Now().Add(time.Hour), 0, third) {
		t.Error("it gave up early")
	}
}
