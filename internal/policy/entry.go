package policy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

const fromPolicy event.Origin = "policy"

// Entry is one of the site's policies.
type Entry struct {
	// Match chooses the jobs. Without it, they are all.
	Match event.Match `yaml:"match,omitempty"`
	// Mute lists kinds, or all, that are recorded and not sent to the job's people. It adds to earlier entries', and [] takes those back.
	Mute event.List `yaml:"mute,omitempty"`
	// Unmute takes back the mute of some kinds.
	Unmute event.List `yaml:"unmute,omitempty"`
	// Severity gives kinds another: info, warning or critical.
	Severity map[event.Kind]event.Severity `yaml:"severity,omitempty"`
	// Detectors gives a kind that judges jobs other settings, or turns it off.
	Detectors map[event.Kind]Tuning `yaml:"detectors,omitempty"`
	// Shadow turns shadow mode on or off for these jobs.
	Shadow *bool `yaml:"shadow,omitempty"`

	// Line is the entry's in the settings file.
	Line int `yaml:"-"`
}

// Tuning is one kind's settings as they are written. The empty key holds "on" or "off".
type Tuning map[string]string

// UnmarshalYAML also reads on or off standing alone.
func (t *Tuning) UnmarshalYAML(unmarshal func(any) error) error {
	var position string
	if unmarshal(&position) == nil {
		*t = Tuning{"": position}
		return nil
	}
	return unmarshal((*map[string]string)(t))
}

func (e *Entry) written() (written []string) {
	add := func(key, value string) { written = append(written, key+"="+value) }
	if e.Mute != nil && len(e.Mute) == 0 {
		add("unmute", string(event.AllKinds))
	}
	for _, k := range e.Mute {
		add("mute", cmp.Or(k, `""`))
	}
	for _, k := range e.Unmute {
		add("unmute", cmp.Or(k, `""`))
	}
	for _, k := range slices.Sorted(maps.Keys(e.Severity)) {
		add("severity."+string(k), string(e.Severity[k]))
	}
	for _, k := range slices.Sorted(maps.Keys(e.Detectors)) {
		if len(e.Detectors[k]) == 0 {
			add("detectors."+string(k), "")
		}
		for _, key := range slices.Sorted(maps.Keys(e.Detectors[k])) {
			add(strings.TrimSuffix("detectors."+string(k)+"."+key, "."), e.Detectors[k][key])
		}
	}
	if e.Shadow != nil {
		add("shadow", strconv.FormatBool(*e.Shadow))
	}
	return written
}

// Compiled is an entry that is ready to be matched.
type Compiled struct {
	matcher matcher
	options []event.Option
}

// Matches reports whether the entry is for a run.
func (c *Compiled) Matches(run *jobs.Run) bool { return c.matcher.matches(run) }

// Compile prepares entries that have been checked.
func Compile(entries []Entry) []Compiled {
	compiled := make([]Compiled, len(entries))
	for i, e := range entries {
		compiled[i].matcher, _ = compile(e.Match)
		compiled[i].options = Parse(e.written(), event.Option{From: fromPolicy, Entry: i + 1, Line: e.Line})
	}
	return compiled
}

// Fault is what is wrong with one key of an entry, such as "match.node".
type Fault struct {
	Key string
	Err error
}

func (f Fault) Error() string { return fmt.Sprintf("%s: %v", f.Key, f.Err) }

// CheckEntry returns all that is wrong with one of the site's policies.
func (s *Site) CheckEntry(e Entry) (faults []Fault) {
	if _, fault := compile(e.Match); fault != nil {
		faults = append(faults, Fault{"match." + fault.Key, fault.Err})
	}
	options := Parse(e.written(), event.Option{From: fromPolicy})
	if len(options) == 0 {
		return append(faults, Fault{"", errors.New("it decides nothing: give it mute, severity, detectors or shadow")})
	}
	for _, o := range options {
		for _, refused := range s.resolve([]event.Option{o}).Refused {
			faults = append(faults, Fault{o.Key, errors.New(refused.Problem)})
		}
	}
	return faults
}

// DetectorsOf returns the detectors' settings that an entry gives by itself.
func (s *Site) DetectorsOf(e Entry) string {
	return s.resolve(Parse(e.written(), event.Option{From: fromPolicy})).Detectors
}
