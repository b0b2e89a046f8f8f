package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os/user"
	"slices"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/internal/app/settings"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// giveUpAfter is how many lookups of one sort may fail in a row before a command makes no more.
const giveUpAfter = 3

// asker looks people up for a command that has no server, each at most once.
type asker struct {
	settings settings.Settings
	routing  route.Settings
	warn     func(string)
	asked    map[event.Question]bool
	// failures counts those in a row: under true for users, and under false for accounts.
	failures map[bool]int
}

func (a *app) newAsker(s settings.Settings) *asker {
	warn := func(text string) { fmt.Fprintln(a.stderr, "jobwatch:", event.Printable(text)) }
	return &asker{settings: s, routing: s.Routing(), warn: warn, asked: map[event.Question]bool{}, failures: map[bool]int{}}
}

// about returns the answers that a job of this user and account needs, less those that it has returned before.
func (k *asker) about(ctx context.Context, user, account string) (answers event.Answers) {
	for _, q := range k.routing.Questions(user, account) {
		ofUser := q.User != ""
		switch {
		case k.asked[q]:
		case k.failures[ofUser] >= giveUpAfter:
			answers = append(answers, event.Answer{Question: q, Failed: true})
		default:
			found, err := k.settings.People().Ask(ctx, q)
			answers = append(answers, found...)
			if k.failures[ofUser]++; err == nil {
				k.failures[ofUser] = 0
			} else {
				k.warn(err.Error())
			}
		}
		k.asked[q] = true
	}
	return answers
}

// answersFor looks up the people of a job's event. Where two settings both ask a question, the first's answer serves both.
func (m *replaySource) answersFor(ctx context.Context, e *event.Event) (answers event.Answers) {
	for i := 0; i < len(m.askers) && e.Type == event.TypeJob && e.Spec != nil; i++ {
		m.askers[i].asked = m.askers[0].asked
		answers = append(answers, m.askers[i].about(ctx, e.Spec.User, e.Spec.Account)...)
	}
	return answers
}

// checkPeople looks one user up, by default the caller, and the coordinators of one account.
func (a *app) checkPeople(ctx context.Context, c *checklist, name string) {
	people := a.settings.People()
	if len(people.Command) > 0 {
		named := name != ""
		if me, err := user.Current(); err == nil {
			name = cmp.Or(name, me.Username)
		}
		answers, err := people.Ask(ctx, event.Question{User: cmp.Or(name, "root")})
		if found := answers[0]; err == nil && len(found.Values) == 0 && !named {
			c.say("note", "directory", "it answers, and has no address for "+found.User+": try a real user with --user")
		} else {
			if err == nil && len(found.Values) == 0 {
				err = fmt.Errorf("it has no address for %s", name)
			}
			c.result("directory", name+" is "+strings.Join(found.Values, ""), err,
				"run directory.command yourself as the user that runs jobwatch, and check its filter and directory.attribute.")
		}
	} else if name != "" {
		c.result("directory", "", fmt.Errorf("there is none in which to look %s up", name), "set directory.command.")
	}
	for _, account := range slices.Sorted(maps.Keys(a.settings.Alerting.Accounts)) {
		if !a.settings.Alerting.Accounts[account].Coordinators {
			continue
		}
		// A pattern is no account, but every cluster has root.
		pattern := strings.ContainsAny(account, `*?[\`)
		users, err := people.Coordinators(ctx, map[bool]string{true: "root", false: account}[pattern])
		switch {
		case err == nil && pattern:
			c.say("ok", "coordinators", "sacctmgr answers: see those of one account of "+account+" with jobwatch route --account")
		case err == nil && len(users) == 0:
			c.say("note", "coordinators", "sacctmgr shows none for "+account+", or PrivateData hides them from this user")
		default:
			c.result("coordinators", "of "+account+": "+strings.Join(users, ", "), err, "check that sacctmgr is beside squeue, and can reach slurmdbd.")
		}
		if err != nil {
			return
		}
	}
}
