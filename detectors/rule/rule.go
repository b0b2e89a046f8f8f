package rule

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/condition"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// rule is what a site's rule and a job's have in common.
type rule struct {
	event.Rule
	*condition.Condition
	// version names the rule's alarms and marks its state. It changes with all that changes what the rule finds.
	version string
}

func newRule(r event.Rule, decisive ...any) (rule, error) {
	c, err := condition.OfRule(r)
	r.Severity = cmp.Or(r.Severity, event.Warning)
	sum := fnv.New64a()
	fmt.Fprintln(sum, r.Name, strings.Join(strings.Fields(r.When), ""), r.For, r.Severity, decisive)
	return rule{r, c, fmt.Sprintf("%016x", sum.Sum64())}, err
}

// endOutdated ends the findings that an earlier version of the rule made.
func (r *rule) endOutdated(f *detect.Findings, at stats.Instant) {
	for _, name := range f.Names() {
		if !strings.HasPrefix(name, r.version) {
			f.Close(name, max(at, f.Alarm(name).Last), event.EndingRuleChanged)
		}
	}
}

func describeRule(r event.Rule, quote string) string {
	return quote + strings.Join(strings.Fields(r.When), " ") + quote + words.If(r.For > 0, " for %s", words.Duration(r.For))
}

// sentence gives a person's text its full stop.
func sentence(text string) string {
	return text + words.If(text != "" && !strings.ContainsAny(text[len(text)-1:], ".!?"), ".")
}

// finding describes the rule's finding on a job. Other subjects add to it.
func (r *rule) finding(readings []condition.Reading) event.Finding {
	f := event.Finding{
		Severity: r.Severity, Blame: event.BlameJob, Headline: "trips the rule " + string(r.Name), Signal: r.Terms[0].Signal,
		Summary: words.Sentences(sentence(r.Fill(r.Summary, readings)), fmt.Sprintf("The rule is %s, and %s.", describeRule(r.Rule, ""), r.Evidence(readings))),
	}
	if first := readings[0]; first.Known && stats.Finite(first.Number) {
		f.Value = first.Number
	}
	return f
}

// judge takes one sample's truth. Unlike a built-in kind's evidence, a rule's starts afresh after any break.
func (r *rule) judge(f *detect.Findings, name string, truth condition.Truth, at detect.Sighting, describe func() event.Finding) {
	switch {
	case truth == condition.True:
		f.Judge(name, detect.Bad, at, detect.Proof{Lasting: r.For}, describe)
	case truth == condition.Unknown || f.Alarm(name) == nil:
	case f.IsOpen(name):
		f.Ease(name, at)
	default:
		f.End(name, at.Now)
	}
}
