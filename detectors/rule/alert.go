package rule

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// SiteAlert is site_alert: the site's Alertmanager has an alert on a node.
type SiteAlert struct {
	detect.Switch `yaml:",inline"`
	// Expire is how long an alert stands without being repeated. Keep it over Alertmanager's repeat_interval, which is 4h by default.
	Expire time.Duration `yaml:"expire"`
}

// SetDefaults implements detect.Definition.
func (s *SiteAlert) SetDefaults() { s.Expire = 5 * time.Hour }

// Validate refuses alerts that would end at once.
func (s *SiteAlert) Validate() error { return detect.MoreThan("expire", s.Expire, 0) }

// Kind implements detect.Definition.
func (s *SiteAlert) Kind() (kind.Spec, []detect.Maker) {
	return kind.Spec{Name: "site_alert", Groups: kind.OfRules, Words: alertWords, Charts: alertCharts},
		[]detect.Maker{detect.On(detect.Nodes, func(d *alerts) { d.settings = s })}
}

func alertWords(f *event.Finding) kind.Words {
	worded := event.Finding{Headline: "has the alert " + f.Variant}
	place(&worded, f.Family, f.Node, f.Device)
	runbook := f.Facts.Text("runbook")
	return kind.Words{
		Subject: worded.Subject, Predicate: cmp.Or(worded.Predicate, worded.Headline),
		Summary: words.Sentences(sentence(f.Facts.Text("summary")), "The cluster's own monitoring raised it.", words.If(runbook != "", "Its runbook: %s", runbook)),
	}
}

func alertCharts(f *event.Finding) []event.Signal {
	if f.Family == event.FamilyGPU {
		return []event.Signal{event.GPUUtilization, event.GPUTemperature}
	}
	return nil
}

const (
	// maxAlerts bounds those that stand on one node.
	maxAlerts = 256
	// longestPast is how far back an alert is dated, so that one which has fired for days reaches no job that is long over.
	longestPast = 15 * time.Minute
	// renewEvery is how soon a job that starts under an alert is charged with it.
	renewEvery = 30 * time.Second
)

// alerts has a node's firing alerts. Those of one name on one device share a finding.
type alerts struct {
	settings *SiteAlert
	// Firing are by the finding's name and then by their ids.
	Firing map[string]map[string]firing `cbor:"firing,omitzero"`
}

type firing struct {
	Since stats.Instant `cbor:"since,omitzero"`
	// Heard is on the service's clock.
	Heard    stats.Instant  `cbor:"heard,omitzero"`
	Severity event.Severity `cbor:"severity,omitzero"`
}

func (*alerts) Observe(*detect.Check) {}

func (d *alerts) Alert(c *detect.Check) {
	a, now := c.Event.Alert, c.Now
	name, since := c.Event.Device+" "+a.Name, stats.InstantOf(a.Since)
	known, stands := d.Firing[name][a.ID]
	switch {
	case stands && since != 0 && since < known.Since: // It is late word of an earlier firing.
		return
	case a.Resolved:
		d.drop(c, name, a.ID, now, "")
		return
	case !stands && d.count() >= maxAlerts:
		return
	}
	if d.Firing == nil {
		d.Firing = map[string]map[string]firing{}
	}
	if d.Firing[name] == nil {
		d.Firing[name] = map[string]firing{}
	}
	severity := cmp.Or(a.Severity, event.Warning)
	d.Firing[name][a.ID] = firing{since, now, severity}
	f := event.Finding{Variant: a.Name, Severity: severity, Facts: event.Facts{"summary": a.Summary, "runbook": a.Runbook}}
	if c.Event.Device != "" {
		f.Family, f.Device = event.FamilyGPU, strings.Clone(c.Event.Device)
	}
	if open := c.Finding(name); open == nil {
		c.Open(name, f, stats.Moment{At: min(max(cmp.Or(since, now), now.Add(-longestPast)), now)}, stats.Moment{At: now})
	} else if severity.Level() > open.Severity.Level() {
		c.Change(name, f)
	}
	c.Lasts(name, now)
}

func (d *alerts) count() (n int) {
	for _, ids := range d.Firing {
		n += len(ids)
	}
	return n
}

func (d *alerts) drop(c *detect.Check, name, id string, at stats.Instant, why event.Ending) {
	if delete(d.Firing[name], id); len(d.Firing[name]) == 0 {
		delete(d.Firing, name)
		c.Close(name, at, why)
	}
}

func (d *alerts) Tick(c *detect.Check) {
	if len(d.Firing) == 0 {
		return
	}
	for _, name := range slices.Sorted(maps.Keys(d.Firing)) {
		for id, a := range d.Firing[name] {
			// A repeat may have come while jobwatch was down.
			if c.Now.Since(max(a.Heard, stats.InstantOf(c.Tick.Since))) > d.settings.Expire {
				d.drop(c, name, id, c.Now, event.EndingLapsed)
			}
		}
		if a := c.Alarm(name); a != nil && c.Now.Since(a.Last) >= renewEvery {
			c.Lasts(name, c.Now)
		}
	}
}
