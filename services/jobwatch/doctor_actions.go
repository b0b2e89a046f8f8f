package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"

	"github.com/jobwatch-hpc/jobwatch/internal/app/control"
	"github.com/jobwatch-hpc/jobwatch/internal/app/socket"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// checkActions checks this user's rights in the scheduler. Lacking one fails only where the site has asked for drains.
func (a *app) checkActions(ctx context.Context, c *checklist) {
	drain, user := a.settings.Actions.Drain, socket.UserName(ctx, os.Geteuid())
	drains := len(drain.Kinds) > 0
	if drains && len(drain.Command) > 0 {
		path, err := exec.LookPath(drain.Command[0])
		c.result("action drain", path+" was found, and not run", err, "give the program's whole path in actions.drain.command.")
		drains = false
	}
	rights, err := control.New(a.settings.Sources, a.settings.Actions).Rights(ctx, user)
	if err != nil && drains {
		c.result("action drain", "", err, "install the scheduler's commands on this host, or name a program in actions.drain.command.")
	}
	for _, right := range rights {
		subject := "action " + string(right.Act)
		switch {
		case right.Act == event.ActDrain && !drains:
		case right.Lacking == "":
			c.say("ok", subject, fmt.Sprintf("%s has the right: run doctor as the user that runs jobwatch", user))
		case right.Act == event.ActDrain && !drain.DryRun:
			c.result(subject, "", fmt.Errorf("%s may not drain a node", user), right.Lacking+".")
		default:
			c.say("note", subject, fmt.Sprintf("%s lacks the right: %s", user, right.Lacking))
		}
	}
}
