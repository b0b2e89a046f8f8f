package server

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/ingest/follow"
	"github.com/jobwatch-hpc/jobwatch/internal/app/settings"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/bus/bustest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/slacktest"
)

func TestMain(m *testing.M) {
	follow.RunIfChild()
	os.Exit(m.Run())
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// site is an installation whose account "vision" is told in Slack.
type site struct {
	*testing.T
	slack   *slacktest.Server
	options Options
}

func newSite(t *testing.T) *site {
	t.Parallel()
	s := &site{T: t, slack: slacktest.New(t)}
	own := settings.Default()
	own.Server.Listen, own.Server.DataDir, own.Server.WatchHost, own.Server.NATS.Shards = "127.0.0.1:0", t.TempDir(), new(false), 1
	own.Sources.Scheduler.Poller.Disabled = true
	own.Channels.Slack.APIURL, own.Channels.Slack.TokenFile = s.slack.URL, s.slack.TokenFile
	own.Alerting.Accounts = map[string]route.Contact{"vision": {Slack: route.List{"#vision"}}}
	own.Alerting.Alerts.Wait = 100 * time.Millisecond
	s.options = Options{Settings: own, Log: zaptest.NewLogger(t, zaptest.Level(zap.InfoLevel)), pace: pace{
		tick: 100 * time.Millisecond, leaseTTL: 3 * time.Second, snapshot: time.Hour,
		overview: 100 * time.Millisecond, reload: 20 * time.Millisecond, heartbeat: 240 * time.Millisecond, stop: time.Minute,
	}}
	return s
}

// process is one running server.
type process struct {
	*Service
	t    *testing.T
	stop func()
}

func (s *site) start() *process {
	s.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	options, started, ended := s.options, make(chan *Service, 1), make(chan error, 1)
	options.Mount = func(_ context.Context, service *Service) error {
		service.Bus.SetAuthenticator(func(token string) (bus.NodeIdentity, error) { return bus.NodeIdentity{Node: token}, nil })
		service.Home.Index = service.Home.NewIndex()
		started <- service
		return nil
	}
	go func() { ended <- Run(ctx, options) }()
	p := &process{t: s.T, stop: sync.OnceFunc(func() {
		cancel()
		if err := <-ended; err != nil {
			s.Errorf("the server ended with %v", err)
		}
	})}
	select {
	case p.Service = <-started:
		s.Cleanup(p.stop)
	case err := <-ended:
		s.Fatalf("the server did not start: %v", err)
	}
	return p
}

// crash leaves the site with its data as it is now, without the snapshot of an orderly stop.
func (s *site) crash(p *process) {
	var image bytes.Buffer
	check(s, bus.Backup(s.Context(), bus.Options{Dir: p.DataDir}, &image))
	p.stop()
	s.options.Settings.Server.DataDir = s.TempDir()
	check(s, bus.Restore(s.Context(), bus.Options{Dir: s.options.Settings.Server.DataDir}, &image))
}

// told waits for a post that mentions the text, and returns all of the channel's posts.
func (s *site) told(channel, text string) (posts []string) {
	s.Helper()
	bustest.Await(s, "a post about "+text, func() bool {
		posts = nil
		for _, m := range s.slack.MessagesTo(channel) {
			posts = append(posts, m.Text)
		}
		return slices.ContainsFunc(posts, func(post string) bool { return strings.Contains(post, text) })
	})
	return posts
}

// wantOnly checks the number of posts so far. A recipient's messages go in order, so by the time that
// a new one has come, whatever else was owed has come too.
func (s *site) wantOnly(p *process, n int) {
	s.Helper()
	p.send(crashOf("9999")...)
	if posts := s.told("#vision", "9999"); len(posts) != n+1 {
		s.Errorf("want %d posts before the last, got %q", n, posts)
	}
}

func (p *process) send(events ...event.Event) {
	p.t.Helper()
	check(p.t, p.Home.Ordered().Publish(p.t.Context(), events))
}

func (p *process) get(path string) string {
	response := must(http.Get(p.URL + path))
	defer response.Body.Close()
	return string(must(io.ReadAll(response.Body)))
}

func (p *process) awaitMetric(line string) {
	p.t.Helper()
	bustest.Await(p.t, line, func() bool { return strings.Contains(p.get("/metrics"), line+"\n") })
}

func (p *process) awaitIncident(what string, matches func(incident.Incident) bool) (found incident.Incident) {
	p.t.Helper()
	bustest.Await(p.t, "an incident "+what, func() bool {
		return slices.ContainsFunc(must(p.Home.ListIncidents(p.t.Context())), func(i incident.Incident) bool {
			found = i
			return matches(i)
		})
	})
	return found
}

func delivered(i incident.Incident) bool {
	return slices.ContainsFunc(i.Recipients, func(t incident.Told) bool { return t.To == "#vision" && t.Status == incident.StatusDelivered })
}

func running(job string, since time.Time) event.Event {
	return event.Event{Type: event.TypeJob, Time: since, Job: job, Spec: &event.JobSpec{
		State: event.StateRunning, User: "u" + job, Account: "vision", Started: since, Nodes: map[string][]string{"n" + job: {"0"}},
	}}
}

func outOfMemory(job string) event.Event {
	return event.Event{Type: event.TypeError, Time: time.Now(), Source: event.SourceSDK, Job: job, Class: event.ClassCUDAOOM, Text: "CUDA out of memory"}
}

func crashOf(job string) []event.Event {
	return []event.Event{running(job, time.Now().Add(-time.Minute)), outOfMemory(job), {
		Type: event.TypeJob, Time: time.Now(), Job: job, Spec: &event.JobSpec{State: event.StateFailed, Ended: time.Now(), ExitCode: 1},
	}}
}

// training is job 1 and its GPU, from an hour ago.
type training struct {
	now  time.Time
	step int64
}

func newTraining() *training { return &training{now: time.Now().Add(-time.Hour)} }

func (r *training) goOn(minutes int, throttled bool) (events []event.Event) {
	temperature, clock, reasons, stepTime := 65.0, 1980.0, 0.0, 2.0
	if throttled {
		temperature, clock, reasons, stepTime = 91, 900, 0x60, 5
	}
	for range 60 * minutes {
		r.now = r.now.Add(time.Second)
		t := r.now
		if t.Unix()%int64(stepTime) == 0 {
			r.step++
			events = append(events, event.Event{
				Type: event.TypeStep, Time: t, Source: event.SourceSDK, Job: "1", Node: "n1", Device: "0", Step: r.step,
				Values: event.Values{{Signal: event.StepSeconds, Number: stepTime}},
			})
		}
		if t.Unix()%10 == 0 {
			events = append(events, event.Event{Type: event.TypeDevice, Time: t, Node: "n1", Device: "0", Values: event.Values{
				{Signal: event.GPUUtilization, Number: 0.98}, {Signal: event.GPUTemperature, Number: temperature + float64(t.Unix()/10%2)},
				{Signal: event.GPUSMClock, Number: clock}, {Signal: event.GPUThrottleReasons, Number: reasons},
			}})
		}
	}
	return events
}
