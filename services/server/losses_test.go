package server

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/bus/bustest"
)

func TestOperatorsAreToldOnceOfEachLossOfStoredData(t *testing.T) {
	s := newSite(t)
	s.options.Settings.Alerting.Operators.Slack = route.List{"#oncall"}
	dir := s.options.Settings.Server.DataDir
	streams := filepath.Join(dir, "jetstream", "$G", "streams")
	p := s.start()
	p.send(crashOf("1")...)
	p.awaitIncident("that was told", delivered)
	p.stop()

	check(t, os.Truncate(filepath.Join(streams, "KV_jw_incidents-", "msgs", "1.blk"), 100))
	p = s.start()
	s.told("#oncall", "jobwatch has lost stored data")
	if posts := fmt.Sprint(s.slack.MessagesTo("#oncall")); !strings.Contains(posts, "run jobwatch doctor there") {
		t.Errorf("the operators are not sent to the server's disk: %s", posts)
	}
	first := p.awaitIncident("of the loss", func(i incident.Incident) bool { return i.Cause.Kind == "telemetry_lost" })
	if quote := first.Findings[0].Quote; !strings.Contains(quote, "Incidents (KV_jw_incidents-): at least 1 of 1 entries lost") || !strings.Contains(quote, "restore a backup") {
		t.Errorf("the operators read %q", quote)
	}
	p.stop()

	// With the snapshot gone too, the engine is rebuilt, and must still speak.
	check(t, os.RemoveAll(filepath.Join(streams, "OBJ_jw_snapshots-")))
	p = s.start()
	bustest.Await(t, "word of the second loss", func() bool { return len(s.slack.MessagesTo("#oncall")) >= 2 })
	p.awaitIncident("of the second loss", func(i incident.Incident) bool { return strings.Contains(i.Findings[0].Quote, "snapshot") })
	p.stop()

	p = s.start()
	s.wantOnly(p, 1)
	if posts := s.slack.MessagesTo("#oncall"); len(posts) != 2 {
		t.Errorf("two losses gave %+v", posts)
	}
	check(t, os.RemoveAll(bus.Losses(dir)[0].Folder))
	bustest.Await(t, "one loss to be left", func() bool { return len(standingLosses(must(p.Home.Overview(t.Context())))) == 1 })
}
