package main

import (
	"errors"
	"time"

	"github.com/spf13/cobra"
)

// period is the flags --from and --to. A time that is not given is zero.
type period struct{ from, to moment }

func (p *period) flags(cmd *cobra.Command) {
	cmd.Flags().Var(&p.from, "from", "the start: a date, a date and time, or how long ago, such as 7d")
	cmd.Flags().Var(&p.to, "to", "the end, which is not included (default now)")
}

func (p *period) given() bool { return !p.from.IsZero() || !p.to.IsZero() }

func (p *period) check() error {
	if !p.to.IsZero() && !p.from.Before(p.to.Time) || p.to.IsZero() && p.from.After(time.Now()) {
		return usagef("--from must be before --to, which by default is now")
	}
	return nil
}

// moment is a flag's time. One with no zone is in this host's.
type moment struct {
	time.Time
	// ahead makes a length of time count forward from now, and not back.
	ahead bool
}

func (m *moment) Set(text string) (err error) {
	if ago := new(days); ago.Set(text) == nil {
		if m.ahead {
			*ago = -*ago
		}
		m.Time = time.Now().Add(-time.Duration(*ago))
		return nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateTime, "2006-01-02 15:04", time.DateOnly} {
		if m.Time, err = time.ParseInLocation(layout, text, time.Local); err == nil && m.Year() >= 1970 && m.Year() <= 2200 {
			return nil
		}
	}
	return errors.New("give a time such as 2026-03-02, 2026-03-02T10:00:00Z or 7d")
}

func (m *moment) Type() string { return "TIME" }

func (m *moment) String() string {
	if m.IsZero() {
		return ""
	}
	return m.Format(time.RFC3339)
}
