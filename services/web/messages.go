package web

import (
	"slices"
	"sync"

	"connectrpc.com/connect"

	"github.com/jobwatch-hpc/jobwatch/alerting/message"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/internal/app/access"
)

const maxMessages = 100

// outbox keeps a demo's latest deliveries, newest first.
type outbox struct {
	mu sync.Mutex
	// deliveries is replaced, never changed.
	deliveries []notify.Delivery
}

func (o *outbox) add(d notify.Delivery) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !message.Quiet(d) {
		o.deliveries = append([]notify.Delivery{d}, first(maxMessages-1, o.deliveries).Shown...)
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
