// Package web serves the pages: incidents, jobs, the overview, history and the runbooks.
//
// Pages are rendered on the server, and load nothing else. What a visitor may see and do is decided by
// an access.Session. This package only works out who the visitor is.
package web

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"sync/atomic"

	"connectrpc.com/connect"

	"github.com/jobwatch-hpc/jobwatch/internal/app/access"
	"github.com/jobwatch-hpc/jobwatch/internal/app/auth"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
	"github.com/jobwatch-hpc/jobwatch/services/api"
	"github.com/jobwatch-hpc/jobwatch/services/server"
)

const (
	maxFormBytes = 16 << 10
	// The key that signs links is kept in the bus, so that every server has the same.
	secretsBucket, linkKeyName = "web", "link key"
)

// Options say how the pages are served.
type Options struct {
	// Demo keeps the messages that would have been sent, and prints a sign-in link at every start.
	Demo bool
	// Terminal shows the first start's sign-in link.
	Terminal io.Writer
}

type site struct {
	service   *server.Service
	api       *api.API
	templates templates
	key       signingKey
	drawings  *drawings
	// outbox is nil except in a demo.
	outbox *outbox
	// visited is set once anybody has signed in.
	visited atomic.Bool
}

func (s *site) kinds() kind.Catalog { return s.service.Settings().Detectors.Catalog() }

// Mount puts the pages on a starting server, and gives its messages their links and charts.
func Mount(ctx context.Context, service *server.Service, a *api.API, o Options) error {
	secrets, err := bus.OpenKV[string](ctx, service.Bus, bus.Bucket{Name: secretsBucket})
	if err != nil {
		return err
	}
	fresh := rand.Text() + rand.Text()
	key, err := secrets.Once(ctx, linkKeyName, fresh)
	if err != nil {
		return fmt.Errorf("the key that signs links: %w", err)
	}
	s := &site{service: service, api: a, templates: parseTemplates(), key: signingKey(key), drawings: newDrawings(ctx, service.Log)}
	service.Links, service.Chart = s.links, s.messageChart
	if o.Demo {
		s.outbox = &outbox{}
		service.Sent = s.outbox.add
		if o.Terminal != nil {
			s.outbox.grown = make(chan struct{}, 1)
			service.Go(func(ctx context.Context) { s.welcomeAgain(ctx, o.Terminal) })
		}
	}
	for _, endpoint := range s.routes() {
		service.Mux.Handle(endpoint.pattern, s.handler(endpoint))
	}
	if firstStart := key == fresh; o.Terminal != nil && (firstStart || o.Demo) {
		return s.welcome(ctx, o.Terminal)
	}
	return nil
}

// welcome prints a sign-in link with the rights of the first operator's token.
func (s *site) welcome(ctx context.Context, terminal io.Writer) error {
	token, err := auth.ReadSecret(filepath.Join(s.service.DataDir, auth.AdminFile))
	if err != nil {
		return err
	}
	ticket, err := s.ticketFor(ctx, token)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(terminal, "Open jobwatch in a browser. This link works once, and `jobwatch open` prints another:\n  %s\n",
		api.SignInLink(s.service.Settings().PublicURL, ticket))
	return err
}

// audience says who may use an endpoint.
type audience int

const (
	anyone audience = iota
	signedIn
	// linked also lets in the holder of a link to the incident in the path.
	linked
)

type endpoint struct {
	pattern  string
	audience audience
	serve    func(*visit) error
}

func (s *site) routes() []endpoint {
	return []endpoint{
		{"GET /{$}", signedIn, s.overview},
		{"GET /incidents", signedIn, s.history},
		{"GET /incidents/{id}", linked, s.incident},
		{"GET /incidents/{id}/recording", linked, s.recording},
		{"GET /incidents/{id}/acknowledge", linked, s.confirm("acknowledge")},
		{"GET /incidents/{id}/mute", linked, s.confirm("mute")},
		{"GET /incidents/{id}/false-alarm", linked, s.confirm("false-alarm")},
		{"POST /incidents/{id}/acknowledge", linked, s.mark("acknowledge", (*access.Session).Acknowledge)},
		{"POST /incidents/{id}/false-alarm", linked, s.mark("false-alarm", (*access.Session).MarkFalseAlarm)},
		{"POST /incidents/{id}/unmark", linked, s.undoFalseAlarm},
		{"POST /incidents/{id}/mute", linked, s.mute},
		{"POST /incidents/{id}/unmute", linked, s.unmute},
		{"GET /jobs", signedIn, s.jobs},
		{"GET /jobs/{id}", signedIn, s.jobOrArray},
		{"POST /jobs/{id}/stacks", signedIn, s.stacks},
		// A form that was refused leaves the job's page at this address, from which it updates.
		{"GET /jobs/{id}/subscribe", signedIn, s.job},
		{"POST /jobs/{id}/subscribe", signedIn, s.subscribe},
		{"POST /jobs/{id}/unsubscribe", signedIn, s.unsubscribe},
		{"GET /nodes", signedIn, s.nodes},
		{"GET /nodes/{node}", signedIn, s.node},
		{"POST /nodes/{node}/silence", signedIn, s.changeNode("silence", silenceNode)},
		{"POST /nodes/{node}/unsilence", signedIn, s.changeNode("unsilence", unsilenceNode)},
		{"POST /nodes/{node}/repaired", signedIn, s.changeNode("repaired", repairNode)},
		{"GET /messages", signedIn, s.messages},
		{"GET /runbooks/{$}", anyone, s.runbooks},
		{"GET /runbooks/{name}", anyone, s.runbook},
		{"GET /signin", anyone, s.signInForm},
		{"POST /signin", anyone, s.signIn},
		{"POST /signout", anyone, s.signOut},
	}
}

func (s *site) handler(endpoint endpoint) http.Handler {
	origins := http.NewCrossOriginProtection()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", s.templates.policy+"; frame-ancestors 'none'")
		header.Set("X-Content-Type-Options", "nosniff")
		// A page's address may be a signed link, which no other site must learn.
		header.Set("Referrer-Policy", "same-origin")
		header.Set("Cache-Control", "no-store")
		r.Body = http.MaxBytesReader(w, r.Body, maxFormBytes)

		v := &visit{site: s, w: w, r: r, ctx: r.Context()}
		var err error
		switch {
		case origins.Check(r) != nil:
			err = access.Errorf(connect.CodePermissionDenied, "this form was sent from another site, so nothing was changed")
		case r.ParseForm() != nil:
			err = access.Errorf(connect.CodeInvalidArgument, "the address or the form is not well formed, or is over %d KiB", maxFormBytes>>10)
		default:
			if err = v.admit(endpoint.audience); err == nil {
				err = v.withinBudget(endpoint.serve)
			}
		}
		if err != nil {
			v.fail(err)
		}
	})
}
