// Package trainlog reads what a job prints, as it comes: steps, phases and errors.
//
// A line is scanned into "name, separator, number" fields (scan.go), each name gets a meaning (names.go),
// and the fields make a record (record.go). A job is a series of stages (stage.go). In each, one series of
// records is the progress: that of a loss (series.go, loss.go), or else any counter that advances (counters.go).
// Its counters become steps (position.go) with a duration (pace.go).
package trainlog

import (
	"cmp"
	"regexp"
	"sync"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Options say whose log it is.
type Options struct {
	Job     string
	Attempt int
	// Zone is for times that are written without one. Nil means UTC.
	Zone *time.Location
	// Written is when the log was last written. In one that shows no year, dates lie in the year before it.
	Written time.Time
	// Now makes the log a live one: events carry its time, and the attempt stays as given.
	// Without it they carry their line's time, and each run in the file is an attempt.
	Now func() time.Time
	// LastWords has a saved log that shows no failure end with what would best explain one, or with its word that it finished.
	LastWords bool
	// OneProcess says that a live log's writer exits when it dies of an exception, so that one is told only at Failed.
	OneProcess bool
}

// Log reads the outputs of one run. It is safe for concurrent use.
type Log struct {
	mu      sync.Mutex
	options Options
	emit    func(event.Event)
	streams map[*stream]bool
	// outputs counts the streams, open or closed.
	outputs int

	reader   reader
	record   record
	patterns []*regexp.Regexp
	// matched says that a pattern has matched, which silences the general reader.
	matched bool

	metrics ownMetrics
	series  series
	errors  errorReader
	ranks   ranks
	phase   event.Phase
	// latest is the time of the last event that had one.
	latest time.Time
	// year is for dates that are written without one.
	year      int
	calendars calendars
	// resuming says that the job has spoken of a resume since its last step.
	resuming   bool
	checkpoint checkpoint
	// requeues says that the job has announced that it requeues itself.
	requeues bool
}

// New returns a Log that calls emit, under its lock, with each event. Patterns that Validate refuses are left out.
func New(s Settings, options Options, emit func(event.Event)) *Log {
	if options.Zone == nil {
		options.Zone = time.UTC
	}
	l := &Log{options: options, emit: emit, streams: map[*stream]bool{}, reader: reader{settings: s, meanings: map[string]*meaning{}}}
	l.series = series{log: l, ranks: map[int]*rankState{}}
	for _, text := range s.Patterns {
		if pattern, err := compile(text); err == nil {
			l.patterns = append(l.patterns, pattern)
		}
	}
	return l
}

// NameLoss has the lines from now on read with a job's own name for its loss. An empty name changes nothing.
func (l *Log) NameLoss(name string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if s := l.reader.settings; name != "" && name != s.Loss {
		s.Loss = name
		l.reader = reader{settings: s, meanings: map[string]*meaning{}}
	}
}

// Flush emits the step that is held back in case more is said of it. A live log needs it about once a second.
func (l *Log) Flush() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for s := range l.streams {
		s.peek()
	}
	l.settleErrors()
	l.series.release()
	l.releaseMetrics()
}

// ForgetErrors lets errors that were told be told again, for a caller that has thrown them away.
func (l *Log) ForgetErrors() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.errors = errorReader{}
}

func (l *Log) takeLine(ln line, onlyBar bool) {
	r := &l.record
	if !onlyBar && match(l.patterns, ln.text, r) {
		l.matched = true
	} else {
		l.reader.read(ln.text, r)
		if onlyBar && !r.bar {
			return
		}
		if l.matched {
			*r = record{values: r.values, tail: ln.text}
		}
	}
	taken := l.takeProgress(r, ln)
	if len(l.reader.settings.Metrics) > 0 {
		l.takeMetrics(ln, r)
	}
	if onlyBar {
		return
	}
	l.takeError(ln, taken, r.rank)
}

// takeProgress reads a line's steps and phases, and reports whether it was a training's step.
func (l *Log) takeProgress(r *record, ln line) bool {
	remark := r.loss == nil && !r.bar && r.remarkable(ln.text)
	if remark && !l.matched && l.series.takeProgram(ln) {
		return false
	}
	if l.series.take(r, ln) {
		return true
	}
	if l.year == 0 {
		l.stampOf(ln)
	}
	if r.loss == nil && !r.bar {
		l.series.takeTitle(ln.text)
	}
	if remark || (r.loss != nil || r.bar && r.aside) && r.remarkable(ln.text) {
		l.takeRemark(ln)
	}
	if r.loss == nil && !l.matched && !l.series.takeRow(ln) {
		l.series.takeCounter(r, ln)
	}
	return false
}

// stampOf reads a line's time, and learns the year from it.
func (l *Log) stampOf(ln line) stamp {
	year := cmp.Or(l.year, max(l.options.Written.Year(), 2000))
	s := findStamp(ln.text, l.options.Zone, year, &l.calendars)
	if !s.found() && len(ln.lead) > 0 {
		s = findStamp(ln.lead, l.options.Zone, year, &l.calendars)
		s.borrowed = s.found()
	}
	const day = 24 * time.Hour
	switch {
	case s.hasYear:
		l.year = s.time.Year()
	case !s.dated:
	case l.year == 0 && !l.options.Written.IsZero() && s.time.Sub(l.options.Written) > day:
		s.time = s.time.AddDate(-1, 0, 0)
	case !l.latest.IsZero() && l.latest.Sub(s.time) > 300*day:
		s.time = s.time.AddDate(1, 0, 0)
	}
	return s
}

// send completes an event. One without a time of its own takes that of the event before it.
func (l *Log) send(e event.Event) {
	if e.Type == event.TypeStep {
		l.stepAfterErrors(e.Step)
	}
	e.Source, e.Job, e.Attempt = event.SourceLog, l.options.Job, l.options.Attempt
	if l.options.Now != nil {
		e.Time = l.options.Now()
	} else if e.Time.IsZero() {
		e.Time = l.latest
	} else {
		l.latest = e.Time
	}
	if e.Type == event.TypeStep {
		l.phase, l.resuming = event.PhaseTrain, false
		if l.requeues {
			e.Bearing = event.BearingRequeues
		}
	}
	l.checkpoint.attach(&e)
	l.emit(e)
	if e.Type == event.TypeStep {
		l.releaseMetrics()
	}
}
