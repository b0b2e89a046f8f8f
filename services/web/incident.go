package web

import (
	"context"
	"fmt"
	"mime"

	"github.com/jobwatch-hpc/jobwatch/alerting/message"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/internal/app/access"
	"github.com/jobwatch-hpc/jobwatch/replay/recording"
	"github.com/jobwatch-hpc/jobwatch/services/web/chart"
)

// story tells the incident in the address. With listeners, it also finds who hears of one that is not muted.
func (v *visit) story(listeners bool) (story, access.Muting, error) {
	view, err := v.session.Incident(v.r.PathValue("id"))
	if err != nil {
		return story{}, access.Muting{}, err
	}
	s := tell(v.frame("", ""), &view, v.caller.Viewer(), v.service.Runbooks())
	s.ID, s.Unconfigured = v.r.PathValue("id"), v.unconfigured()
	muting, err := v.session.Muting(v.ctx, &view, listeners)
	v.handle(&s, muting)
	return s, muting, err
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
	page, _, err := v.story(false)
	if err != nil {
		return err
	}
	// A merged incident redirects to the one that took it in, except for a link, whose signature covers the old id.
	if page.ID != page.View.ID && !v.byLink() {
		return v.redirect(page.To("incidents", page.View.ID))
	}
	if rest, nodes := message.LessDrain(page.Message.Next), page.Nodes().Shown; rest != page.Message.Next && len(nodes) == 1 && v.session.Drained(v.ctx, nodes[0]) {
		page.Message.Next = nodes[0] + " is drained already. " + rest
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
