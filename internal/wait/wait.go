// Package wait sleeps, repeats and polls, and stops doing so when a context ends.
package wait

import (
	"context"
	"time"
)

// Sleep reports whether d passed before ctx ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// Every calls f at once and then each period, until ctx ends.
func Every(ctx context.Context, period time.Duration, f func()) {
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	for ctx.Err() == nil {
		f()
		select {
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
}

// Until calls met, with a pause between calls, and reports whether it came true before the deadline or the end of ctx.
func Until(ctx context.Context, deadline time.Time, pause time.Duration, met func() bool) bool {
	for !met() {
		if !time.Now().Before(deadline) || !Sleep(ctx, pause) {
			return false
		}
	}
	return true
}
