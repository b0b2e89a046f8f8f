package condition

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// MaxOwnRules is the most rules that one job may have.
const MaxOwnRules = 10

const (
	maxSummaryBytes = 300
	maxFor          = 7 * 24 * time.Hour
)

var (
	ruleName    = regexp.MustCompile(`^[a-z][a-z0-9_]{0,39}$`)
	placeholder = regexp.MustCompile(`\{[^{}]*\}`)
)

// OfRule checks a rule, and returns its condition. An error begins with the key that is wrong.
func OfRule(r event.Rule) (*Condition, error) {
	switch {
	case !ruleName.MatchString(string(r.Name)):
		return nil, fmt.Errorf("name %.50q must be at most 40 lower-case letters, digits and underscores, such as hot_hbm", r.Name)
	case r.For < 0 || r.For > maxFor:
		return nil, fmt.Errorf("for must be a time of at most %s", words.Duration(maxFor))
	case r.Severity != "" && r.Severity.Level() == 0:
		return nil, fmt.Errorf("severity %.40q must be info, warning or critical", r.Severity)
	case len(r.Summary) > maxSummaryBytes || strings.ContainsFunc(strings.TrimSpace(r.Summary), unicode.IsControl):
		return nil, fmt.Errorf("summary must be one line of at most %d bytes", maxSummaryBytes)
	}
	c, err := Parse(r.When)
	if err != nil {
		return nil, fmt.Errorf("when: %w", err)
	}
	for _, field := range placeholder.FindAllString(r.Summary, -1) {
		if c.placeOf(field) < 0 {
			return nil, errors.New("summary has " + field + ", which the condition does not read: use {value} or {" + c.Terms[c.root.first()].Text + "}")
		}
	}
	return c, nil
}

// OfOwnRule is OfRule for a rule that a job's owner wrote, which reads only the job's steps and metrics.
func OfOwnRule(r event.Rule) (*Condition, error) {
	c, err := OfRule(r)
	if err != nil {
		return nil, err
	}
	for _, t := range c.Terms {
		if t.Signal != 0 && (t.Signal < event.Loss || t.Signal > event.StepSkipped) {
			return nil, fmt.Errorf("when: %s is for a site's rules: a job's rule reads its steps and its own metrics", t.Signal)
		}
	}
	return c, nil
}

// MetricsOf lists the own metrics that a job's rules read.
func MetricsOf(rules []event.Rule) (names []string) {
	for _, r := range rules {
		if c, err := Parse(r.When); err == nil {
			names = append(names, c.Metrics()...)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (c *clause) first() int {
	if c.left != nil {
		return c.left.first()
	}
	return c.terms[0]
}

// placeOf returns the term that a summary's "{...}" stands for, or -1.
func (c *Condition) placeOf(field string) int {
	name := event.MetricName(field)
	place := slices.IndexFunc(c.Terms, func(t Term) bool { return event.MetricName(t.Text) == name })
	if place < 0 && name == "value" {
		return c.root.first()
	}
	return place
}

// Fill puts the readings into a rule's summary.
func (c *Condition) Fill(summary string, readings []Reading) string {
	return placeholder.ReplaceAllStringFunc(strings.TrimSpace(summary), func(field string) string { return readings[c.placeOf(field)].String() })
}

// Evidence says what the condition's comparisons have read, as in "loss is 7.5, lowest(loss) is 2.1".
func (c *Condition) Evidence(readings []Reading) string {
	var parts []string
	for i, t := range c.Terms {
		if c.root.reads(i) {
			parts = append(parts, t.Text+" is "+readings[i].String())
		}
	}
	return strings.Join(parts, ", ")
}

func (c *clause) reads(term int) bool {
	return c != nil && (slices.Contains(c.terms, term) || c.left.reads(term) || c.right.reads(term))
}

func (r Reading) String() string {
	if !r.Known {
		return "unknown"
	}
	return words.Figure(r.Number)
}

// MayHold reports whether the condition could be true with only some of its signals known.
func (c *Condition) MayHold(known func(event.Signal) bool) bool {
	var mayBe func(*clause, bool) bool
	mayBe = func(part *clause, truth bool) bool {
		switch {
		case part.operator == "not":
			return mayBe(part.left, !truth)
		case part.left == nil:
			return !slices.ContainsFunc(part.terms, func(i int) bool {
				for c.Terms[i].Function != "" {
					i = c.Terms[i].Of
				}
				return !known(c.Terms[i].Signal)
			})
		case (part.operator == "and") == truth:
			return mayBe(part.left, truth) && mayBe(part.right, truth)
		}
		return mayBe(part.left, truth) || mayBe(part.right, truth)
	}
	return mayBe(c.root, true)
}
