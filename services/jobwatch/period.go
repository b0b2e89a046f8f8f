package main

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/jobwatch-hpc/jobwatch/internal/app/period"
)

// timeRange is the flags --from and --to. A time that is not given is zero.
type timeRange struct{ from, to moment }

func (p *timeRange) flags(cmd *cobra.Command) {
	cmd.Flags().Var(&p.from, "from", "the start: a date, a date and time, or how long ago, such as 7d")
	cmd.Flags().Var(&p.to, "to", "the end, which is not included (default now)")
}

func (p *timeRange) given() bool { return !p.from.IsZero() || !p.to.IsZero() }

func (p *timeRange) check() error {
	p.to.Time = period.End(p.from.Time, p.to.Time)
	if period.Empty(p.from.Time, p.to.Time, time.Now()) {
		return usagef("--from must be before --to, which is not included, and by default is now")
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
	if length, err := period.Length(text); err == nil && m.ahead {
		m.Time = time.Now().Add(length)
		return nil
	}
	m.Time, err = period.Time(text, time.Now())
	return err
}

func (m *moment) Type() string { return "TIME" }

func (m *moment) String() string {
	if m.IsZero() {
		return ""
	}
	return m.Format(time.RFC3339)
}
