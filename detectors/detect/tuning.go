package detect

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/run"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// PerJob marks the definition of a kind that the cluster's detector judges by each job's own settings, from Check.SettingsOf.
type PerJob interface{ PerJob() }

// maxTuned bounds the sets that are kept for jobs to share.
const maxTuned = 1024

// For returns the set with a job's own settings, which are words such as "gpu_idle.after=1h". It passes over
// any that CheckSetting refuses. Unlike the rest of a set, it is for one goroutine at a time.
func (s *Set) For(settings string) *Set {
	if settings == "" {
		return s
	}
	if tuned := s.tuned[settings]; tuned != nil {
		return tuned
	}
	definitions, patience, own := slices.Clone(s.definitions), s.patience, run.Patience{}
	for setting := range strings.FieldsSeq(settings) {
		at, d, err := s.tune(definitions, setting)
		if err != nil {
			continue
		}
		definitions[at] = d
		if p, ok := d.(interface {
			With(event.Limits) run.Patience
		}); ok {
			_, key, value := cutSetting(setting)
			patience, _ = p.With(event.Limits{}), setField(&own, key, value)
		}
	}
	tuned := NewSet(definitions, patience)
	tuned.chosen = own
	if s.tuned == nil || len(s.tuned) >= maxTuned {
		s.tuned = map[string]*Set{}
	}
	s.tuned[settings] = tuned
	return tuned
}

// CheckSetting says why a job cannot have a setting of its own.
func (s *Set) CheckSetting(setting string, byUser bool) error {
	at, _, err := s.tune(s.definitions, setting)
	if err == nil && byUser && s.Catalog[at].ShowsCluster {
		return fmt.Errorf("%s can show a fault of the cluster, so only the site sets it: mute it instead", s.Catalog[at].Name)
	}
	return err
}

func cutSetting(setting string) (name event.Kind, key, value string) {
	path, value, _ := strings.Cut(setting, "=")
	kind, key, _ := strings.Cut(path, ".")
	return event.Kind(kind), key, value
}

// tune returns a kind's place, and a copy of its definition with one setting changed.
func (s *Set) tune(definitions []Definition, setting string) (int, Definition, error) {
	name, key, value := cutSetting(setting)
	at := slices.Index(s.Catalog.Names(), name)
	if at < 0 {
		return 0, nil, fmt.Errorf("%.40s has no settings", name)
	}
	_, perJob := definitions[at].(PerJob)
	if !perJob && !s.Catalog[at].OnlyOfJobs {
		return 0, nil, fmt.Errorf("%s judges nodes and devices, whichever job has them, so a job can only mute it or change its severity", name)
	}
	if perJob && s.definitions[at].Off() {
		return 0, nil, fmt.Errorf("%s is off for the whole cluster: leave it on, and turn it off with a policy for the other jobs", name)
	}
	copied := reflect.New(reflect.TypeOf(definitions[at]).Elem())
	copied.Elem().Set(reflect.ValueOf(definitions[at]).Elem())
	d := copied.Interface().(Definition)
	err := setField(d, key, value)
	if v, ok := d.(interface{ Validate() error }); ok && err == nil {
		err = v.Validate()
	}
	return at, d, err
}

// setField sets the field of a struct that has a key in the settings file.
func setField(settings any, key, text string) error {
	v := reflect.ValueOf(settings).Elem()
	var known []string
	for _, field := range reflect.VisibleFields(v.Type()) {
		name, _, _ := strings.Cut(field.Tag.Get("yaml"), ",")
		if name == "" || name == "-" {
			continue
		}
		if known = append(known, name); name == key {
			return parseInto(v.FieldByIndex(field.Index).Addr().Interface(), text)
		}
	}
	if len(known) == 0 {
		return errors.New("it has no settings")
	}
	return fmt.Errorf("unknown key %.40q: the nearest known key is %q", key, words.Nearest(key, known))
}

func parseInto(field any, text string) (err error) {
	switch field := field.(type) {
	case *bool:
		*field, err = strconv.ParseBool(text)
		return Require(err == nil, "expected true or false, not %.40q", text)
	case *int:
		*field, err = strconv.Atoi(text)
		return Require(err == nil, "expected a whole number, not %.40q", text)
	case *float64:
		*field, err = strconv.ParseFloat(text, 64)
		return Require(err == nil && !math.IsInf(*field, 0) && !math.IsNaN(*field), "expected a number, not %.40q", text)
	case *time.Duration:
		const longest, day = 10 * 365 * 24 * time.Hour, 24
		number, inDays := strings.CutSuffix(text, "d")
		if *field, err = time.ParseDuration(number + words.If(inDays, "h")); inDays && *field <= longest {
			*field *= day
		}
		return Require(err == nil && *field >= 0 && *field <= longest, "expected a time with its unit, such as 30s, 5m or 2h, not %.40q", text)
	}
	return errors.New("it cannot differ from job to job")
}

// SettingsOf returns the kind's definition for one job, or nil while that is the site's.
func (c *Check) SettingsOf(job string, attempt int) Definition {
	if len(c.set.tuned) == 0 || c.Around == nil {
		return nil
	}
	r := c.Around.Timeline().Find(job, attempt, time.Time{})
	if r == nil || r.Policy == nil || !strings.Contains(r.Policy.Detectors, string(c.kind)) {
		return nil
	}
	return c.set.For(r.Policy.Detectors).definitions[slices.Index(c.set.Catalog.Names(), c.kind)]
}

// Use has the job judged by a set of its own, from For, or with nil by its check's.
func (j *Job) Use(set *Set) { j.own = set }

// Rejudge is for a run whose own settings are learnt late. It withdraws what was found of the kinds that are now off,
// and what rested on a length of silence, which is found again if it is long enough for them too.
func (j *Job) Rejudge(c *Check, settings string) {
	c.begin(nil)
	c.subject, c.Node, c.Device = &j.Subject, nil, nil
	set := cmp.Or(j.own, c.set)
	for i, spec := range set.Catalog {
		c.kind = spec.Name
		ofSilence := spec.Effect == event.Stalled || spec.Effect == event.IdleGPUs
		if set.definitions[i].Off() || ofSilence && strings.Contains(settings, string(spec.Name)+".") {
			for _, name := range c.Names() {
				c.Withdraw(name, event.EndingOwnSettings)
			}
		}
	}
}

// unjudged are the kinds that the job ignores, but for those that can show a fault of the cluster.
func (j *Job) unjudged(set *Set) []event.Kind {
	return slices.DeleteFunc(slices.Clone(j.Run.Limits.Ignore), func(name event.Kind) bool { return set.Catalog.Of(name).ShowsCluster })
}

// Ignores reports whether a finding is one that the job has asked not to be judged for, and that blames no part of the cluster.
func (j *Job) Ignores(c *Check, f *event.Finding) bool {
	return slices.Contains(j.Run.Limits.Ignore, f.Kind) && c.set.Catalog.Of(f.Kind).ShowsCluster && c.Classified(f).Blame != event.BlameCluster
}

// Off reports whether one of the set's kinds is turned off.
func (s *Set) Off(name event.Kind) bool {
	return s.definitions[slices.Index(s.Catalog.Names(), name)].Off()
}
