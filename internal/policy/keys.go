package policy

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/condition"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

const (
	rulePrefix = "rule."
	// nothing takes back what an earlier option chose.
	nothing = "none"

	maxRestarts    = 100
	maxSubscribers = 20
	// MaxRules is the most that one job may have.
	MaxRules = condition.MaxOwnRules
)

// key is one word of the vocabulary. Where its form has a dot, read is given what follows that as name.
type key struct {
	form string
	read func(d *draft, name, value string) error
}

var keys = []key{
	{"mute", func(d *draft, _, value string) error { return d.mute(value, true) }},
	{"unmute", func(d *draft, _, value string) error { return d.mute(value, false) }},
	{"severity.KIND", (*draft).severity},
	{"detectors.KIND.KEY", (*draft).detector},
	{"loss", func(d *draft, _, value string) error { return setName(&d.Loss, value) }},
	{"metrics", func(d *draft, _, value string) error { return setName(&d.Metrics, value) }},
	{"on.KIND", (*draft).reaction},
	{"max_restarts", (*draft).restarts},
	{"warn", (*draft).warn},
	{"rule.NAME", (*draft).rule},
	{"email", (*draft).subscriber},
	{"slack", (*draft).subscriber},
	{"severity", (*draft).least},
	{"kinds", (*draft).only},
	{"finished", func(d *draft, _, value string) error { return setSwitch(&d.Finished, value) }},
	{"shadow", (*draft).shadow},
}

func (d *draft) apply(o event.Option) error {
	head, name, dotted := strings.Cut(o.Key, ".")
	var forms []string
	for _, k := range keys {
		if own, _, takesName := strings.Cut(k.form, "."); own == head && takesName == dotted {
			return k.read(d, name, o.Value)
		}
		forms = append(forms, k.form)
	}
	if slices.Contains(d.site.Kinds, event.Kind(head)) {
		if !dotted && o.Value == "" {
			return fmt.Errorf("a kind is no option: join kinds with +, as in mute=gpu_idle+%s", head)
		}
		return fmt.Errorf("unknown key: for a detector's setting write detectors.%.80s", o.Key)
	}
	form, _ := nearestKey(head)
	return fmt.Errorf("unknown key: the nearest is %s, of %s", form, strings.Join(forms[:len(forms)-1], ", "))
}

// kind checks the name of a built-in kind, a site's rule or one of the job's own.
func (d *draft) kind(name string) (event.Kind, error) {
	k := event.Kind(strings.ToLower(name))
	known := slices.Clone(d.site.Kinds)
	for _, rule := range d.Choices.Rules {
		known = append(known, rule.Name)
	}
	if slices.Contains(known, k) {
		return k, nil
	}
	if len(known) == 0 {
		return k, fmt.Errorf("unknown kind %.40q", name)
	}
	return k, fmt.Errorf("unknown kind %.40q: the nearest is %s", name, words.Nearest(k, known))
}

func isMute(o event.Option) bool { return o.Key == "mute" || o.Key == "unmute" }

func (d *draft) mute(name string, muted bool) error {
	v := d.volume()
	if name == string(event.AllKinds) {
		v.Mute = map[event.Kind]bool{event.AllKinds: muted}
		return nil
	}
	k, err := d.kind(name)
	if err == nil {
		set(&v.Mute, k, muted)
	}
	return err
}

func (d *draft) severity(name, value string) error {
	k, err := d.kind(name)
	severity, bad := parseSeverity(value)
	if err = cmp.Or(err, bad); err == nil {
		set(&d.volume().Severity, k, severity)
	}
	return err
}

func (d *draft) detector(name, value string) error {
	k, setting, _ := strings.Cut(name, ".")
	if _, err := d.kind(k); err != nil {
		return err
	}
	if value == "" || strings.ContainsFunc(value, func(r rune) bool { return r <= ' ' }) {
		return errors.New("it needs one value, such as off or 20m")
	}
	if setting == "" {
		var on bool
		if err := setSwitch(&on, value); err != nil {
			return err
		}
		name, value = k+".disabled", strconv.FormatBool(!on)
	}
	if check := d.site.CheckDetector; check != nil {
		if err := check(name+"="+value, d.byUser()); err != nil {
			return err
		}
	}
	d.detectors[name] = value
	return nil
}

// ErrNeedsRun refuses an action that only `jobwatch run` can take.
var ErrNeedsRun = errors.New("only jobwatch run can restart a command or run another: use requeue, or start the job with jobwatch run")

func (d *draft) reaction(name, value string) error {
	k, err := d.kind(name)
	if err != nil {
		return err
	}
	if strings.EqualFold(value, nothing) {
		d.Choices.On = slices.DeleteFunc(d.Choices.On, func(r event.Reaction) bool { return r.Kind == k })
		return nil
	}
	r, err := event.ParseReaction(k, value)
	if err != nil {
		return err
	}
	if r.Act.Local() && !d.site.Alone && d.option.From != event.FromRun {
		return ErrNeedsRun
	}
	d.Choices = d.Choices.With(event.Choices{On: []event.Reaction{r}})
	return nil
}

func (d *draft) restarts(_, value string) error {
	n, err := strconv.Atoi(value)
	if err != nil || n < 0 || n > maxRestarts {
		return fmt.Errorf("it must be a whole number from 0 to %d", maxRestarts)
	}
	d.Choices.MaxRestarts = &n
	return nil
}

// warn reads SIGNAL@TIME, in the order of sbatch's --signal.
func (d *draft) warn(_, value string) error {
	if strings.EqualFold(value, nothing) {
		d.Choices.Warn = event.Warn{}
		return nil
	}
	name, text, _ := strings.Cut(value, "@")
	signal, err := event.ParseReaction("", string(event.ActSignal)+":"+name)
	before, bad := time.ParseDuration(text)
	if err != nil || bad != nil || before <= 0 {
		return fmt.Errorf("write a signal and how long before the limit, as in USR1@10m. The signals are %s", strings.Join(event.ProcessSignals, ", "))
	}
	d.Choices.Warn = event.Warn{Signal: signal.With, Before: before}
	return nil
}

// rule reads rule.NAME=CONDITION, and then rule.NAME.for, .severity and .summary.
func (d *draft) rule(name, value string) (err error) {
	name, part, _ := strings.Cut(name, ".")
	rule := event.Rule{Name: event.Kind(name)}
	same := func(r event.Rule) bool { return r.Name == rule.Name }
	at := slices.IndexFunc(d.Choices.Rules, same)
	if at >= 0 {
		rule = d.Choices.Rules[at]
	}
	switch {
	case slices.Contains(d.site.Kinds, rule.Name), rule.Name == event.AllKinds:
		return fmt.Errorf("%s is already a kind: give the rule another name", name)
	case part == "" && value == nothing:
		d.Choices.Rules = slices.DeleteFunc(d.Choices.Rules, same)
		return nil
	case part == "" && at < 0 && len(d.Choices.Rules) >= MaxRules:
		return fmt.Errorf("a job has at most %d rules", MaxRules)
	case part == "":
		rule = event.Rule{Name: rule.Name, When: value}
	case at < 0:
		return fmt.Errorf("there is no such rule: write rule.%.40s=CONDITION before this", name)
	case part == "severity":
		rule.Severity, err = parseSeverity(value)
	case part == "summary":
		rule.Summary = value
	case part == "for":
		if rule.For, err = time.ParseDuration(value); err != nil || rule.For < 0 {
			err = errors.New("it must be a time with its unit, such as 30s or 5m")
		}
	default:
		return errors.New("unknown key: a rule has for, severity and summary")
	}
	if err == nil {
		_, err = condition.OfRule(rule)
	}
	if err == nil {
		_, err = condition.OfOwnRule(rule)
	}
	if err == nil {
		d.Choices = d.Choices.With(event.Choices{Rules: []event.Rule{rule}})
	}
	return err
}

func (d *draft) subscriber(_, value string) error {
	to := event.Address{Channel: d.option.Key, To: value}
	if check := d.site.CheckRecipient; check != nil {
		if err := check(to); err != nil {
			return err
		}
	}
	if slices.ContainsFunc(d.Subscribers, func(other event.Address) bool { return other == to || d.site.Same != nil && d.site.Same(other, to) }) {
		return nil
	}
	if len(d.Subscribers) >= maxSubscribers {
		return fmt.Errorf("a job has at most %d subscribers", maxSubscribers)
	}
	d.Subscribers = append(d.Subscribers, to)
	return nil
}

func (d *draft) needSubscriber(instead string) error {
	if !slices.ContainsFunc(d.all, func(o event.Option) bool { return o.Key == "email" || o.Key == "slack" }) {
		return fmt.Errorf("it is for those named by email= or slack=, and there are none: for yourself use %s", instead)
	}
	return nil
}

func (d *draft) least(_, value string) error {
	severity, err := parseSeverity(value)
	if err = cmp.Or(err, d.needSubscriber("severity.KIND")); err == nil {
		d.Least = severity
	}
	return err
}

func (d *draft) only(_, value string) error {
	k, err := d.kind(value)
	if err = cmp.Or(err, d.needSubscriber("mute")); err == nil && !slices.Contains(d.Kinds, k) {
		d.Kinds = append(d.Kinds, k)
	}
	return err
}

func (d *draft) shadow(_, value string) error {
	if d.option.From != fromPolicy {
		return errors.New("only the site's policies turn shadow mode on or off")
	}
	d.Shadow = new(bool)
	return setSwitch(d.Shadow, value)
}

func parseSeverity(value string) (event.Severity, error) {
	severity := event.Severity(strings.ToLower(value))
	if severity.Level() == 0 {
		return "", fmt.Errorf("severity %.40q is not info, warning or critical", value)
	}
	return severity, nil
}

func setSwitch(on *bool, value string) error {
	switch strings.ToLower(value) {
	case "", "true", "yes", "on", "1":
		*on = true
	case "false", "no", "off", "0":
		*on = false
	default:
		return fmt.Errorf("%.40q is neither on nor off", value)
	}
	return nil
}

func setName(name *string, value string) error {
	switch value {
	case "":
		return errors.New("it needs a value")
	case nothing:
		value = ""
	}
	*name = value
	return nil
}

func set[V any](m *map[event.Kind]V, k event.Kind, value V) {
	if *m == nil {
		*m = map[event.Kind]V{}
	}
	(*m)[k] = value
}
