package follow

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest/scalars"
	"github.com/jobwatch-hpc/jobwatch/ingest/trainlog"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/policy"
)

// metricsPath is the file that the job names, as in "jobwatch:metrics=/runs/7/events.out.*".
func (j Job) metricsPath() (path string) {
	for _, o := range policy.ParseComment(j.Comment) {
		if o.Key == "metrics" {
			path = o.Value
		}
	}
	return cmp.Or(j.MetricsFile, path)
}

// metrics follows the file of scalars that a job names. Of several that match, the first to give a loss is the job's.
type metrics struct {
	settings trainlog.Settings
	files    map[string]*metricsFile
	cursors  map[string]cursor
	chosen   string
	looked   bool
	bytes    int64
	pace     pace
}

func newMetrics(s trainlog.Settings) metrics {
	return metrics{settings: s, files: map[string]*metricsFile{}, cursors: map[string]cursor{}}
}

func hasLoss(e event.Event) bool {
	_, ok := e.Values.Get(event.Loss)
	return ok
}

type metricsFile struct {
	reader *scalars.Live
	steps  []event.Event
	// last is the latest step read, and told the last that is no news when the file is read again.
	last, told int64
	// past says that what the file held at first is still being read.
	past bool
}

// advance returns the steps that the file has gained. It fails only once the job's steps depend on the file.
func (m *metrics) advance(readers readers, job Job, unseen bool, now time.Time) (steps []event.Event, err error) {
	if job.Loss != "" && job.Loss != m.settings.Loss {
		// The files are read again from their start, and only the steps after the last are news.
		m.settings.Loss = job.Loss
		for path, f := range m.files {
			f.reader = nil
			delete(m.cursors, path)
		}
	}
	caughtUp, err := m.pace.catchUp(readers, job, now, func() request {
		return request{
			Paths: []string{cmp.Or(m.chosen, job.metricsPath())}, Cursors: m.cursors, Started: job.Started,
			First: !m.looked, Unseen: unseen, Whole: true, Exact: m.chosen != "",
		}
	}, func(answer answer) (more bool, err error) {
		if m.chosen != "" && answer.Problem != "" {
			return false, errors.New(answer.Problem[:min(len(answer.Problem), 1<<10)])
		}
		m.looked = true
		for _, c := range answer.Chunks {
			if m.chosen == "" || m.chosen == c.Path {
				steps, _ = trim(append(steps, m.take(c)...))
				more = more || c.More
			}
		}
		return more, nil
	})
	if err == nil && !caughtUp && m.chosen != "" {
		err = cmp.Or(m.pace.over, errBehind) // It makes no sense from the middle, so it cannot be skipped.
	}
	return steps, err
}

func (m *metrics) take(c chunk) []event.Event {
	f := m.files[c.Path]
	if f == nil {
		if len(m.files) >= 4*maxFiles {
			return nil
		}
		f = &metricsFile{last: -1, past: c.History}
		m.files[c.Path] = f
	}
	// Lightning writes its whole CSV again when it gains a column.
	if f.reader == nil || c.Rewound {
		f.told = f.last
		f.reader = scalars.NewLive(m.settings, func(e event.Event) {
			if e.Type == event.TypeStep && e.Step > f.told {
				f.steps, f.last, f.told = append(f.steps, e), e.Step, -1
			} else if e.Type == event.TypeMetrics && e.Step >= f.told {
				f.steps = append(f.steps, e)
			}
			if len(f.steps) > 2*maxSteps {
				f.steps, _ = trim(f.steps)
			}
		})
	}
	m.cursors[c.Path], m.bytes = c.Cursor, m.bytes+int64(len(c.Data))
	f.reader.Take(c.Data)
	steps, past := f.steps, f.past
	f.steps, f.past = nil, past && c.More
	if m.chosen == "" && !past && slices.ContainsFunc(steps, hasLoss) {
		m.chosen = c.Path
		maps.DeleteFunc(m.files, func(path string, _ *metricsFile) bool { return path != c.Path })
	}
	if past || m.chosen == "" {
		return nil
	}
	return steps[max(0, len(steps)-maxSteps):]
}

// advanceMetrics reads the job's metrics file. From its first loss on, its steps stand in for the log's.
func (t *tail) advanceMetrics(readers readers, job Job, now time.Time) error {
	if job.metricsPath() == "" {
		return nil
	}
	before := t.metrics.bytes
	steps, err := t.metrics.advance(readers, job, t.unseen, now)
	t.bytes += t.metrics.bytes - before
	t.events = append(t.events, steps...)
	return err
}
