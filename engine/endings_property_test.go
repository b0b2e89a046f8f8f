package engine

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

var randomScenes = flag.Uint64("scenes", 100, "how many random scenes test the rule of endings")

// switchedOff are the detectors that a random reload may turn off.
var switchedOff = []event.Kind{"training_stalled", "training_crashed", "gpu_idle", "gpu_throttling", "link_degraded"}

// Every fault and every job is over by the second faultsEnd, and all has been said by sceneEnd.
const faultsEnd, sceneEnd = 900, 1300

func TestWhoeverIsToldOfABeginningIsToldOfItsEndAndNobodyElseHears(t *testing.T) {
	// These two are rare scenes: a merged thread that has ended, and an incident that moves from one merge to another.
	seeds := []uint64{1190, 1456}
	for seed := range *randomScenes {
		seeds = append(seeds, seed)
	}
	seen := map[notify.Reason]int{}
	for _, seed := range seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			s := &randomSite{Rand: rand.New(rand.NewPCG(seed, 12))}
			s.play(t)
			words := s.words()
			for n, w := range words {
				if problem := cmp.Or(s.unwanted(w, words[:n]), s.unended(w, words[n+1:])); problem != "" {
					t.Errorf("%s: %s", w, problem)
				}
			}
			ids := map[string]bool{}
			for _, d := range s.deliveries {
				if ids[d.ID] {
					t.Errorf("two deliveries have the id %s", d.ID)
				}
				ids[d.ID] = true
				seen[d.Reason]++
			}
			if t.Failed() {
				t.Log(strings.Join(s.story, "\n"), words)
			}
		})
	}
	t.Log("messages:", seen)
}

// randomSite is one random scene, with what the checks must know of it.
type randomSite struct {
	*rand.Rand
	outcome
	story []string
	// reloads are in the order of time, and begin with the first settings.
	reloads []reload
	mutes   []mute
}

type reload struct {
	at time.Time
	Settings
}

// mute is a time in which some recipients have asked to hear nothing.
type mute struct {
	from, until time.Time
	who         []string
}

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func (s *randomSite) between(from, to int) int { return from + s.IntN(to-from) }

func (s *randomSite) note(format string, args ...any) {
	s.story = append(s.story, fmt.Sprintf(format, args...))
}

// job runs on a GPU of its own, meets some trouble, and ends.
func (s *randomSite) job(id string) []actor {
	trouble := s.between(100, 400)
	end, lag := s.between(trouble+1, faultsEnd-200), pick(s.Rand, 0, 0, 20, 190)
	fate := pick(s.Rand, "runs", "hangs", "hangs", "resumes", "is suspended", "crashes", "exits")
	final := pick(s.Rand, event.StateCompleted, event.StateCancelled, event.StateFailed, event.StateTimeout, event.StateRequeued, event.StateNodeFail)
	actors, alive := []actor{jobState(0, id, event.StateRunning, id), sdkSteps(id, 0, trouble)}, end+lag
	switch fate {
	case "runs":
		actors = append(actors, sdkSteps(id, trouble, end))
	case "resumes":
		actors = append(actors, sdkSteps(id, s.between(trouble, end), end))
	case "is suspended":
		actors = append(actors, late(lag, jobState(trouble, id, event.StateSuspended)))
	case "crashes":
		alive = s.between(trouble, end)
		actors = append(actors, crash(alive, id, pick(s.Rand, event.ClassCUDAOOM, event.ClassNCCLTimeout, event.ClassECC, event.ClassTimeLimit), ""))
	case "exits":
		end = trouble
	}
	s.note("job %s %s at %d and is %s at %d, which is known %d s later", id, fate, trouble, final, end, lag)
	return append(actors, sdkBeats(id, alive), late(lag, jobState(end, id, final)))
}

// people subscribe, unsubscribe and silence.
func (s *randomSite) people(job string) []actor {
	friend := event.Command{Action: event.ActionSubscribe, Channel: recipient.ChannelEmail, To: "friend" + job + "@example.org"}
	actors := []actor{command(1, job, friend)}
	from := s.between(100, faultsEnd)
	silence := event.Command{Action: event.ActionSilence, ID: job, By: "u" + job, Until: at(from + s.between(30, 400))}
	switch s.IntN(8) {
	case 0:
		s.mutes = append(s.mutes, mute{at(from), at(sceneEnd), []string{"friend" + job}})
		friend.Action = event.ActionUnsubscribe
		actors = append(actors, command(from, job, friend))
	case 1:
		s.mutes = append(s.mutes, mute{at(from), silence.Until, []string{"u" + job, "friend" + job, "hook" + job}})
		actors = append(actors, command(from, job, silence))
	case 2:
		who := pick(s.Rand, operators...)
		s.mutes = append(s.mutes, mute{at(from), silence.Until, []string{strings.TrimSuffix(who.To, "@example.org")}})
		silence.Operator, silence.Channel, silence.To = true, who.Channel, who.To
		actors = append(actors, command(from, "", silence))
	}
	return actors
}

var operators = []recipient.Recipient{
	{Channel: recipient.ChannelEmail, To: "oncall@example.org"}, {Channel: recipient.ChannelSlack, To: "#oncall"}, {Channel: recipient.ChannelWebhook, To: "pager"},
}

func (s *randomSite) settings(t *testing.T, second int) Settings {
	next := siteSettings()
	a := &next.Alerting
	perhaps := func(to string) route.List { return pick(s.Rand, route.List{to}, route.List{to}, nil) }
	a.Operators = route.Contact{Email: perhaps(operators[0].To), Slack: perhaps(operators[1].To), Webhook: perhaps(operators[2].To)}
	a.Operators.Escalation = &route.Contact{Email: perhaps("second@example.org")}
	a.Accounts = map[string]route.Contact{"vision": {Slack: perhaps("#vision"), Severity: pick(s.Rand, event.Info, event.Warning, event.Critical)}}
	a.Users = map[string]route.Contact{"u1": {Webhook: perhaps("hook1")}}
	a.Shadow, a.Site.Refreshed = s.IntN(8) == 0, []string{"pager"}
	a.Alerts.RemindEvery, a.Alerts.EscalateAfter, a.Alerts.StormMessages = 2*time.Minute, time.Minute, pick(s.Rand, 2, 10, 10)
	off := ""
	if s.IntN(3) == 0 {
		off = string(pick(s.Rand, switchedOff...)) + ": {disabled: true}"
	}
	if err := yaml.Unmarshal([]byte(off), &next.Detectors); err != nil {
		t.Fatal(err)
	}
	s.note("from %d: operators %v, accounts %v, shadow %t, %s", second, a.Operators, a.Accounts, a.Shadow, off)
	s.reloads = append(s.reloads, reload{at(second), next})
	return next
}

func (s *randomSite) play(t *testing.T) {
	var actors []actor
	for _, id := range []string{"1", "2", "3"}[:s.between(1, 4)] {
		actors = slices.Concat(actors, s.job(id), s.people(id))
	}
	first := s.IntN(3)
	for n := range s.IntN(3) {
		from, gpu := s.between(60, 500), first+n
		to := s.between(from+1, faultsEnd)
		actors = append(actors, hotUntil(fmt.Sprint(gpu), from, to))
		s.note("GPU %d is hot from %d to %d", gpu, from, to)
	}
	from := s.between(60, 500)
	to := pick(s.Rand, from, s.between(from, faultsEnd))
	s.note("the port is down from %d to %d, and muted are %v", from, to, s.mutes)
	rest := scene(sceneEnd, append(actors, portDown(from, to))...)

	settings := s.settings(t, 0)
	e := New(settings)
	for second := s.between(100, 400); second < sceneEnd; second += s.between(5, 400) {
		var before []event.Event
		before, rest = cut(rest, second)
		s.take(e.Apply(before))
		if s.IntN(3) > 0 {
			settings = s.settings(t, second)
		}
		if s.IntN(2) == 0 {
			e.Reconfigure(settings)
			continue
		}
		s.note("a restart at %d", second)
		e = restart(t, e, settings)
	}
	s.take(e.Apply(rest))
}

// word is what one message, or one line of a digest, tells one recipient of one incident.
type word struct {
	notify.Delivery
	// whole is the incident as it stood last, after all merges.
	whole incident.Incident
}

func (w word) ends() bool { return w.Incident.State == incident.StateResolved }

func (w word) String() string {
	return fmt.Sprintf("\n%4.0f %s %s [%s %s] %s %s", w.Created.Sub(start).Seconds(), addressee(w.Delivery), w.Reason, w.Incident.ID, w.Incident.State, w.Incident.Outcome, w.Incident.Title)
}

func (s *randomSite) words() (words []word) {
	// A digest names no threads, so each of its lines goes to the one that last spoke of that incident.
	threads := map[string]string{}
	for _, d := range s.deliveries {
		about := d.Digest
		if d.Incident != nil {
			about = []incident.Incident{*d.Incident}
		}
		for _, inc := range about {
			w, key := word{d, s.incidents[cmp.Or(s.incidents[inc.ID].MergedInto, inc.ID)]}, d.To+inc.ID
			threads[key] = cmp.Or(d.Thread, threads[key], inc.ID)
			w.Incident, w.Thread = &inc, threads[key]
			words = append(words, w)
		}
	}
	return words
}

// sameTopic goes by the thread. A person also knows an incident again in another thread.
func (w word) sameTopic(other word) bool {
	return w.Recipient == other.Recipient && (w.Thread == other.Thread || !w.Can().Program && w.whole.ID == other.whole.ID)
}

// muted reports whether a recipient had asked for quiet at any time in a span.
func (s *randomSite) muted(name string, from, to time.Time) bool {
	return slices.ContainsFunc(s.mutes, func(m mute) bool {
		return slices.Contains(m.who, name) && !m.from.After(to) && m.until.After(from)
	})
}

// listed reports whether the settings in force at a time let a recipient hear news.
func (s *randomSite) listed(w word, when time.Time) bool {
	var a route.Settings
	for _, r := range s.reloads {
		if !r.at.After(when) {
			a = r.Alerting
		}
	}
	o := a.Operators
	if slices.Contains(slices.Concat(o.Email, o.Slack, o.Webhook, o.Escalation.Email), w.To) || !w.HasAddress() {
		return true
	}
	inSettings := slices.Contains(slices.Concat(a.Accounts["vision"].Slack, a.Users["u1"].Webhook), w.To)
	return !a.Shadow && (inSettings || ownJob(w) != "" && !w.Can().Program)
}

// ownJob is the one job of a recipient such as u1, friend1 or hook1, and empty for those who hear of several.
func ownJob(w word) string {
	name := addressee(w.Delivery)
	return name[len(strings.TrimRight(name, "123")):]
}

// unwanted says why a recipient should not have been sent a word, if they should not.
func (s *randomSite) unwanted(w word, earlier []word) string {
	if job := ownJob(w); job != "" && slices.ContainsFunc(w.Incident.Jobs, func(j incident.Job) bool { return j.Job != job }) {
		return "it shows another owner's job"
	}
	var last *word
	for _, e := range earlier {
		if e.sameTopic(w) && e.Reason != notify.ReasonEdited {
			last = &e
		}
	}
	first := w.Reason == notify.ReasonOpened || w.Reason == notify.ReasonEscalated
	switch {
	case w.Reason == notify.ReasonDigest:
		return "" // It holds what was due up to a minute before, under the settings of that time.
	case last == nil && !first:
		return "they were never told of the beginning"
	case w.Reason == notify.ReasonEdited:
		return "" // It notifies nobody.
	case w.Reason == notify.ReasonResolved && last.ends() && last.Thread == w.Thread:
		return "they had been told of the end"
	case w.Reason != notify.ReasonResolved && !s.listed(w, w.Created):
		return "the settings do not list them"
	case s.muted(addressee(w.Delivery), w.Created, w.Created) && (!w.Can().Program || w.Reason != notify.ReasonResolved && w.Reason != notify.ReasonRefreshed):
		return "they are muted"
	}
	return ""
}

// unended says so if a word leaves its recipient waiting for an ending that never comes.
func (s *randomSite) unended(w word, later []word) string {
	notifies := func(w word) bool { return w.Reason != notify.ReasonEdited }
	if w.ends() || !notifies(w) || slices.ContainsFunc(later, func(l word) bool { return l.sameTopic(w) && notifies(l) }) {
		return ""
	}
	muted := s.muted(addressee(w.Delivery), w.Created, at(sceneEnd))
	for _, job := range w.whole.Jobs {
		muted = muted || w.To == "#vision" && s.muted(job.User, w.Created, at(sceneEnd))
	}
	if !w.Can().Program && (muted || w.allDied()) {
		return ""
	}
	return "they are never told how it ended"
}

// allDied reports whether all of a word's jobs had crashed, and its reader has no device to wait for.
func (w word) allDied() bool {
	findings := slices.Concat(w.Incident.Findings, w.whole.Findings) // A digest lists only the first.
	alive := func(job incident.Job) bool {
		return !slices.ContainsFunc(findings, func(f event.Finding) bool {
			return f.Kind == "training_crashed" && f.Job == job.Job && !f.Detected.After(w.Created)
		})
	}
	ofDevice := func(f event.Finding) bool { return f.Job == "" }
	return !slices.ContainsFunc(w.Incident.Jobs, alive) && (!w.Viewer.Operator || !slices.ContainsFunc(w.whole.Findings, ofDevice))
}
