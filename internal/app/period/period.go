// Package period reads the times that people give to commands and pages, so that both take them alike.
package period

import (
	"errors"
	"strings"
	"time"
)

// Length reads a length of time, which may be in days.
func Length(text string) (time.Duration, error) {
	unit := time.Duration(1)
	if number, ok := strings.CutSuffix(text, "d"); ok {
		text, unit = number+"h", 24
	}
	length, err := time.ParseDuration(text)
	if err != nil || length <= 0 || length > 100*365*24*time.Hour/unit {
		return 0, errors.New("give a time such as 30m, 4h or 7d")
	}
	return length * unit, nil
}

// Time reads a time, or how long before now it was. A date stands for its first moment, and a time with no zone is in that of now.
func Time(text string, now time.Time) (time.Time, error) {
	if ago, err := Length(text); err == nil {
		return now.Add(-ago), nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateTime, "2006-01-02 15:04", time.DateOnly} {
		if t, err := time.ParseInLocation(layout, text, now.Location()); err == nil && t.Year() >= 1970 && t.Year() <= 2200 {
			return t, nil
		}
	}
	return time.Time{}, errors.New("give a time such as 2026-03-02, 2026-03-02T10:00:00Z or 7d")
}

// End returns the end of a period, which is not included. From a date to the same date is that whole day.
func End(from, to time.Time) time.Time {
	if hour, minute, second := to.Clock(); !to.IsZero() && to.Equal(from) && hour+minute+second == 0 {
		return to.AddDate(0, 0, 1)
	}
	return to
}

// Empty reports whether nothing can have happened from one time until another, which is not included. A zero time leaves that end open.
func Empty(from, to, now time.Time) bool {
	return !to.IsZero() && !from.Before(to) || to.IsZero() && from.After(now)
}
