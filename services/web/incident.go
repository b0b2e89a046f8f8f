package web

import (
	"context"
	"fmt"
	"mime"
	"slices"
	"time"

	"connectrpc.com/connect"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/internal/app/access"
	"github.com/jobwatch-hpc/jobwatch/replay/recording"
	"github.com/jobwatch-hpc/jobwatch/services/web/chart"
)

func (v *visit) story() (story, error) {
	view, err := v.session.Incident(v.r.PathValue("id"))
	if err != nil {
		return story{}, err
	}
	s := tell(v.frame("", ""), &view, v.caller.Viewer(), v.service.Runbooks())
	s.ID, s.Unconfigured = v.r.PathValue("id"), v.unconfigured()
	s.Silences, err = v.silencesOf(&view)
	return s, err
}

// unconfigured has the channels whose messages go to the server's terminal instead.
func (s *site) unconfigured() map[string]bool {
	missing := map[string]bool{}
	for name, can := range recipient.Channels {
		missing[name] = !can.Local && !s.service.Sends(name)
	}
	return missing
}

func (s *site) incident(v *visit) error {
	page, err := v.story()
	if err != nil {
		return err
	}
	// A merged incident redirects to the one that took it in, except for a link, whose signature covers the old id.
	if page.ID != page.View.ID && !v.byLink() {
		return v.redirect(page.To("incidents", page.View.ID))
	}
	cluster, viewer := v.cluster.Name(), v.caller.Viewer()
	key := fmt.Sprintf("incident %q %q %#v", cluster, page.View.ID, viewer)
	page.Charts = s.drawings.get(v.ctx, key, func(ctx context.Context) (chart.Figure, error) {
		return s.incidentFigure(ctx, cluster, page.View, viewer, pagePanels)
	})
	page.Live = true
	return v.show("incident", page)
}

func (*site) recording(v *visit) error {
	view, err := v.session.Incident(v.r.PathValue("id"))
	if err != nil {
		return err
	}
	file, err := v.session.Recording(v.ctx, view.ID, false)
	if err != nil {
		return err
	}
	v.w.Header().Set("Content-Type", "application/octet-stream")
	v.w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": view.ID + recording.Ending}))
	_, _ = v.w.Write(file) // It fails only when the visitor has gone.
	return nil
}

// confirm shows an action's form, which is where the links in a message lead.
func (*site) confirm(action string) func(*visit) error {
	return func(v *visit) error {
		s, err := v.story()
		if err != nil {
			return err
		}
		return v.show("confirm", struct {
			story
			Action, Recipient string
		}{s, action, v.recipient.To})
	}
}

func (v *visit) backToIncident(err error) error {
	if err != nil {
		return err
	}
	return v.redirect(v.frame("", "").Within(v.r.PathValue("id")))
}

func (*site) mark(action func(s *access.Session, ctx context.Context, id, note string) error) func(*visit) error {
	return func(v *visit) error {
		return v.backToIncident(action(v.session, v.ctx, v.r.PathValue("id"), v.r.PostFormValue("note")))
	}
}

// mute silences an incident: for a link, for its recipient alone; for a signed-in person, for all that they may mute.
func (*site) mute(v *visit) error {
	length, err := time.ParseDuration(v.r.PostFormValue("for"))
	if err != nil {
		return access.Errorf(connect.CodeInvalidArgument, "choose for how long to mute it")
	}
	_, err = v.session.Silence(v.ctx, route.Silence{Incident: v.r.PathValue("id"), Recipient: v.recipient, Note: v.r.PostFormValue("note")}, length)
	return v.backToIncident(err)
}

func (*site) unmute(v *visit) error {
	s, err := v.story()
	for _, silence := range s.Silences {
		if err == nil {
			err = v.session.EndSilence(v.ctx, silence.ID)
		}
	}
	return v.backToIncident(err)
}

// silencesOf lists the silences of an incident that the visitor could have made, the longest first.
func (v *visit) silencesOf(view *incident.Incident) ([]route.Silence, error) {
	if view.State != incident.StateOpen {
		return nil, nil
	}
	silences, err := v.session.Silences(v.ctx)
	slices.Reverse(silences)
	return slices.DeleteFunc(silences, func(s route.Silence) bool {
		return s.Incident != view.ID || s.Recipient != v.recipient || s.Operator != v.caller.Operator()
	}), err
}
