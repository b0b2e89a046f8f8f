package auth

import (
	"context"
	"sync"
	"time"
)

// latestLasts is how long a change that another process has made to a token can go unnoticed by Recheck.
const latestLasts = time.Second

// passed holds the tokens that were found good since the last write to any.
type passed struct {
	mu sync.Mutex
	// tokens is nil while the store cannot say when it was last written.
	tokens *sync.Map
	latest uint64
	asked  time.Time
}

func (p *passed) forget() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tokens, p.latest, p.asked = nil, 0, time.Time{}
}

// Recheck is Check for secrets that come again and again. Reading each of a thousand nodes' tokens
// twice a minute would be a tenth of the server's work, so it reads one only after some token has changed.
func (t *Tokens) Recheck(ctx context.Context, secret string) (Caller, error) {
	known := t.unchanged(ctx)
	if known == nil {
		return t.Check(ctx, secret)
	}
	if kept, ok := known.Load(idOf(secret)); ok {
		if token := kept.(Token); token.matches(secret) && token.Refusal(t.now()) == nil {
			return token.Caller, nil
		}
	}
	token, err := t.find(ctx, secret)
	if err == nil {
		known.Store(token.ID, token)
	}
	return token.Caller, err
}

func (t *Tokens) unchanged(ctx context.Context) *sync.Map {
	p := &t.passed
	p.mu.Lock()
	defer p.mu.Unlock()
	if t.now().Sub(p.asked).Abs() < latestLasts {
		return p.tokens
	}
	ctx, cancel := context.WithTimeout(ctx, latestLasts)
	defer cancel()
	latest, _ := t.kv.Latest(ctx) // Check then reports what is wrong with the store.
	if latest == 0 {
		p.tokens = nil
	} else if latest != p.latest {
		p.tokens = new(sync.Map)
	}
	p.latest, p.asked = latest, t.now()
	return p.tokens
}
