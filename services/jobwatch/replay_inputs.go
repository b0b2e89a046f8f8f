package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/trainlog"
	"github.com/jobwatch-hpc/jobwatch/internal/app/auth"
	"github.com/jobwatch-hpc/jobwatch/internal/app/settings"
	"github.com/jobwatch-hpc/jobwatch/internal/condition"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/history"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
	"github.com/jobwatch-hpc/jobwatch/replay"
	"github.com/jobwatch-hpc/jobwatch/replay/recording"
)

// replayFlags say where a replay's events come from, besides files.
type replayFlags struct {
	selection
	remote
	influxDB            bool
	prometheus          replay.Prometheus
	prometheusTokenFile string
	zone                string
	rules               ruleFlags
}

func (f *replayFlags) flags(cmd *cobra.Command) {
	f.selection.flags(cmd)
	f.remote.flags(cmd)
	f.rules.flags(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.incident, "incident", "", "take the incident with this `ID`")
	flags.BoolVar(&f.influxDB, "influxdb", false, "read the InfluxDB of the settings, instead of the server")
	flags.StringVar(&f.prometheus.URL, "prometheus", "", "read the Prometheus at this `URL`, instead of the server")
	flags.StringVar(&f.prometheus.Match, "match", "", "label `MATCHERS` for Prometheus, such as cluster=\"a\"")
	flags.StringVar(&f.prometheusTokenFile, "prometheus-token-file", "", "`FILE` that holds a bearer token for Prometheus")
	flags.StringVar(&f.zone, "zone", "", "the `ZONE` of times that files give without one, and of a summary's nights, such as Local or Europe/Paris (default UTC)")
	cmd.MarkFlagsMutuallyExclusive("influxdb", "prometheus")
}

// replaySource is what a replay runs on.
type replaySource struct {
	inputs []replay.Input
	// recorded are the settings of the first recording.
	recorded *engine.Settings
	// incident is the one that the first recording was made for, if any.
	incident *incident.Incident
	cluster  string
	// rolledUp is set when samples may be a minute apart, however often they were taken.
	rolledUp bool
	// jobs are the ids of the one job that was asked for. Other incidents on its nodes are not shown.
	jobs []string
	// askers look up the people of each job, for the settings that ask for that.
	askers []*asker
	// remarks are printed once the inputs have been read.
	remarks []string
	// mu guards remarks, because the inputs are read side by side.
	mu sync.Mutex
}

func (m *replaySource) remark(text string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.remarks = append(m.remarks, text)
}

// watchedSink notes whether a file gave anything at all.
type watchedSink struct {
	ingest.Sink
	used   bool
	record *fileRecord
}

func (s *watchedSink) Emit(e event.Event) {
	s.used = s.used || e.Bearing != event.BearingIfFailed
	s.record.add(&e)
	s.Sink.Emit(e)
}

func (s *watchedSink) Problem(err error) {
	s.used = true
	s.Sink.Problem(err)
}

var incidentID = regexp.MustCompile(`^[0-9a-f]{8,}$`)

func (a *app) gather(ctx context.Context, f *replayFlags, paths []string, own *ownFiles) (m *replaySource, err error) {
	if len(paths) == 1 && f.incident == "" && incidentID.MatchString(paths[0]) && !exists(paths[0]) {
		f.incident, paths = paths[0], nil
	}
	if a.zone, err = time.LoadLocation(f.zone); err != nil {
		return nil, usagef("--zone: %w", err)
	}
	if err := f.check(); err != nil {
		return nil, err
	}
	rules, err := f.rules.rules(a.settings.Detectors.Catalog().Names())
	if err != nil {
		return nil, usagef("%w", err)
	}
	a.settings.Sources.Model.Logs.Metrics = condition.MetricsOf(rules)
	defer func() {
		for i := 0; err == nil && len(rules) > 0 && i < len(m.inputs); i++ {
			m.inputs[i] = withRules(m.inputs[i], rules)
		}
	}()
	m = &replaySource{cluster: cmp.Or(f.cluster, a.settings.Cluster)}
	if f.job != "" {
		m.jobs = []string{f.job}
	}
	for _, path := range paths {
		record := own.record(path)
		m.inputs = append(m.inputs, func(_ context.Context, sink ingest.Sink) error {
			watched := &watchedSink{Sink: sink, record: record}
			format, err := a.readFile(ingest.File{Name: path, ByTime: true, LastWords: true}, watched)
			switch {
			case err != nil || watched.used:
			case format == trainlog.FormatName:
				m.remark(path + ": nothing was found in it: no step, loss or error (sources.logs.patterns can describe its lines)")
			default:
				m.remark(path + ": nothing was found in it (" + format + ")")
			}
			return err
		})
		if err := a.noteFile(m, path); err != nil {
			return nil, err
		}
	}
	switch {
	case f.prometheus.URL != "":
		return m, m.addPrometheus(f)
	case f.influxDB:
		return m, m.addHistory(ctx, f, a.settings.InfluxDB)
	case f.given() && len(paths) > 0:
		return nil, usagef("files are replayed whole: --incident, --job, --from and --to pick from a server, --influxdb or --prometheus")
	case f.given():
		return m, a.addFromServer(ctx, m, f)
	case len(paths) == 0:
		return nil, usagef("replay takes one or more files, an incident's id, --job or --from")
	}
	return m, nil
}

// headerBytes is as far into standard input as a recording's header is looked for.
const headerBytes = 4 << 20

// noteFile takes a recording's settings. A pipe is left alone, because it can be read only once.
func (a *app) noteFile(m *replaySource, path string) error {
	if path == "-" {
		in := bufio.NewReaderSize(a.stdin, headerBytes)
		a.stdin = in
		head, _ := in.Peek(headerBytes) // A short input is all there.
		return a.noteRecording(m, bytes.NewReader(head), "stdin")
	}
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
		if f, err := os.Open(path); err == nil {
			defer f.Close()
			return a.noteRecording(m, f, path)
		}
	}
	return nil
}

func (a *app) noteRecording(m *replaySource, in io.Reader, name string) error {
	if r, err := recording.Open(in); err == nil { // A bad file is reported later, when it is read.
		a.sayOmitted(name, r.Header)
		if m.recorded == nil {
			m.recorded, m.cluster, m.incident = &r.Header.Settings, r.Header.Settings.Cluster, r.Header.Incident
			for i := 0; i < len(r.Header.Runs) && m.jobs != nil; i++ {
				m.jobs = append(m.jobs, r.Header.Runs[i].Job)
			}
			return settings.CheckRecorded(r.Header.Settings, name)
		}
	}
	return nil
}

func (a *app) addFromServer(ctx context.Context, m *replaySource, f *replayFlags) error {
	c, err := f.connect()
	if err != nil {
		return err
	}
	file, err := f.fetch(ctx, c, false)
	if err != nil && f.incident != "" {
		return fmt.Errorf("%s is no file, nor an incident that can be fetched: %w", event.Printable(f.incident), c.explain(err))
	} else if err != nil {
		return c.explain(err)
	}
	const name = "the server's recording"
	m.inputs = append(m.inputs, func(_ context.Context, sink ingest.Sink) error {
		return recording.Format().Read(bytes.NewReader(file), ingest.File{Name: name}, sink)
	})
	return a.noteRecording(m, bytes.NewReader(file), name)
}

func (m *replaySource) addPrometheus(f *replayFlags) (err error) {
	if f.from.IsZero() || f.job != "" || f.incident != "" {
		return usagef("--prometheus takes --from, and files such as sacct's output for the jobs")
	}
	if f.prometheusTokenFile != "" {
		if f.prometheus.Token, err = auth.ReadSecret(f.prometheusTokenFile); err != nil {
			return usagef("--prometheus-token-file: %w", err)
		}
	}
	m.inputs = append(m.inputs, f.prometheus.Input(f.from.Time, cmp.Or(f.to.Time, time.Now())))
	return nil
}

func (m *replaySource) addHistory(ctx context.Context, f *replayFlags, s history.Settings) error {
	if s.URL == "" {
		return usagef("--influxdb needs influxdb.url in the settings: name them with --config")
	}
	if f.incident == "" && f.job == "" && f.from.IsZero() {
		return usagef("--influxdb takes an incident's id, --job or --from")
	}
	client := history.NewClient(s)
	q, err := client.Locate(ctx, history.Query{Cluster: m.cluster, From: f.from.Time, To: cmp.Or(f.to.Time, time.Now())}, f.incident, f.job)
	if err != nil {
		return err
	}
	m.rolledUp = !s.Raw
	m.inputs = append(m.inputs, func(ctx context.Context, sink ingest.Sink) error {
		points, err := client.Read(ctx, q, sink)
		remark := fmt.Sprintf("the resolution of the history: %s, %s", words.Count(points[history.Rollups], "one-minute rollup"), words.Count(points[history.Raw], "raw sample"))
		if points[history.Rollups] > 0 {
			remark += "; with rollups, short faults can be missed and detection is later than it was live"
		}
		m.remark(remark)
		return err
	})
	return nil
}

// finish ends a replay, and returns the incidents that were asked for.
func (m *replaySource) finish(player *replay.Player) []incident.Incident {
	return slices.DeleteFunc(player.Finish(), func(i incident.Incident) bool {
		return m.jobs != nil && !slices.ContainsFunc(i.Jobs, func(job incident.Job) bool { return slices.Contains(m.jobs, job.Job) })
	})
}

// rolledUpSilence is the shortest silence that means anything between one-minute rollups.
const rolledUpSilence = 3 * time.Minute

// under returns the engine's settings for this replay. Runbooks are linked as a server would link them.
func (m *replaySource) under(s settings.Settings) engine.Settings {
	s.PublicURL, s.Cluster = cmp.Or(s.PublicURL, "http://"+s.Server.Listen), m.cluster
	e := s.Engine()
	if m.rolledUp {
		lost, stalled := &e.Detectors.TelemetryLost, &e.Detectors.TrainingStalled
		lost.MinSilence, stalled.MinSilence = max(lost.MinSilence, rolledUpSilence), max(stalled.MinSilence, rolledUpSilence)
	}
	return e
}
