// Package rule has the kinds that people write themselves: a site's rules, a job's own, and the alerts of a site's Alertmanager.
//
// Their findings carry their own words, severity and blame, since a finding can outlast its rule.
package rule

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/hostlist"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
)

// MaxRules bounds a site's rules.
const MaxRules = 100

// Rule is one entry under "rules".
type Rule struct {
	event.Rule `yaml:",inline"`
	// Runbook is what to do, in Markdown whose first paragraph goes into messages, or the address of a page that says so.
	Runbook string `yaml:"runbook,omitempty"`
	// Blame is cluster or job. By default a device's finding is the cluster's fault, and a job's is its own.
	Blame event.Blame `yaml:"blame,omitempty"`
	// Nodes keeps the rule to some nodes: names, host lists or patterns.
	Nodes Names `yaml:"nodes,omitempty"`
	// Devices keeps the rule to some GPUs, ports, file systems, sensors or partitions: names or patterns.
	Devices Names `yaml:"devices,omitempty"`
}

// Names is a YAML list, or one value standing alone.
type Names []string

// UnmarshalYAML reads either form.
func (n *Names) UnmarshalYAML(unmarshal func(any) error) error {
	var one string
	if unmarshal(&one) == nil {
		*n = Names{one}
		return nil
	}
	return unmarshal((*[]string)(n))
}

// Validate says which key cannot work.
func (r Rule) Validate() error {
	_, err := r.prepare()
	return err
}

// List is a site's rules.
type List []Rule

// CheckNames refuses a name that is taken, and too many rules. It returns the place of the rule at fault.
func (l List) CheckNames(builtIn kind.Names) (int, error) {
	for i, r := range l {
		switch {
		case i == MaxRules:
			return i, fmt.Errorf("a site has at most %d rules", MaxRules)
		case slices.Contains(builtIn, r.Name):
			return i, fmt.Errorf("name %q is taken by a built-in kind", r.Name)
		case r.Name == event.AllKinds:
			return i, fmt.Errorf("name %q is taken: in a policy it stands for every kind", r.Name)
		case r.Name != "" && slices.ContainsFunc(l[:i], func(earlier Rule) bool { return earlier.Name == r.Name }):
			return i, fmt.Errorf("name %.50q is taken by an earlier rule", r.Name)
		}
	}
	return 0, nil
}

// Check refuses rules that a settings file could not hold.
func (l List) Check(builtIn kind.Names) error {
	_, err := l.CheckNames(builtIn)
	for i := 0; i < len(l) && err == nil; i++ {
		err = l[i].Validate()
	}
	return err
}

// Definitions returns a kind for each rule. One that Validate refuses is turned off.
func (l List) Definitions() (all []detect.Definition) {
	for _, r := range l[:min(len(l), MaxRules)] {
		s, err := r.prepare()
		if err != nil {
			s = &siteRule{source: r, rule: rule{Rule: r.Rule}, Switch: detect.Switch{Disabled: true}}
		}
		all = append(all, s)
	}
	return all
}

// Among returns the rules that some kinds were made from.
func Among(kinds []detect.Definition) (l List) {
	for _, d := range kinds {
		if s, ok := d.(*siteRule); ok {
			l = append(l, s.source)
		}
	}
	return l
}

// Anonymous returns the rules without their text. Those that name nodes or devices are left out.
func (l List) Anonymous() (kept List) {
	for _, r := range l {
		if r.Summary, r.Runbook = "", ""; len(r.Nodes)+len(r.Devices) == 0 {
			kept = append(kept, r)
		}
	}
	return kept
}

// siteRule is a Rule that is ready to be judged.
type siteRule struct {
	detect.Switch
	rule
	source  Rule
	subject subject
	nodes   *hostlist.Set
	// signals are those that it reads.
	signals []event.Signal
	// ofNotices is set if it is about something that happens, such as an Xid, and not about a state.
	ofNotices bool
}

// subject is what a signal describes. A rule's signals all describe the same.
type subject struct {
	noun  string
	scope detect.Scope
	// events are those that carry its signals.
	events event.Type
}

func subjectOf(s event.Signal) subject {
	switch {
	case s >= event.ProcessCores && s <= event.ProcessMemoryLimit:
		return subject{"a job's processes", detect.Runs, event.TypeProcesses}
	case s == event.LogBytes:
		return subject{"a job's log", detect.Runs, event.TypeHeartbeat}
	}
	return map[event.Family]subject{
		event.FamilyGPU:     {"a GPU", detect.GPUs, event.TypeDevice},
		event.FamilyNetwork: {"a port", detect.Ports, event.TypeDevice},
		event.FamilyStorage: {"a file system", detect.Mounts, event.TypeDevice},
		event.FamilyNode:    {"a node", detect.Sensors, event.TypeDevice},
		event.FamilyQueue:   {"a partition", detect.Clusters, event.TypeDevice},
		event.FamilyModel:   {"a job's steps", detect.Steps, event.TypeStep},
	}[s.Family()]
}

func (r Rule) prepare() (*siteRule, error) {
	s := &siteRule{source: r}
	var err error
	if s.rule, err = newRule(r.Rule, r.Blame, r.Nodes, r.Devices); err != nil {
		return nil, err
	}
	if unknown := s.Metrics(); len(unknown) > 0 {
		return nil, fmt.Errorf("when: unknown signal %q: the nearest known signal is %q", unknown[0], nearestSignal(unknown[0]))
	}
	for _, t := range s.Terms {
		if t.Signal != 0 {
			s.signals, s.ofNotices = append(s.signals, t.Signal), s.ofNotices || isNotice(t.Signal)
		}
	}
	s.subject = subjectOf(s.signals[0])
	for _, signal := range s.signals {
		if other := subjectOf(signal); other != s.subject {
			return nil, fmt.Errorf("when: %s describes %s and %s %s, and a rule is about one thing", s.signals[0], s.subject.noun, signal, other.noun)
		}
	}
	if s.subject.scope == detect.Sensors && !slices.ContainsFunc(s.signals, s.mayHoldBeside) {
		return nil, errors.New("when: it needs the signals of different sensors at once, and each sensor is judged alone: join them with or, or write a rule for each")
	}
	if len(r.Nodes) > 0 {
		if s.nodes, err = hostlist.ParseSet(strings.Join(r.Nodes, ",")); err != nil {
			return nil, fmt.Errorf("nodes: %w", err)
		}
	}
	return s, cmp.Or(s.checkKeys(), r.checkRunbook())
}

// mayHoldBeside reports whether the rule can be met on the sensor that gives a signal.
func (s *siteRule) mayHoldBeside(signal event.Signal) bool {
	return s.MayHold(func(other event.Signal) bool { return sensorOf(other) == sensorOf(signal) })
}

// sensorOf names the sort of device that gives one of a node's signals.
func sensorOf(s event.Signal) string {
	for _, sort := range []string{"fan", "inlet", "temperature", "power_supply", "ram", "raid"} {
		if strings.HasPrefix(s.String(), "node_"+sort+"_") {
			return sort
		}
	}
	return "host"
}

func isNotice(s event.Signal) bool { return detect.IsNotice(event.Value{Signal: s}) }

func (s *siteRule) checkKeys() error {
	r, ofJob := s.source, s.subject.events != event.TypeDevice
	for _, pattern := range r.Devices {
		if err := hostlist.CheckPattern(pattern); err != nil {
			return fmt.Errorf("devices: %w", err)
		}
	}
	switch {
	case r.Blame != "" && r.Blame != event.BlameCluster && r.Blame != event.BlameJob:
		return fmt.Errorf("blame %.40q must be cluster or job", r.Blame)
	case r.Blame != "" && s.subject.scope == detect.Clusters:
		return errors.New("blame does not apply to a rule about a partition")
	case len(r.Nodes) > 0 && (ofJob || s.subject.scope == detect.Clusters):
		return fmt.Errorf("nodes does not apply to a rule about %s", s.subject.noun)
	case len(r.Devices) > 0 && ofJob:
		return fmt.Errorf("devices does not apply to a rule about %s", s.subject.noun)
	case !ofJob && s.AsksForNaN():
		return fmt.Errorf("when: isnan, isinf and isfinite do not apply to %s, whose impossible values are dropped: telemetry_lost tells of missing ones", s.subject.noun)
	case s.ofNotices && r.For > 0:
		return errors.New("for does not apply to a line of the kernel's log, which has no duration")
	}
	return nil
}

func (r Rule) checkRunbook() error {
	const most = 16 << 10
	if len(r.Runbook) > most {
		return fmt.Errorf("runbook is over the limit of %d bytes: put it in runbooks.dir", most)
	}
	return nil
}

func nearestSignal(name string) event.Signal {
	// A name is most often one with a word or its unit left out.
	distance := func(s event.Signal) int {
		edits := levenshtein.ComputeDistance(name, s.String())
		if slices.ContainsFunc(strings.Split(name, "_"), func(word string) bool { return !strings.Contains(s.String(), word) }) {
			return 10 * edits
		}
		return edits
	}
	return slices.MinFunc(event.Signals(), func(a, b event.Signal) int { return distance(a) - distance(b) })
}

// SetDefaults implements detect.Definition.
func (*siteRule) SetDefaults() {}

// Kind implements detect.Definition.
func (s *siteRule) Kind() (kind.Spec, []detect.Maker) {
	spec := kind.Spec{Name: s.Name, Severity: s.Severity, Groups: kind.OfRules, ShowsCluster: s.source.Blame == event.BlameCluster}
	if s.source.Blame != "" {
		spec.Blame = kind.Always(s.source.Blame)
	} else if s.subject.scope == detect.Clusters {
		spec.Blame = kind.Always(event.BlameQueue)
	}
	spec.Charts = kind.Only(slices.DeleteFunc(slices.Clone(s.signals), isNotice)...)
	switch {
	case s.subject.events != event.TypeDevice:
		return spec, []detect.Maker{detect.On(s.subject.scope, func(d *onJob) { d.rule, d.checked = s, false })}
	case s.subject.scope == detect.Clusters:
		return spec, []detect.Maker{detect.On(detect.Clusters, func(d *onQueue) { d.rule = s })}
	}
	return spec, []detect.Maker{detect.On(s.subject.scope, func(d *onDevice) { d.rule, d.checked = s, false })}
}

// concerns reports whether an event has one of the rule's signals.
func (s *siteRule) concerns(e *event.Event) bool {
	return e.Type == s.subject.events && slices.ContainsFunc(e.Values, func(v event.Value) bool { return slices.Contains(s.signals, v.Signal) })
}

// selects reports whether the rule's nodes and devices take in a device.
func (s *siteRule) selects(node *detect.Node, device string) bool {
	matches := func(pattern string) bool { return hostlist.Fits(pattern, device) }
	r := &s.source
	return (len(r.Nodes) == 0 || s.nodes.Has(node.Name) || slices.ContainsFunc(node.Aliases, s.nodes.Has)) &&
		(len(r.Devices) == 0 || slices.ContainsFunc(r.Devices, matches))
}

// Link is the rule's runbook if that is a web address.
func (r Rule) Link() string {
	link := strings.TrimSpace(r.Runbook)
	if u, err := url.Parse(link); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" || strings.Contains(link, " ") {
		return ""
	}
	return link
}

// Page is the rule's runbook, in the form of the built-in ones.
func (r Rule) Page() string {
	page := fmt.Sprintf("# The site's rule %s\n\nIt finds %s.\n\n", r.Name, describeRule(r.Rule, "`"))
	owner := "This is one of the cluster's own rules. Ask its operators what it means for your job."
	operator := "Look at the values in the message. The rule is under `rules` in the settings."
	switch text := strings.TrimSpace(r.Runbook); {
	case strings.Contains("\n"+text, "\n## If "):
		return page + text + "\n"
	case r.Link() != "":
		owner, operator = "Read "+text, "Read "+text
	case text != "":
		owner, operator = text, text
	}
	return page + "## If it is your job\n\n" + owner + "\n\n## If you run the cluster\n\n" + operator + "\n"
}
