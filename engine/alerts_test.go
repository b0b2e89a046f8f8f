package engine

import (
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func alerted(second int, gpu string, a event.Alert) actor {
	a.Name = "NodeHot"
	return once(second, event.Event{Type: event.TypeAlert, Source: "alertmanager", Node: "n01.example.org", Device: gpu, Alert: &a})
}

func TestAnAlertReachesTheJobsThatItTouches(t *testing.T) {
	fires, resolves := event.Alert{Since: at(50)}, event.Alert{Since: at(50), Resolved: true}
	other := event.Alert{ID: "other", Since: at(50), Severity: event.Critical}
	const opened = "u1 opened site_alert"
	for name, c := range map[string]struct {
		actors []actor
		u1, u2 []string
		found  string
	}{
		"on a GPU": {
			[]actor{alerted(60, "0", fires), alerted(120, "0", fires), alerted(300, "0", resolves)},
			[]string{opened, "u1 resolved site_alert recovered"}, nil, "50s-1m0s-5m0s",
		},
		"on the node, with a later job": {
			[]actor{alerted(60, "", fires), alerted(500, "", fires)}, []string{opened}, []string{"u2 opened site_alert"}, "50s-1m0s-",
		},
		"never repeated": {[]actor{alerted(60, "0", fires)}, []string{opened, "u1 resolved site_alert unknown"}, nil, "50s-1m0s-11m5s"},
		"one of two resolved": {
			[]actor{alerted(60, "0", fires), alerted(400, "0", other), alerted(500, "0", resolves)}, []string{opened, "u1 updated site_alert"}, nil, "50s-1m0s-",
		},
		"late word of an earlier firing": {
			[]actor{alerted(400, "0", event.Alert{Since: at(390)}), alerted(410, "0", resolves)}, []string{opened}, nil, "6m30s-6m40s-",
		},
		"resolved alone": {[]actor{alerted(60, "0", resolves)}, nil, nil, ""},
	} {
		t.Run(name, func(t *testing.T) {
			s := siteSettings()
			s.Detectors.SiteAlert.Expire = 10 * time.Minute
			before, after := cut(scene(900, append(c.actors, jobState(0, "1", event.StateRunning, "0"), jobState(200, "2", event.StateRunning, "1"))...), 100)
			var o outcome
			e := New(s)
			o.take(e.Apply(before))
			o.take(restart(t, e, s).Apply(after))
			o.to("u1").expect(t, c.u1...)
			o.to("u2").expect(t, c.u2...)
			if got := o.found("site_alert"); got != c.found || len(o.whole()) > 1 {
				t.Errorf("found %q in %d incidents, want %q", got, len(o.whole()), c.found)
			}
		})
	}
}
