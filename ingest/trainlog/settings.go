package trainlog

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Settings are the keys under "sources.logs".
type Settings struct {
	// Disabled stops the following of running jobs' logs.
	Disabled bool `yaml:"disabled"`
	// Loss names the field, column or TensorBoard tag that is the training loss, where a log has it.
	Loss string `yaml:"loss"`
	// Step names the field or column that counts steps, where a log has it.
	Step string `yaml:"step"`
	// Patterns are regular expressions for lines that the general reader gets wrong. Their groups are
	// named step, planned_steps, rank or after a model signal. Once one matches, only patterns give steps.
	Patterns []string `yaml:"patterns"`
	// Metrics are the job's own that its rules read, each under its event.MetricName.
	Metrics []string `yaml:"-"`
}

// Validate checks the patterns.
func (s Settings) Validate() error {
	for _, text := range s.Patterns {
		if _, err := compile(text); err != nil {
			return fmt.Errorf("patterns: %q: %w", text, err)
		}
	}
	return nil
}

func compile(text string) (*regexp.Regexp, error) {
	pattern, err := regexp.Compile(text)
	if err != nil {
		return nil, err
	}
	names := slices.DeleteFunc(slices.Clone(pattern.SubexpNames()), func(name string) bool { return name == "" })
	if !slices.Contains(names, "step") && !slices.Contains(names, "loss") {
		return nil, fmt.Errorf("it needs a group (?P<step>...) or (?P<loss>...)")
	}
	for _, name := range names {
		signal, _ := event.LookupSignal(name)
		if signal.Family() != event.FamilyModel && !slices.Contains([]string{"step", "planned_steps", "rank"}, name) {
			return nil, fmt.Errorf("the group %q is not step, planned_steps, rank or a model signal such as grad_norm", name)
		}
	}
	return pattern, nil
}

// match fills r from the first pattern that fits the line.
func match(patterns []*regexp.Regexp, line []byte, r *record) bool {
	for _, pattern := range patterns {
		groups := pattern.FindSubmatch(line)
		if groups == nil {
			continue
		}
		*r = record{rank: noRank, values: r.values[:0], loss: &meaning{key: "pattern", name: "loss", score: scoreNamed}}
		for i, name := range pattern.SubexpNames() {
			number, err := strconv.ParseFloat(string(groups[i]), 64)
			if err != nil {
				continue
			}
			whole := number >= 0 && number <= maxStep
			switch signal, known := event.LookupSignal(name); {
			case known:
				r.values.Set(signal, number)
			case name == "step" && whole:
				r.count.name, r.count.at = r.loss, int64(number)
			case name == "planned_steps" && whole:
				r.count.total = int64(number)
			case name == "rank" && whole && number <= event.MaxRank:
				r.rank = int(number)
			}
		}
		return true
	}
	return false
}
