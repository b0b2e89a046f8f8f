package store

import (
	"slices"
	"sync"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
)

const (
	// An incident with largeTerms names or more is kept for largeLife after it was read. At most maxLarge are.
	largeTerms, maxLarge = 200, 4
	largeLife            = time.Minute
)

// largeReads keeps the large resolved incidents that were last read. Every owner in a storm is told of its end and
// follows the link, and each would otherwise decode megabytes to see one job.
type largeReads struct {
	mu    sync.Mutex
	reads []largeRead
}

type largeRead struct {
	card   *card
	result func() (*incident.Incident, error)
}

// share returns what fetch gives for a card, calling it only if no other caller lately has. A failure is not kept.
func (l *largeReads) share(c *card, fetch func() (*incident.Incident, error)) (*incident.Incident, error) {
	l.mu.Lock()
	at := slices.IndexFunc(l.reads, func(r largeRead) bool { return r.card == c })
	if at < 0 {
		l.reads = append(slices.Delete(l.reads, 0, max(len(l.reads)+1-maxLarge, 0)), largeRead{c, sync.OnceValues(fetch)})
		at = len(l.reads) - 1
		time.AfterFunc(largeLife, func() { l.drop(c) })
	}
	result := l.reads[at].result
	l.mu.Unlock()
	whole, err := result()
	if err != nil {
		l.drop(c)
	}
	return whole, err
}

func (l *largeReads) drop(c *card) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.reads = slices.DeleteFunc(l.reads, func(r largeRead) bool { return r.card == c })
}
