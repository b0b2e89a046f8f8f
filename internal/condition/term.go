package condition

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/expr-lang/expr/ast"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Term is a signal, a job's own metric, or a function of one's past.
type Term struct {
	// Text is how it is written, such as "mean(reward, 20)".
	Text string
	// Signal is zero for a job's own metric, whose name is the Text, and for a function.
	Signal event.Signal
	// Function is of the term at the place Of, over its last Count values or over a Window of time.
	Function Function
	Of       int
	Count    int
	Window   time.Duration
}

// Function works a value out from a term's past.
type Function string

// The functions of the past.
const (
	// Rate is a counter's growth in a second, and Increase its growth over the whole window.
	Rate     Function = "rate"
	Increase Function = "increase"
	Mean     Function = "mean"
	Previous Function = "previous"
	Highest  Function = "highest"
	Lowest   Function = "lowest"
	// SinceHighest and SinceLowest count the values that have come since that one.
	SinceHighest Function = "since_highest"
	SinceLowest  Function = "since_lowest"
)

var functions = []Function{Rate, Increase, Mean, Previous, Highest, Lowest, SinceHighest, SinceLowest}

// MaxCount is the most values that a mean is taken over.
const MaxCount = 100

// Metrics lists the job's own metrics that the condition reads.
func (c *Condition) Metrics() (names []string) {
	for _, t := range c.Terms {
		if t.Signal == 0 && t.Function == "" {
			names = append(names, t.Text)
		}
	}
	return names
}

// term returns the place of the term that a node stands for. ok is false if it stands for none.
func (r *reader) term(node ast.Node) (place int, ok bool, err error) {
	var t Term
	if name, plain := node.(*ast.IdentifierNode); plain {
		t.Text = event.MetricName(name.Value)
		t.Signal, _ = event.LookupSignal(t.Text)
		if t.Text == "" || len(t.Text) > event.MaxMetricBytes {
			return 0, true, fmt.Errorf("%.40q cannot be a name, which has from 1 to %d letters, digits and underscores", name.Value, event.MaxMetricBytes)
		}
	} else if name, arguments := callOf(node); !slices.Contains(functions, Function(name)) {
		return 0, false, nil
	} else if t, err = r.function(Function(name), arguments); err != nil {
		return 0, true, err
	}
	if place = slices.IndexFunc(r.Terms, func(known Term) bool { return known.Text == t.Text }); place >= 0 {
		return place, true, nil
	}
	if len(r.Terms) == MaxTerms {
		return 0, true, fmt.Errorf("it reads more than %d values", MaxTerms)
	}
	r.Terms = append(r.Terms, t)
	return len(r.Terms) - 1, true, nil
}

func (r *reader) function(f Function, arguments []ast.Node) (t Term, err error) {
	var ok bool
	if len(arguments) > 0 {
		t.Of, ok, err = r.term(arguments[0])
	}
	if err != nil {
		return t, err
	} else if !ok {
		return t, fmt.Errorf("%s takes the name of a signal or a metric first", f)
	}
	of, rest := r.Terms[t.Of], arguments[1:]
	written := []string{of.Text}
	for _, argument := range rest {
		written = append(written, argument.String())
	}
	t.Function, t.Text = f, fmt.Sprintf("%s(%s)", f, strings.Join(written, ", "))
	switch counts := f == Rate || f == Increase; {
	case counts && !of.Signal.Counter():
		err = fmt.Errorf("%s takes a counter, which is a signal whose name ends in _total, and %s is none", f, of.Text)
	case counts:
		t.Window, err = window(f, rest)
	case of.Signal.Counter():
		err = needsRate(of.Text)
	case f == Mean:
		t.Count, err = count(rest)
	case len(rest) > 0:
		err = fmt.Errorf("%s takes one name, and nothing else", f)
	}
	return t, err
}

func needsRate(counter string) error {
	return fmt.Errorf("%[1]s is a counter, which only grows: use rate(%[1]s) or increase(%[1]s)", counter)
}

func window(f Function, rest []ast.Node) (time.Duration, error) {
	if len(rest) == 0 {
		return map[Function]time.Duration{Rate: time.Minute, Increase: 5 * time.Minute}[f], nil
	}
	if text, ok := rest[0].(*ast.StringNode); ok && len(rest) == 1 {
		if d, err := time.ParseDuration(text.Value); err == nil && d >= time.Minute && d <= 24*time.Hour {
			return d, nil
		}
	}
	return 0, fmt.Errorf(`the window of %s is a time in quotes, from "1m" to "24h"`, f)
}

func count(rest []ast.Node) (int, error) {
	if len(rest) == 1 {
		if n, ok := rest[0].(*ast.IntegerNode); ok && n.Value >= 1 && n.Value <= MaxCount {
			return n.Value, nil
		}
	}
	return 0, fmt.Errorf("mean takes a name and a count of values from 1 to %d, as in mean(reward, 20)", MaxCount)
}
