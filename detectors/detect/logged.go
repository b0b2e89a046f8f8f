package detect

import (
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Logged follows the faults that the kernel's log reports on one device. A log seldom says that one is over, so each ends once it is no longer repeated.
type Logged struct {
	// At and Arrived are the latest line's times, on the node's clock and on the service's.
	At      stats.Instant `cbor:"at,omitzero"`
	Arrived stats.Instant `cbor:"arrived,omitzero"`
}

// loggedPrefix starts the name of such a fault's alarm.
const loggedPrefix = "logged "

// Raise opens the finding, which quotes the event's line, or notes that its fault goes on.
func (l *Logged) Raise(c *Check, f event.Finding) {
	l.At, l.Arrived = max(l.At, c.At), c.Now
	c.Judge(loggedPrefix+f.Variant, Bad, c.AtOnce(), Proof{}, func() event.Finding {
		f.Quote = strings.Clone(c.Event.Text)
		return f
	})
}

// End takes the log's word that a fault is over.
func (l *Logged) End(c *Check, variant string) { c.End(loggedPrefix+variant, c.At) }

// Expire is for a detector's Tick. A fault that lasts must also have been outlived by the device's samples, or by a day.
func (l *Logged) Expire(c *Check, lasts func(*event.Finding) bool) {
	const lastingQuiet, day = 10 * time.Minute, 24 * time.Hour
	for _, name := range c.Names() {
		a := c.Alarm(name)
		if !strings.HasPrefix(name, loggedPrefix) {
			continue
		}
		quiet := l.At.Since(a.Last) + c.Now.Since(l.Arrived)
		over := quiet >= ClearToEnd
		if lasts(a.Finding) {
			over = quiet >= day || quiet >= lastingQuiet && c.Device.LastSeen().Since(a.Last) >= lastingQuiet
		}
		if over && l.Arrived != 0 {
			c.End(name, a.Last)
		}
	}
}
