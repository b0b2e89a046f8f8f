package trainlog

import (
	"math"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// ownMetrics reads the values that a job's rules ask for by name. A job with no rule has none, and pays nothing.
type ownMetrics struct {
	// names has the metric that each text before a number stands for.
	names map[string]string
	// last has each metric's latest value. One that no rule reads is told once, to show what the job does report.
	last map[string]uint64
	// held waits for its line's step, if that is held back.
	held event.Event
}

// maxUnwanted is how many names that no rule reads are told.
const maxUnwanted = 24

// Want changes the job's own metrics that are read from here on.
func (l *Log) Want(metrics []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !slices.Equal(metrics, l.reader.settings.Metrics) {
		l.reader.settings.Metrics, l.metrics.names, l.metrics.last = metrics, nil, nil
	}
}

// metricIn returns the name in the text before a number: the longest that is wanted of those that it ends with.
// A word such as "val" or "best" belongs to the name after it, so "best val acc" is neither acc nor val_acc.
func metricIn(text string, wanted []string) string {
	text = strings.TrimRight(strings.TrimSuffix(text, "tensor("), " \t:='\"|([")
	words := strings.Fields(text[strings.LastIndexAny(text, ",;|{\t")+1:])
	name := ""
	for n := 1; n <= len(words); n++ {
		if n < len(words) && in(validationWords+trainingWords+" best ", event.MetricName(words[len(words)-n-1])) {
			continue
		}
		if longer := event.MetricName(strings.Join(words[len(words)-n:], " ")); name == "" || slices.Contains(wanted, longer) {
			name = longer
		}
	}
	if _, signal := event.LookupSignal(name); signal || len(name) > event.MaxMetricBytes {
		return ""
	}
	return name
}

func (l *Log) takeMetrics(ln line, r *record) {
	m, wanted := &l.metrics, l.reader.settings.Metrics
	if m.names == nil || len(m.names) >= maxMeanings {
		m.names = map[string]string{}
	}
	if m.last == nil {
		m.last = map[string]uint64{}
	}
	var found event.Metrics
	text := l.reader.headings.name(withPlainMarks(ln.text))
	for f := (field{}); f.next(text) && len(found) < event.MaxMetrics; {
		name, known := m.names[string(f.name)]
		if !known {
			name = metricIn(string(f.name), wanted)
			m.names[string(f.name)] = name
		}
		number, ok := f.float()
		if _, twice := found.Get(name); name == "" || !ok || twice {
			continue
		}
		number *= f.magnitude(text)
		last, told := m.last[name]
		if slices.Contains(wanted, name) {
			ok = !r.bar || !told || last != math.Float64bits(number) // A bar shows its last values at each redraw.
		} else {
			measured := f.total == nil && (r.loss != nil || r.aside || r.summary)
			ok = !told && (len(m.last) < maxUnwanted && measured || len(m.last) < 2*maxUnwanted && resembles(name, wanted))
		}
		if ok {
			found, m.last[name] = append(found, event.Metric{Name: name, Number: number}), math.Float64bits(number)
		}
	}
	if found != nil {
		l.holdMetrics(event.Event{Rank: max(ln.rank, 0), Metrics: found})
		if l.series.pending == nil && l.series.doubtful == nil {
			l.releaseMetrics()
		}
	}
}

// resembles reports whether a name is wanted, or so like a wanted one that a rule may have meant it.
func resembles(name string, wanted []string) bool {
	return slices.ContainsFunc(wanted, func(w string) bool { return levenshtein.ComputeDistance(name, w) <= len(w)/4 })
}

func (l *Log) holdMetrics(e event.Event) {
	l.releaseMetrics()
	l.metrics.held = e
}

func (l *Log) releaseMetrics() {
	if l.metrics.held.Metrics == nil {
		return
	}
	e := l.metrics.held
	l.metrics.held = event.Event{}
	e.Type, e.Source, e.Job, e.Attempt, e.Time = event.TypeMetrics, event.SourceLog, l.options.Job, l.options.Attempt, l.latest
	if l.options.Now != nil {
		e.Time = l.options.Now()
	}
	l.emit(e)
}

// metricOf returns a column's name as a metric's, if a rule reads it or may have meant it.
func (s Settings) metricOf(column string) string {
	if len(s.Metrics) == 0 || len(column) > event.MaxMetricBytes {
		return ""
	}
	name := event.MetricName(column)
	if _, signal := event.LookupSignal(name); signal || !resembles(name, s.Metrics) {
		return ""
	}
	return name
}
