package policy

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
)

var site = Site{Kinds: kind.Names{"gpu_idle", "training_stalled"}}

func commented(comment string) *jobs.Run {
	return &jobs.Run{JobSpec: event.JobSpec{State: event.StateRunning, User: "ann", Comment: comment}}
}

func TestACommentsOptionsAreTakenOrRefusedAndItsProseIsLeftAlone(t *testing.T) {
	for comment, want := range map[string]string{
		"jobwatch is fun, mute":                                         "[] []",
		"jobwatch: trying it out lr=0.1":                                "[] []",
		"sweep 7; jobwatch:finished lr=0.1 mute":                        "[finished] []",
		"jobwatch:mute=GPU_IDLE; loss is high on purpose":               "[mute=gpu_idle] []",
		"jobwatch:finished my run metrics=/a/b.csv":                     "[finished metrics=/a/b.csv] []",
		"JobWatch: on.training_stalled=requeue max-restarts=2":          "[on.training_stalled=requeue max_restarts=2] []",
		`jobwatch:mute=low,rule.low="reward < 0.1",rule.low.for=5m`:     "[rule.low=reward < 0.1 rule.low.for=5m mute=low] []",
		"jobwatch:finsihed":                                             "[] [finsihed]",
		"jobwatch:colour=red,finished":                                  "[finished] [colour=red]",
		"jobwatch:finished mtue=gpu_idle":                               "[finished] [mtue=gpu_idle]",
		"jobwatch:mute=gpu_idle+gpu_idel":                               "[mute=gpu_idle] [mute=gpu_idel]",
		"jobwatch:on.gpu_idle=restart,on.gpu_idle=exec:x,on.gpu_idle=x": "[] [on.gpu_idle=restart on.gpu_idle=exec:x on.gpu_idle=x]",
		"jobwatch:severity=info,finished=maybe,shadow=off,warn=USR1":    "[] [severity=info finished=maybe shadow=off warn=USR1]",
		"jobwatch:rule.a=x>,rule.a.for=1m,rule.ab=x>1,rule.ab.for=1m":   "[rule.ab=x>1 rule.ab.for=1m] [rule.a=x>]",
		"jobwatch:rule.gpu_idle=x>1,rule.a=x>,rule.b.for=1m":            "[] [rule.gpu_idle=x>1 rule.a=x> rule.b.for=1m]",
	} {
		if p := site.Decide(commented(comment), nil); fmt.Sprint(p.Decisions, p.Refused) != want {
			t.Errorf("%s: got %v %v, want %s", comment, p.Decisions, p.Refused, want)
		}
	}
}

func TestEachPlaceOverrulesThoseBeforeIt(t *testing.T) {
	s, run := site, commented("jobwatch:loss=c,max_restarts=1")
	s.Policies = Compile([]Entry{{Mute: event.List{"gpu_idle", "training_stalled"}, Line: 7}})
	run.Chosen = Add(Parse([]string{"warn=usr2@1m"}, event.Option{From: event.FromSDK}), ParseEnvironment("max_restarts=2 warn=usr1@5m"))
	var got []string
	for _, o := range s.Decide(run, []event.Preference{
		{Match: event.Match{Partition: event.List{"*"}}, Options: []string{"finished"}}, {Options: []string{"unmute=gpu_idle", "loss=p"}},
	}).Decisions {
		got = append(got, o.String()+" "+Source(o))
	}
	want := []string{"mute=training_stalled policy 1 (line 7)", "unmute=gpu_idle preference 2", "loss=c comment", "max_restarts=2 environment", "warn=usr2@1m sdk"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestMatch(t *testing.T) {
	run := jobs.Run{JobSpec: event.JobSpec{
		State: event.StateRunning, User: "ann", Account: "Bio-7", Partition: "gpu,debug", Name: "exp/a [1]", Nodes: map[string][]string{"gpu03.example.org": nil, "big": nil},
	}}
	type list = event.List
	for want, matches := range map[bool][]event.Match{
		true:  {{}, {Partition: list{"cpu, debug"}}, {Account: list{"bio-*"}, User: list{"bob", "ann"}}, {Name: list{"exp*"}}, {Name: list{"exp/a [1]"}}, {Node: list{"gpu[01-04]"}}, {Interactive: new(false)}},
		false: {{QOS: list{"*"}}, {User: list{"Ann"}}, {Account: list{"bio-*"}, User: list{"bob"}}, {Node: list{"gpu[1-2]*"}}, {Interactive: new(true)}, {User: list{}}},
	} {
		for _, match := range matches {
			narrowed := Compile(Narrow([]Entry{{Match: match}}, []jobs.Run{run}))
			if m, _ := compile(match); m.matches(&run) != want || (len(narrowed) == 1 && narrowed[0].matcher.matches(&run)) != want {
				t.Errorf("%+v: want %t", match, want)
			}
		}
	}
	if got := Narrow([]Entry{{Match: event.Match{User: list{"bob", "a*"}}}}, []jobs.Run{run}); !slices.Equal(got[0].Match.User, list{"ann"}) {
		t.Errorf("a narrowed entry names %v", got[0].Match.User)
	}
}

func TestSpelledChoicesReadBack(t *testing.T) {
	want := event.Choices{
		On: []event.Reaction{{Kind: "low", Act: event.ActExec, With: "save --to=a,b"}}, MaxRestarts: new(0), Warn: event.Warn{Signal: "USR1", Before: time.Minute},
		Rules: []event.Rule{{Name: "low", When: "reward <= 0", For: time.Second, Severity: event.Critical, Summary: "It is {value}."}},
	}
	if got := site.Decide(&jobs.Run{Chosen: Parse(Spell(want), event.Option{From: event.FromRun})}, nil); !reflect.DeepEqual(got.Choices, want) {
		t.Errorf("got %+v", got)
	}
}

func FuzzParseComment(f *testing.F) {
	f.Add(`jobwatch:mute=a+b,on.gpu_idle=exec:x,rule.a="x > 1",warn=usr1@1m,detectors.gpu_idle=off`)
	f.Add("jobwatch:" + strings.Repeat("mute=a+b,", 500))
	f.Fuzz(func(t *testing.T, text string) {
		run := commented(text)
		run.Chosen = ParseEnvironment(text)
		p := site.Decide(run, nil)
		local := slices.ContainsFunc(p.Choices.On, func(r event.Reaction) bool { return r.Act.Local() })
		if local || p.Shadow != nil || len(p.Site.Mute)+len(p.Site.Severity) > 0 || len(p.Decisions)+len(p.Refused) > 2*(MaxOptions+1) {
			t.Errorf("%q gives %+v", text, p)
		}
	})
}

func TestAnArgumentMayBeWrittenAsInAComment(t *testing.T) {
	for argument, want := range map[string][]string{
		"loss=elbo,mute=gpu_idle":          {"loss", "elbo", "mute", "gpu_idle"},
		"jobwatch:loss=elbo,finished":      {"loss", "elbo", "finished", ""},
		"mute=gpu_idle,training_stalled":   {"mute", "gpu_idle", "mute", "training_stalled"},
		`rule.low="reward < 0.1"`:          {"rule.low", "reward < 0.1"},
		"rule.low=max(a,loss==3) > 1":      {"rule.low", "max(a,loss==3) > 1"},
		"rule.low.summary=low,loss={loss}": {"rule.low.summary", "low,loss={loss}"},
		"loss=train loss":                  {"loss", "train loss"},
		"metrics=/runs/lr=1,bs=2/m.csv":    {"metrics", "/runs/lr=1,bs=2/m.csv"},
	} {
		var got []string
		for _, o := range ParseArguments([]string{argument}, event.Option{}) {
			got = append(got, o.Key, o.Value)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", argument, got, want)
		}
	}
}
