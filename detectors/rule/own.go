package rule

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/condition"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// JobRule is job_rule: one of a job's own rules cannot be judged. Turning it off turns off all such rules.
type JobRule struct {
	detect.Switch `yaml:",inline"`
	// Wait is how long a job may go on without a metric that its rule reads, before that is put on record.
	Wait time.Duration `yaml:"wait"`
}

// SetDefaults implements detect.Definition.
func (s *JobRule) SetDefaults() { s.Wait = 10 * time.Minute }

// Validate refuses a wait that no job could meet.
func (s *JobRule) Validate() error { return detect.MoreThan("wait", s.Wait, 0) }

// Kind implements detect.Definition.
func (s *JobRule) Kind() (kind.Spec, []detect.Maker) {
	return kind.Spec{Name: kind.JobRule, Blame: kind.Always(event.BlameJob), Groups: []*kind.Group{{Places: kind.SameJob}}, Words: unjudgedWords},
		[]detect.Maker{detect.On(detect.Runs, func(d *own) { d.settings, d.ready = s, false })}
}

func unjudgedWords(f *event.Finding) kind.Words {
	w := kind.Words{Predicate: "has a rule that cannot be judged, " + f.Variant}
	if missing, seen := f.Facts.Text("missing"), f.Facts.Text("seen"); missing != "" {
		w.Summary = fmt.Sprintf("The rule reads %s, which the job has not reported.%s", missing, words.If(seen != "", " It has reported %s.", seen))
	} else {
		w.Summary = fmt.Sprintf("The job's rules have made %d findings, which is the most for one run.", maxFindings)
	}
	return w
}

const (
	// maxFindings bounds what one run's rules can open, however often they are changed.
	maxFindings = 50
	// maxNames bounds the names that a run's detector remembers.
	maxNames = 160
	// unjudged starts the name of the alarm that says so of a rule.
	unjudged = "unjudged "
)

// own judges a job's own rules.
type own struct {
	settings *JobRule
	// rules are made from given.
	given []event.Rule
	rules []rule
	ready bool

	// Series are by the rules' versions.
	Series map[string]*series `cbor:"series,omitzero"`
	// Voices has who is followed for each name that has been reported, since ranks differ and a log repeats the SDK.
	Voices map[string]voice `cbor:"voices,omitzero"`
	// Began is the job's first step or metric since its rules last changed.
	Began  stats.Instant `cbor:"began,omitzero"`
	Opened int           `cbor:"opened,omitzero"`
}

type voice struct {
	Rank int  `cbor:"rank,omitzero"`
	SDK  bool `cbor:"sdk,omitzero"`
}

// adopt puts the check's rules in force, and ends the findings of those that have changed or gone.
func (d *own) adopt(c *detect.Check) {
	if d.ready && slices.Equal(d.given, c.Rules) {
		return
	}
	d.given, d.rules, d.ready = c.Rules, nil, true
	current := map[string]*series{}
	for _, given := range c.Rules {
		r, err := newRule(given)
		if err != nil || c.IsKind(r.Name) {
			continue // Options are checked where they are read.
		}
		if d.rules, current[r.version] = append(d.rules, r), d.Series[r.version]; current[r.version] == nil {
			current[r.version], d.Began = &series{Past: make(past, len(r.Terms))}, 0
		}
	}
	for _, name := range c.Names() {
		if current[strings.TrimPrefix(name, unjudged)] == nil {
			c.Close(name, max(c.At, c.Run.LastHeard()), event.EndingRuleChanged)
		}
	}
	if d.Series = current; len(current) == 0 {
		d.Series = nil
	}
}

func (d *own) Tick(c *detect.Check) { d.adopt(c) }

func (d *own) Observe(c *detect.Check) {
	e := c.Event
	if e.Type != event.TypeStep && e.Type != event.TypeMetrics {
		return
	}
	if d.adopt(c); len(d.rules) == 0 {
		return
	}
	now := c.Run.LastStep()
	if now.At = c.At; e.Type == event.TypeStep || e.Step > 0 {
		now.Step, now.Stepped = e.Step, true
	}
	in := d.followed(e, stats.Reading{At: c.At})
	if d.Began == 0 {
		d.Began = c.At
	}
	for i := range d.rules {
		r := &d.rules[i]
		if c.Step.NewStage && c.From == c.Run.Lead() {
			// The best of one model says nothing of the next.
			c.Close(r.version, c.At, event.EndingStageEnded)
			d.Series[r.version] = &series{Past: make(past, len(r.Terms))}
		}
		if slices.ContainsFunc(r.Terms, func(t condition.Term) bool { _, has := in.get(&t); return has }) {
			d.judge(c, r, &in, now)
		}
		if waited := c.At.Since(d.Began) >= d.settings.Wait; waited || c.IsOpen(unjudged+r.version) {
			d.checkNames(c, r, now)
		}
	}
}

// followed returns those of an event's values that come from the voice that is followed for their name.
func (d *own) followed(e *event.Event, at stats.Reading) input {
	from := voice{e.Rank, e.Source == event.SourceSDK}
	follows := func(name string) bool {
		known, ok := d.Voices[name]
		// Names that no rule reads are kept only to be shown, and must leave room for those that one does.
		if ok && from.SDK && !known.SDK || !ok && (len(d.Voices) < maxNames/4 || len(d.Voices) < maxNames && d.reads(name)) {
			if d.Voices == nil {
				d.Voices = map[string]voice{}
			}
			d.Voices[strings.Clone(name)] = from
			return true
		}
		return ok && known == from
	}
	in := input{Reading: at}
	for _, v := range e.Values {
		if follows(v.Signal.String()) {
			in.values = append(in.values, v)
		}
	}
	for _, m := range e.Metrics {
		if follows(m.Name) {
			in.metrics = append(in.metrics, m)
		}
	}
	return in
}

func (d *own) reads(name string) bool {
	return slices.ContainsFunc(d.rules, func(r rule) bool {
		return slices.ContainsFunc(r.Terms, func(t condition.Term) bool { return t.Text == name })
	})
}

func (d *own) judge(c *detect.Check, r *rule, in *input, now stats.Moment) {
	var room readings
	s := d.Series[r.version]
	all := s.Past.read(r.Terms, in, &room)
	truth := r.Holds(all)
	switch held := s.holds(r, truth, now); {
	case c.IsOpen(r.version):
		if truth != condition.Unknown {
			c.Follow(r.version, truth == condition.True, c.At)
		}
	case held && d.Opened < maxFindings:
		f := r.finding(all)
		f.Kind, f.OwnRule, f.Advice = r.Name, true, "This is one of the job's own rules. Look at its metrics, and decide whether to let it run."
		for _, t := range r.Terms {
			if t.Function == "" {
				f.Reads = append(f.Reads, t.Text)
			}
		}
		d.Opened++
		c.Open(r.version, f, s.Since, now)
	case held && d.Opened == maxFindings && !c.IsOpen(unjudged+r.version):
		d.Opened++
		c.Open(unjudged+r.version, event.Finding{Kind: kind.JobRule, OwnRule: true, Variant: string(r.Name)}, now, now)
	}
}

// checkNames reports a rule that reads what the job has never reported. That is only for the record, since a validation
// may be hours away, unless the job reports a name so like it that one of the two must be a slip.
func (d *own) checkNames(c *detect.Check, r *rule, now stats.Moment) {
	var missing []string
	for _, t := range r.Terms {
		if _, seen := d.Voices[t.Text]; !seen && t.Function == "" {
			missing = append(missing, t.Text)
		}
	}
	name := unjudged + r.version
	open := c.Finding(name)
	if len(missing) == 0 && open != nil && open.Facts.Text("missing") != "" {
		c.End(name, c.At)
	}
	if len(missing) == 0 || open == nil && d.Opened >= maxFindings || open != nil && open.Facts.Int("names") == len(d.Voices) {
		return
	}
	distance := func(name string) int { return levenshtein.ComputeDistance(name, missing[0]) }
	seen := slices.Sorted(maps.Keys(d.Voices))
	slices.SortStableFunc(seen, func(a, b string) int { return distance(a) - distance(b) })
	f := event.Finding{Kind: kind.JobRule, OwnRule: true, Variant: string(r.Name), Severity: event.Info, Facts: event.Facts{
		"missing": strings.Join(missing, " and "), "seen": strings.Join(seen[:min(len(seen), 8)], ", "), "names": len(d.Voices),
	}}
	if len(seen) > 0 && distance(seen[0]) <= len(missing[0])/4 && !d.reads(seen[0]) {
		f.Severity = event.Warning
	}
	if open != nil {
		c.Change(name, f)
		return
	}
	d.Opened++
	c.Open(name, f, now, now)
}

// End reports the rules that were never judged in a job that did report something.
func (d *own) End(c *detect.Check) {
	d.adopt(c)
	for i := 0; i < len(d.rules) && (len(d.Voices) > 0 || c.Run.LastStep().Stepped); i++ {
		d.checkNames(c, &d.rules[i], c.Run.LastStep())
	}
}
