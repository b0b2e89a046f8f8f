package replay

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

const day = 24 * time.Hour

// Night is the hours at which people sleep, as times since midnight. It can be a flag's value.
type Night struct {
	Begins, Ends time.Duration
	Zone         *time.Location
}

// DefaultNight is from 22:00 to 07:00 UTC.
func DefaultNight() Night { return Night{22 * time.Hour, 7 * time.Hour, time.UTC} }

// Set reads hours such as 22-7 or 23:30-06:00.
func (n *Night) Set(text string) error {
	read := func(clock string) (time.Duration, error) {
		if !strings.Contains(clock, ":") {
			clock += ":00"
		}
		t, err := time.Parse("15:04", strings.Replace(clock, "24:00", "0:00", 1))
		return sinceMidnight(t), err
	}
	from, to, _ := strings.Cut(text, "-")
	begins, beginsErr := read(from)
	ends, endsErr := read(to)
	if beginsErr != nil || endsErr != nil || begins == ends {
		return errors.New("expected two different times of day, such as 22-7 or 23:30-06:00")
	}
	n.Begins, n.Ends = begins, ends
	return nil
}

func (n *Night) String() string { return clockOf(n.Begins) + "-" + clockOf(n.Ends) }

// Type names the value in a command's help.
func (*Night) Type() string { return "HOURS" }

// of names the night in which a moment falls by the date of its evening, or returns "" by day.
func (n *Night) of(t time.Time) string {
	local := t.In(n.Zone)
	if t.IsZero() || (sinceMidnight(local)-n.Begins+day)%day >= (n.Ends-n.Begins+day)%day {
		return ""
	}
	if sinceMidnight(local) < n.Begins || n.Begins < 12*time.Hour {
		local = local.AddDate(0, 0, -1)
	}
	return local.Format(time.DateOnly)
}

func sinceMidnight(t time.Time) time.Duration {
	return time.Duration(t.Hour())*time.Hour + time.Duration(t.Minute())*time.Minute
}

func clockOf(d time.Duration) string {
	return fmt.Sprintf("%02d:%02d", d/time.Hour, d%time.Hour/time.Minute)
}
