package web

import (
	"cmp"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"connectrpc.com/connect"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/internal/account"
	"github.com/jobwatch-hpc/jobwatch/internal/app/access"
	"github.com/jobwatch-hpc/jobwatch/internal/curves"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/policy"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
	"github.com/jobwatch-hpc/jobwatch/services/web/chart"
)

// The query that names one run of a job: its key, and a Unix time by which it had begun.
const runKey, runByKey = "run", "by"

// maxStalls is how many stalls a job's page shows the stacks of.
const maxStalls = 3

// ToRun is the address of one run's page, which holds when its id is used again. The first of ends that is known is a time by which the run had begun.
func (f frame) ToRun(id, key string, ends ...time.Time) string {
	query := url.Values{}
	if key != "" {
		query.Set(runKey, key)
		if by := cmp.Or(ends...); !by.IsZero() {
			query.Set(runByKey, strconv.FormatInt(by.Unix(), 10))
		}
	}
	return f.with(query, "jobs", id)
}

// life finds the job that the address names.
func (v *visit) life() (access.Life, error) {
	query := v.r.URL.Query()
	var by time.Time
	if query.Has(runByKey) {
		seconds, err := strconv.ParseInt(query.Get(runByKey), 10, 40)
		if err != nil || query.Get(runKey) == "" {
			return access.Life{}, access.Errorf(connect.CodeInvalidArgument, "%s must be a time in Unix seconds, and needs %s", runByKey, runKey)
		}
		by = time.Unix(seconds, 0)
	}
	return v.session.Life(v.ctx, v.r.PathValue("id"), query.Get(runKey), by)
}

// lifeStory is a job through all its attempts, as its page tells it.
type lifeStory struct {
	// Attempts are oldest first. This is the one that the page is about, and Last the job's latest.
	Attempts   []attempt
	This, Last *attempt
	Curves     drawing
	// Uncharted says which attempts have no curves although they had steps or GPU samples.
	Uncharted string
	Stages    []stage
	// Stalls are the latest that came with stacks, newest first.
	Stalls  []stall
	Actions []event.ActRecord
	Options []option
}

type attempt struct {
	*access.Attempt
	// Number counts from 1.
	Number  int
	Status  badge
	Nodes   some[string]
	Lasted  string
	summary curves.Summary
}

// Waits reports whether the attempt is still in the queue.
func (a *attempt) Waits() bool { return a.State == event.StatePending }

// Ran reports whether the attempt has left the queue for its nodes.
func (a *attempt) Ran() bool {
	return !a.Waits() && (a.State == "" || !a.Started.IsZero() || len(a.NodeNames()) > 0)
}

// Apart is the attempt's account, with what was seen kept out of the advice.
func (a *attempt) Apart() account.Account {
	told := a.Told
	told.Advice = strings.TrimSpace(strings.TrimPrefix(told.Advice, told.Seen))
	return told
}

type stage struct {
	curves.Stage
	Attempt      int
	Name, Lasted string
	Began, Until time.Time
	// Unlisted counts the stages before this one that were not kept.
	Unlisted int64
}

type stall struct {
	*event.Finding
	Number   int
	Incident string
}

type option struct {
	event.Option
	Source string
}

func tellLife(life *access.Life, now time.Time) (story lifeStory, err error) {
	story.Attempts = make([]attempt, len(life.Attempts))
	var charted []chart.Attempt
	var onsets []time.Time
	var uncharted []string
	for i := range life.Attempts {
		a := &story.Attempts[i]
		// A scheduler that counts no attempts gives each the same number.
		*a = attemptOf(&life.Attempts[i], story.Attempts[max(i-1, 0)].Number, now)
		if story.Last = a; a.Attempt == life.Chosen {
			story.This = a
		}
		story.Actions = append(story.Actions, slices.DeleteFunc(slices.Clone(a.Actions), func(act event.ActRecord) bool {
			return act.Status == "" || i > 0 && act.Run != a.Key
		})...)
		if !a.Ran() {
			continue
		}
		if a.summary.IsZero() && (a.Progress.LastStep != nil || a.Progress.GPUs) {
			uncharted = append(uncharted, strconv.Itoa(a.Number))
		}
		until := a.Ended
		if !a.Over() && a.State != "" {
			until = now
		}
		charted = append(charted, chart.Attempt{From: a.Started, To: until, Summary: a.summary})
		story.Stages = append(story.Stages, a.stages()...)
		for n := range life.Incidents {
			onsets = append(onsets, story.addIncident(a, &life.Incidents[n])...)
		}
	}
	slices.SortStableFunc(story.Stalls, func(a, b stall) int { return b.Detected.Compare(a.Detected) })
	story.Stalls, story.Uncharted = first(maxStalls, story.Stalls).Shown, words.Few(uncharted)
	if p := life.Chosen.Policy; p != nil {
		for _, o := range slices.Concat(p.Decisions, p.Refused) {
			story.Options = append(story.Options, option{o, policy.Source(o)})
		}
	}
	story.Curves, err = draw(chart.OfLife(charted, onsets))
	return story, err
}

func attemptOf(told *access.Attempt, before int, now time.Time) attempt {
	a := attempt{Attempt: told, Number: max(before, told.Attempt) + 1, Status: stateBadge(told.State), Nodes: first(jobNodes, told.NodeNames())}
	if !a.Ran() {
		return a
	}
	a.summary, _ = told.Curves.Unpack() // Damaged curves are told of as missing.
	// A point that has only just begun may have the samples of only some GPUs.
	if gpus := a.summary.GPUs.Points; !a.Over() && len(gpus) > 2 && gpus[len(gpus)-1].From == gpus[len(gpus)-1].To {
		a.summary.GPUs.Points = gpus[:len(gpus)-1]
	}
	if !a.Started.IsZero() {
		a.Lasted = words.Duration(max(cmp.Or(a.Ended, now).Sub(a.Started), 0).Round(time.Second))
	}
	return a
}

func stateBadge(state event.State) badge {
	if state == "" {
		return badge{unknown, "State unknown"}
	}
	return badge{neutral, words.Capital(spaced(state))}
}

func (a *attempt) stages() (stages []stage) {
	for i, s := range a.summary.Stages {
		began, until := time.Unix(s.From, 0), time.Unix(s.To, 0)
		row := stage{Stage: s, Attempt: a.Number, Name: chart.WorkName(s.Work), Began: began, Until: until, Lasted: words.Duration(until.Sub(began))}
		if i > 0 {
			row.Unlisted = s.Ordinal - a.summary.Stages[i-1].Ordinal - 1
		}
		stages = append(stages, row)
	}
	return stages
}

// addIncident takes the stacks that an incident has of an attempt. It returns the incident's onset, if that is to be marked.
func (s *lifeStory) addIncident(a *attempt, inc *incident.Incident) (onset []time.Time) {
	job, hurt := a.HurtBy(inc)
	if !hurt {
		return nil
	}
	findings := inc.FindingsOf(job)
	for _, f := range findings {
		if len(f.Stacks) > 0 && a.Named(f.Job) {
			s.Stalls = append(s.Stalls, stall{f, a.Number, inc.ID})
		}
	}
	if inc.FalseAlarm != nil {
		return nil
	}
	// A fault that stood before the attempt hurts it from its start.
	return []time.Time{event.Later(findings[0].Onset, a.Started)}
}
