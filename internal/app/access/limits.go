package access

import (
	"maps"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// limits gives each caller a rate of their own, so that one cannot crowd out the rest.
type limits struct {
	perSecond int

	mu       sync.Mutex
	byCaller map[string]*rate.Limiter
	swept    time.Time
}

func (l *limits) allow(caller string, now time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if now.Sub(l.swept) > time.Minute {
		l.swept = now
		maps.DeleteFunc(l.byCaller, func(_ string, r *rate.Limiter) bool { return r.TokensAt(now) >= float64(r.Burst()) })
	}
	if l.byCaller[caller] == nil {
		l.byCaller[caller] = rate.NewLimiter(rate.Limit(l.perSecond), 2*l.perSecond)
	}
	return l.byCaller[caller].AllowN(now, 1)
}
