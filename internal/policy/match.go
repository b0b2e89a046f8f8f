package policy

import (
	"errors"
	"slices"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/hostlist"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

// field is a key of a match whose values are names and patterns.
type field struct {
	key  string
	list func(*event.Match) *event.List
	of   func(*jobs.Run) string
	// anyCase is set where schedulers ignore case, and free where a name may hold commas and spaces.
	anyCase, free bool
}

var fields = []field{
	{key: "partition", list: func(m *event.Match) *event.List { return &m.Partition }, of: func(r *jobs.Run) string { return r.Partition }},
	{key: "account", list: func(m *event.Match) *event.List { return &m.Account }, of: func(r *jobs.Run) string { return r.Account }, anyCase: true},
	{key: "user", list: func(m *event.Match) *event.List { return &m.User }, of: func(r *jobs.Run) string { return r.User }},
	{key: "qos", list: func(m *event.Match) *event.List { return &m.QOS }, of: func(r *jobs.Run) string { return r.QOS }, anyCase: true},
	{key: "name", list: func(m *event.Match) *event.List { return &m.Name }, of: func(r *jobs.Run) string { return r.Name }, free: true},
}

// names cuts a text into its names, since a waiting job may list several partitions, and a person may write "cpu,debug".
func (f field) names(text string) []string {
	if f.anyCase {
		text = strings.ToLower(text)
	}
	if f.free && text != "" {
		return []string{text}
	}
	return hostlist.Split(text)
}

type matcher struct {
	// patterns are in the order of fields.
	patterns    [][]string
	nodes       *hostlist.Set
	interactive *bool
	broken      bool
}

var errEmpty = errors.New("it names nothing, so it would match no job")

// compile returns a matcher that matches nothing along with a fault.
func compile(m event.Match) (matcher, *Fault) {
	c := matcher{patterns: make([][]string, len(fields)), interactive: m.Interactive}
	for i, f := range fields {
		list := *f.list(&m)
		for _, item := range list {
			for _, pattern := range f.names(item) {
				if err := hostlist.CheckPattern(pattern); err != nil {
					return matcher{broken: true}, &Fault{f.key, err}
				}
				c.patterns[i] = append(c.patterns[i], pattern)
			}
		}
		if list != nil && len(c.patterns[i]) == 0 {
			return matcher{broken: true}, &Fault{f.key, errEmpty}
		}
	}
	if m.Node != nil {
		var err error
		if c.nodes, err = hostlist.ParseSet(strings.Join(m.Node, ",")); err != nil {
			return matcher{broken: true}, &Fault{"node", err}
		}
	}
	return c, nil
}

// matches is false where a key asks about something that is not yet known.
func (m matcher) matches(run *jobs.Run) bool {
	if m.broken || m.interactive != nil && (run.State == "" || run.Interactive != *m.interactive) {
		return false
	}
	for i, patterns := range m.patterns {
		fits := func(name string) bool {
			return slices.ContainsFunc(patterns, func(pattern string) bool { return hostlist.Fits(pattern, name) })
		}
		if patterns != nil && !slices.ContainsFunc(fields[i].names(fields[i].of(run)), fits) {
			return false
		}
	}
	return m.nodes == nil || slices.ContainsFunc(run.NodeNames(), m.nodes.Has)
}

// Narrow returns the entries that match some runs, each asking only for those runs' own names, so that it gives away nobody else's.
func Narrow(entries []Entry, runs []jobs.Run) (narrowed []Entry) {
	for _, e := range entries {
		m, _ := compile(e.Match)
		own, matched := event.Match{Interactive: e.Match.Interactive}, false
		for i := range runs {
			if !m.matches(&runs[i]) {
				continue
			}
			matched = true
			for _, f := range fields {
				if list, name := f.list(&own), literal.Replace(f.of(&runs[i])); *f.list(&e.Match) != nil && !slices.Contains(*list, name) {
					*list = append(*list, name)
				}
			}
			if m.nodes != nil {
				own.Node = append(own.Node, slices.DeleteFunc(runs[i].NodeNames(), func(node string) bool { return !m.nodes.Has(node) })...)
			}
		}
		if e.Match = own; matched {
			narrowed = append(narrowed, e)
		}
	}
	return narrowed
}

var literal = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`)
