package wrap

import (
	"cmp"
	"context"
	"slices"
	"time"

	"connectrpc.com/connect"

	"github.com/jobwatch-hpc/jobwatch/alerting/channel"
	"github.com/jobwatch-hpc/jobwatch/alerting/message"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/internal/app/apiclient"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/wait"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

const (
	// siteLag is how long a message waits for the site to find the same fault.
	siteLag = 10 * time.Second
	// siteTimeout is how long the site has to answer.
	siteTimeout = 3 * time.Second
	// leftToSite is the key of a thread whose messages the site sends.
	leftToSite = "left_to_site"
)

// unlessSiteSends is a channel that drops what the site's server sends too. In any doubt, it sends.
type unlessSiteSends struct {
	channel.Channel
	site *apiclient.Client
	job  job
}

func (u unlessSiteSends) Send(ctx context.Context, m message.Message, thread channel.Thread) (channel.Thread, error) {
	d, left := &m.Delivery, thread[leftToSite] != ""
	if d.Incident != nil && len(d.Incident.Actions) > 0 {
		// The site cannot tell what was done here.
		if left {
			left, thread = false, nil
		}
	} else if d.Incident != nil && (message.First(*d) || left && d.Reason == notify.ReasonUpdated) {
		left, thread = u.siteSends(ctx, d), nil
	}
	if left || d.Finished != nil && u.routed(ctx, d) {
		return channel.Thread{leftToSite: "yes"}, nil
	}
	return u.Channel.Send(ctx, m, thread)
}

// siteSends reports whether the site has a delivery's most severe findings, and routes them to its recipient.
func (u unlessSiteSends) siteSends(ctx context.Context, d *notify.Delivery) bool {
	ctx, cancel := context.WithTimeout(ctx, max(time.Until(d.Created.Add(siteLag)), siteTimeout))
	defer cancel()
	if !u.routed(ctx, d) {
		return false
	}
	findings := d.Incident.Findings
	if n := slices.IndexFunc(findings, func(f event.Finding) bool { return f.Effect == event.Crashed }); n >= 0 {
		// A crash says all that the rest would.
		findings = findings[n : n+1]
		if u.reportCrash(ctx, &findings[0]) != nil {
			return false
		}
	}
	worst := slices.MaxFunc(findings, func(a, b event.Finding) int { return a.Severity.Level() - b.Severity.Level() }).Severity
	for ctx.Err() == nil {
		listed, err := u.site.ListIncidents(ctx, connect.NewRequest(&v1.ListIncidentsRequest{Cluster: u.job.cluster, Job: u.job.id}))
		if err != nil {
			return false
		}
		missed := func(f event.Finding) bool {
			return f.Severity == worst && !holds(listed.Msg.Incidents, &f)
		}
		if !slices.ContainsFunc(findings, missed) {
			return true
		}
		time.Sleep(500 * time.Millisecond)
	}
	return false
}

func (u unlessSiteSends) routed(ctx context.Context, d *notify.Delivery) bool {
	ctx, cancel := context.WithTimeout(ctx, siteTimeout)
	defer cancel()
	routing, err := u.site.Route(ctx, connect.NewRequest(&v1.RouteRequest{Cluster: u.job.cluster, Job: u.job.id}))
	return err == nil && !routing.Msg.Shadow && slices.ContainsFunc(routing.Msg.Routes, func(r *v1.Route) bool {
		if r.Recipient.GetChannel() != d.Channel || r.Recipient.GetTo() != d.To {
			return false
		}
		if d.Finished != nil {
			return r.Finished
		}
		return event.Severity(r.Severity).Level() <= d.Incident.Severity.Level() &&
			(len(r.Kinds) == 0 || slices.Contains(r.Kinds, string(d.Incident.Cause.Kind)))
	})
}

// subscribeAtSite leaves the notice of the job's end to the site, which outlives a kill and gathers an array's tasks.
// It tries until the site knows the job, or the command has ended.
func subscribeAtSite(ctx context.Context, site *apiclient.Client, j job) {
	for again := true; again; {
		asking, cancel := context.WithTimeout(context.WithoutCancel(ctx), siteTimeout)
		_, err := site.Subscribe(asking, connect.NewRequest(&v1.SubscribeRequest{Cluster: j.cluster, Job: j.id, Finished: true}))
		cancel()
		passing := slices.Contains([]connect.Code{connect.CodeNotFound, connect.CodeUnavailable, connect.CodeDeadlineExceeded, connect.CodeResourceExhausted}, connect.CodeOf(err))
		again = passing && wait.Sleep(ctx, siteLag)
	}
}

// reportCrash tells the site as an SDK would, since the command's output and exit status may never reach it.
func (u unlessSiteSends) reportCrash(ctx context.Context, f *event.Finding) error {
	failure := &v1.Failure{Class: f.Variant, Text: f.Quote, Exited: true}
	_, err := u.site.Report(ctx, connect.NewRequest(&v1.ReportRequest{
		Cluster: u.job.cluster, Job: u.job.id, Attempt: int32(u.job.attempt), Rank: int32(*cmp.Or(f.Rank, new(0))), Node: f.Node,
		Progress: []*v1.Progress{{What: &v1.Progress_Error{Error: failure}}},
	}))
	return err
}

// holds reports whether incidents have a finding of the same kind, as severe, and not over before this one began.
func holds(incidents []*v1.Incident, f *event.Finding) bool {
	return slices.ContainsFunc(incidents, func(i *v1.Incident) bool {
		return slices.ContainsFunc(i.Findings, func(theirs *v1.Finding) bool {
			return theirs.Kind == string(f.Kind) && event.Severity(theirs.Severity).Level() >= f.Severity.Level() &&
				(theirs.Ended == nil || !theirs.Ended.AsTime().Before(f.Onset))
		})
	})
}
