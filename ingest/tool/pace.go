package tool

import "time"

// Pace lets a source ask its tool less often than it is polled.
type Pace struct {
	last time.Time
	err  error
}

// Do calls ask if the interval has passed, and otherwise repeats its last result, so that a failure stays one.
func (p *Pace) Do(now time.Time, interval time.Duration, ask func() error) error {
	// A tick that comes a little early must not cost a whole round.
	if since := now.Sub(p.last); since < 0 || since >= interval-interval/10 {
		p.last, p.err = now, ask()
	}
	return p.err
}
