package engine

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func givesRule(second int, name event.Kind, when string, lasting time.Duration) actor {
	return command(second, "1", event.Command{Action: event.ActionChoose, Choices: event.Choices{Rules: []event.Rule{{Name: name, When: when, For: lasting}}}})
}

// measures reports a metric every 10 s.
func measures(source string, rank int, name string, value func(second int) float64) actor {
	return every(10, 10, forever, func(second int, add func(event.Event)) {
		add(event.Event{Type: event.TypeMetrics, Source: source, Job: "1", Rank: rank, Metrics: event.Metrics{{Name: name, Number: value(second)}}})
	})
}

func TestAJobsRuleJudgesItsOwnMetrics(t *testing.T) {
	const collapse = "mean(reward, 3) < 0.5 * highest(mean(reward, 3))"
	of := func(name string, value func(int) float64) actor { return measures(event.SourceSDK, 0, name, value) }
	always := func(v float64) func(int) float64 { return between(0, 0, 0, v) }
	secondModel := every(10, 305, forever, func(second int, add func(event.Event)) {
		add(event.Event{Type: event.TypeStep, Source: event.SourceLog, Job: "1", Step: int64(second), Stage: event.Stage{Number: 2}})
	})
	for name, c := range map[string]struct {
		when    string
		lasting time.Duration
		actors  []actor
		want    string
	}{
		"NaN":              {"isnan(val_loss)", 0, []actor{of("val_loss", between(100, 300, math.NaN(), 2))}, "1m40s-1m40s-5m0s"},
		"NaN ends nothing": {"val_loss > 5", 0, []actor{of("val_loss", between(0, 100, 9, math.NaN()))}, "10s-10s-"},
		"a collapse":       {collapse, time.Minute, []actor{of("reward", between(0, 300, 10, 1))}, "5m10s-6m10s-"},
		"one bad batch":    {collapse, 0, []actor{of("reward", between(300, 310, 0, 10))}, ""},
		"a second model":   {collapse, 0, []actor{of("reward", between(0, 305, 10, 1)), secondModel}, ""},
		"a plateau":        {"since_lowest(val_loss) >= 5", 0, []actor{of("val_loss", grows(0, 200, -1))}, "4m10s-4m10s-"},
		"a jump":           {"kl > 3 * previous(kl)", 0, []actor{of("kl", between(0, 200, 1, 4))}, "3m20s-3m20s-3m30s"},
		"beside a signal":  {"val_loss > 2 * loss", 0, []actor{of("val_loss", between(0, 200, 3, 5))}, "3m20s-3m20s-"},
		"ranks of two scales": {
			collapse, 0, []actor{of("reward", always(10)), measures(event.SourceSDK, 1, "reward", always(1)), measures(event.SourceLog, 0, "reward", always(0))}, "",
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := siteSettings()
			events := scene(900, append(c.actors, jobState(0, "1", event.StateRunning, "0"), givesRule(1, "mine", c.when, c.lasting), logSteps("1", 10, 0, 300))...)
			var o outcome
			for e, second := New(s), 0; len(events) > 0; second += 70 {
				var part []event.Event
				part, events = cut(events, second)
				o.take(e.Apply(part))
				e = restart(t, e, s)
			}
			if got := o.found("mine") + o.found("job_rule"); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestAJobsRuleReachesOnlyItsOwnPeople(t *testing.T) {
	events := scene(300, jobState(0, "1", event.StateRunning, "0"), jobState(0, "2", event.StateRunning, "1"),
		givesRule(60, "low", "reward < 1", 0), givesRule(1, "gpu_fault", "reward < 1", 0), givesRule(1, "hot_hbm", "reward < 1", 0),
		measures(event.SourceSDK, 0, "reward", between(0, 0, 0, 0)), givesRule(200, "low", "reward < -1", 0))
	site := siteRule(hotHBM, 0)
	site.Name = "hot_hbm"
	s := withRules(t, site)
	o := playWith(s, events)
	if refusal := o.deliveries[0]; refusal.Reason != notify.ReasonRefused || addressee(refusal) != "u1" {
		t.Fatalf("the names that are taken were not refused: %+v", refusal)
	}
	o.deliveries = o.deliveries[1:]
	o.expect(t, "u1 opened low", "u1 resolved low unknown")
	if inc := o.deliveries[0].Incident; inc.Title != "Job 1 trips the rule low" || inc.Runbook != "jobwatch runbook job_rule" || inc.Infrastructure {
		t.Errorf("it is %+v", inc)
	}
	s.Alerting.Site.MailDomain = "" // The owner has no address, so the operators stand in for any other kind.
	o = playWith(s, events)
	o.expect(t)
}

func TestARuleWhoseMetricNeverComesIsShown(t *testing.T) {
	for reported, mails := range map[string][]string{"accuracy": nil, "eval_loss": {"u1 opened job_rule"}} {
		o := play(scene(700, jobState(0, "1", event.StateRunning, "0"), givesRule(1, "mine", "isnan(val_loss)", 0), measures(event.SourceLog, 0, reported, grows(0, 0, 0))))
		o.expect(t, mails...)
		want := "The rule reads val_loss, which the job has not reported. It has reported " + reported
		if all := o.whole(); len(all) != 1 || !strings.HasPrefix(all[0].Findings[0].Summary, want) {
			t.Errorf("got %+v, want %q", all, want)
		}
	}
}

func TestChangingARuleAgainAndAgainMakesFewFindings(t *testing.T) {
	changes := every(10, 1, forever, func(second int, add func(event.Event)) {
		givesRule(second, "mine", fmt.Sprint("reward < ", second), 0)(second, add)
	})
	o := play(scene(900, jobState(0, "1", event.StateRunning, "0"), changes, measures(event.SourceSDK, 0, "reward", between(0, 0, 0, 0))))
	if mine, told := strings.Fields(o.found("mine")), strings.Fields(o.found("job_rule")); len(mine) != 50 || len(told) != 1 {
		t.Errorf("%d findings and %d words of the limit, want 50 and 1", len(mine), len(told))
	}
}
