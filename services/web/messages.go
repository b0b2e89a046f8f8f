package web

import (
	"context"
	"io"
	"slices"
	"sync"
	"time"

	"connectrpc.com/connect"
	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/alerting/message"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/internal/app/access"
)

const (
	maxMessages = 100
	// lull is how long the terminal must be still for a burst of messages to be over.
	lull = 2 * time.Second
)

// outbox keeps a demo's latest deliveries, newest first.
type outbox struct {
	mu sync.Mutex
	// deliveries is replaced, never changed.
	deliveries []notify.Delivery
	// grown is signalled after each.
	grown chan struct{}
}

func (o *outbox) add(d notify.Delivery) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !message.Quiet(d) {
		o.deliveries = append([]notify.Delivery{d}, first(maxMessages-1, o.deliveries).Shown...)
		select {
		case o.grown <- struct{}{}:
		default:
		}
	}
}

// welcomeAgain prints a new sign-in link after each burst of messages, which scroll the last one away, until somebody signs in.
func (s *site) welcomeAgain(ctx context.Context, terminal io.Writer) {
	var still <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.outbox.grown:
			still = time.After(lull)
		case <-still:
			if s.visited.Load() {
				return
			}
			if err := s.welcome(ctx, terminal); err != nil && ctx.Err() == nil {
				s.service.Log.Warn("cannot print another sign-in link", zap.Error(err))
			}
		}
	}
}

func (o *outbox) list() []notify.Delivery {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Clip(o.deliveries)
}

// messages is for operators, because each message holds its recipient's links.
func (s *site) messages(v *visit) error {
	if s.outbox == nil {
		return access.Errorf(connect.CodeNotFound, "messages are kept only by jobwatch serve --demo")
	}
	if !v.caller.Operator() {
		return access.Errorf(connect.CodePermissionDenied, "only an operator may read everybody's messages")
	}
	page := struct {
		frame
		Messages []message.Message
	}{frame: v.frame("Messages", "messages")}
	composer := message.Composer{Runbooks: s.service.Runbooks(), Links: s.links}
	for _, d := range s.outbox.list() {
		page.Messages = append(page.Messages, composer.Compose(d))
	}
	page.Live = true
	return v.show("messages", page)
}
