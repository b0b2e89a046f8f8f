package event

import (
	"cmp"
	"slices"
)

// Origin says where an owner's option was given.
type Origin string

// The origins.
const (
	FromPreference  Origin = "preference"
	FromComment     Origin = "comment"
	FromEnvironment Origin = "environment"
	FromSDK         Origin = "sdk"
	// FromRun is `jobwatch run` itself, with its flags.
	FromRun Origin = "run"
)

// Origins lists them all, in the order in which a later one overrules an earlier.
func Origins() []Origin {
	return []Origin{FromPreference, FromComment, FromEnvironment, FromSDK, FromRun}
}

// Option is one key=value that was said of a job. Package policy has the keys.
type Option struct {
	Key   string `json:"key"`
	Value string `json:"value,omitempty"`
	// From is an Origin, or "policy". Entry counts policies and preferences from 1, and Line is a policy's in the settings.
	From  Origin `json:"from"`
	Entry int    `json:"entry,omitempty"`
	Line  int    `json:"line,omitempty"`
	// By is the user who sent it, if it came through the API.
	By string `json:"by,omitempty"`
	// Problem says why it has no effect.
	Problem string `json:"problem,omitempty"`
}

// String is the option as it is written.
func (o Option) String() string {
	if o.Value == "" {
		return o.Key
	}
	return o.Key + "=" + o.Value
}

// Match chooses jobs. A job must fit every key that is set, by one of its names or shell patterns.
type Match struct {
	// Partition lists names or patterns, such as "gpu-*".
	Partition List `json:"partition,omitempty" yaml:"partition,omitempty"`
	// Account lists names or patterns.
	Account List `json:"account,omitempty" yaml:"account,omitempty"`
	// User lists names or patterns.
	User List `json:"user,omitempty" yaml:"user,omitempty"`
	// QOS lists names or patterns.
	QOS List `json:"qos,omitempty" yaml:"qos,omitempty"`
	// Name lists jobs' names, or patterns.
	Name List `json:"name,omitempty" yaml:"name,omitempty"`
	// Node also takes host lists, such as "gpu[01-04]". One of the job's nodes is enough.
	Node List `json:"node,omitempty" yaml:"node,omitempty"`
	// Interactive chooses the jobs at which someone sits or, if false, the others.
	Interactive *bool `json:"interactive,omitempty" yaml:"interactive,omitempty"`
}

// List is a YAML list, or one value standing alone.
type List []string

// UnmarshalYAML reads either form.
func (l *List) UnmarshalYAML(unmarshal func(any) error) error {
	var one string
	if unmarshal(&one) == nil {
		*l = List{one}
		return nil
	}
	return unmarshal((*[]string)(l))
}

// IsZero keeps an empty list apart from none when it is written.
func (l List) IsZero() bool { return l == nil }

// Preference is a user's lasting options for those of their jobs that match.
type Preference struct {
	Match   Match    `json:"match,omitzero"`
	Options []string `json:"options"`
}

// Policy is what the site's policies and the owner's options come to for one run. It is replaced, never changed.
type Policy struct {
	// Decisions are the options in force, and Refused those that cannot be.
	Decisions []Option `json:"decisions,omitempty"`
	Refused   []Option `json:"refused,omitempty"`

	Choices Choices `json:"choices,omitzero"`
	// Shadow is nil where the site's own setting holds.
	Shadow *bool `json:"shadow,omitempty"`
	// Site holds for everyone. Owner overrules it for the job's own people, and never for the operators.
	Site  Volume `json:"site,omitzero"`
	Owner Volume `json:"owner,omitzero"`
	// Detectors are the settings that differ from the site's, as sorted words such as "gpu_idle.after=1h".
	Detectors string `json:"detectors,omitempty"`
	// Loss names the training loss, and Metrics a file of scalars to follow.
	Loss    string `json:"loss,omitempty"`
	Metrics string `json:"metrics,omitempty"`
	// Subscribers hear of Kinds, or of all, from Least up. With Finished, they and the owner hear when the job ends.
	Subscribers []Address `json:"subscribers,omitempty"`
	Least       Severity  `json:"least,omitempty"`
	Kinds       []Kind    `json:"kinds,omitempty"`
	Finished    bool      `json:"finished,omitempty"`
}

// Address is a recipient on a channel.
type Address struct {
	Channel string `json:"channel"`
	To      string `json:"to"`
}

// IsZero reports whether nothing was said of the run.
func (p *Policy) IsZero() bool { return p == nil || len(p.Decisions)+len(p.Refused) == 0 }

// From returns the decisions of one origin.
func (p *Policy) From(origin Origin) []Option {
	if p == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(p.Decisions), func(o Option) bool { return o.From != origin })
}

// Volume is which kinds are muted, and how severe each is.
type Volume struct {
	// Mute has AllKinds for those that it does not name.
	Mute     map[Kind]bool     `json:"mute,omitempty"`
	Severity map[Kind]Severity `json:"severity,omitempty"`
}

// AllKinds stands for every kind in a mute.
const AllKinds Kind = "all"

// Mutes reports whether a kind is muted, and whether the volume says either way.
func (v Volume) Mutes(kind Kind) (muted, said bool) {
	if muted, said = v.Mute[kind]; !said {
		muted, said = v.Mute[AllKinds]
	}
	return muted, said
}

// Mutes reports whether the job's people are not to hear of a kind.
func (p *Policy) Mutes(kind Kind) bool {
	muted, said := p.Owner.Mutes(kind)
	if !said {
		muted, _ = p.Site.Mutes(kind)
	}
	return muted
}

// Grade is a finding's severity under the volume. One that was withdrawn, or is a device's for the record, keeps its own.
func (v Volume) Grade(f *Finding) Severity {
	if f.Severity == Info && (f.Job == "" || f.Ending.Withdraws()) {
		return Info
	}
	return cmp.Or(v.Severity[f.Kind], f.Severity)
}
