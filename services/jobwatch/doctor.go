package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/jobwatch-hpc/jobwatch/alerting/channel"
	"github.com/jobwatch-hpc/jobwatch/alerting/channels"
	"github.com/jobwatch-hpc/jobwatch/alerting/courier"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/alerting/runbooks"
	"github.com/jobwatch-hpc/jobwatch/ingest/procs"
	"github.com/jobwatch-hpc/jobwatch/ingest/sources"
	"github.com/jobwatch-hpc/jobwatch/internal/app/collect"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/history"
	"github.com/jobwatch-hpc/jobwatch/internal/words"

	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

const checkTimeout = 20 * time.Second

func (a *app) doctor() *cobra.Command {
	var r remote
	var to recipientFlags
	var webhooks []string
	var person string
	var flags serveFlags
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check the settings, each source and each channel",
		Long: `Check the settings, each source on this host and each channel, and say how to mend what fails.
With a server or a token named, also check the server and, for an operator, every node's sources.
Stored data that the server found damaged is a failure until its report is deleted.
Nothing is sent, except a test message to each --email, --slack or --webhook.

The exit status is 1 when a check fails. A source that this host does not have is no failure.`,
		Example: `  jobwatch doctor --config /etc/jobwatch/jobwatch.yaml
  jobwatch doctor --email me@example.org --slack '#hpc-oncall'`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, c := cmd.Context(), &checklist{out: a.stdout}
			a.checkSettings(c)
			told := checkStoredData(c, flags.over(a.settings).Server.DataDir)
			a.checkSources(ctx, c)
			a.checkActions(ctx, c)
			a.checkPeople(ctx, c, person)
			recipients := to.list()
			for _, name := range webhooks {
				recipients = append(recipients, &v1.Recipient{Channel: recipient.ChannelWebhook, To: name})
			}
			a.checkChannels(ctx, c, recipients)
			a.checkHistory(ctx, c)
			if r.address() != "" || r.tokenFile != "" {
				checkServer(ctx, c, &r, told)
			}
			if c.failures > 0 {
				return fmt.Errorf("%s failed", words.Count(c.failures, "check"))
			}
			return nil
		},
	}
	r.flags(cmd)
	to.flags(cmd)
	cmd.Flags().StringVar(&person, "user", "", "look this `USER` up in the directory, in place of yourself")
	dataDirFlag(cmd, &flags.dataDir)
	cmd.Flags().StringSliceVar(&webhooks, "webhook", nil, "a webhook's `NAME` in the settings (repeatable)")
	return cmd
}

// checklist prints each result as it comes.
type checklist struct {
	out      io.Writer
	failures int
}

func (c *checklist) say(verdict, subject, detail string) {
	fmt.Fprintf(c.out, "%-7s %-22s %s\n", verdict, event.Printable(subject), event.Printable(detail))
}

// result prints detail when err is nil, and otherwise err and the advice.
func (c *checklist) result(subject, detail string, err error, advice string) {
	if err == nil {
		c.say("ok", subject, detail)
		return
	}
	c.failures++
	c.say("FAILED", subject, err.Error())
	c.say("", "", "To mend: "+advice)
}

func (a *app) checkSettings(c *checklist) {
	c.say("ok", "settings", cmp.Or(a.config, "no file, so the defaults hold; name one with --config"))
	for _, key := range a.settings.Idle {
		c.say("note", "settings", key)
	}
	if ops := a.settings.Alerting.Operators; len(ops.Email)+len(ops.Slack)+len(ops.Webhook) == 0 {
		c.say("note", "operators", "nobody hears of hardware faults: set operators.email or operators.slack")
	}
	if site := a.settings.Routing().Site; site.MailDomain == "" && !site.Directory {
		c.say("note", "owners", "only listed users get mail: set email.domain, so that an owner is USER@domain")
	}
	if a.settings.Alerting.Shadow {
		c.say("note", "shadow mode", "users are told nothing until shadow is false")
	}
	_, err := runbooks.Load(a.settings.Channels.Runbooks)
	c.result("runbooks", "loaded", err, "check the folder that the runbooks section names.")
}

// checkStoredData shows the reports of damage in a data directory on this host, and returns their sources.
func checkStoredData(c *checklist, dir string) (told []string) {
	for _, loss := range bus.Losses(dir) {
		told = append(told, event.SourceLostData+loss.Found)
		c.failures++
		for _, line := range loss.Lines {
			c.say("FAILED", "stored data", line)
		}
		c.say("", "", "To mend: "+loss.Advice())
	}
	return told
}

func (a *app) checkSources(ctx context.Context, c *checklist) {
	a.settings.Sources.Node.Hooks.Disabled = true // Reading the hooks' files would take them from the agent.
	all := slices.Concat(sources.OfNode(a.settings.Sources, a.settings.Agent.Host("")), sources.OfExporters(a.settings.Sources))
	processes := procs.New(a.settings.Sources.Node.Processes, a.settings.Agent.Host(""), procs.Options{})
	if !a.settings.Sources.Node.Processes.Disabled {
		all = append(all, processes)
		defer checkStacks(ctx, c, processes)
	}
	if scheduler := sources.OfScheduler(a.settings.Sources); scheduler != nil {
		all = slices.Insert(all, 0, scheduler)
	}
	for _, result := range collect.Check(ctx, all, checkTimeout) {
		subject := "source " + result.Source
		if result.Absent {
			c.say("absent", subject, "not on this host")
			continue
		}
		c.result(subject, fmt.Sprintf("%s in %d ms", words.Count(result.Events, "event"), result.Took.Milliseconds()), result.Err,
			"run doctor as the user that runs jobwatch, and check this source's keys under sources in the settings.")
		if len(result.Problems) > 0 {
			c.say("note", subject, fmt.Sprintf("%s, the first: %v", words.Count(len(result.Problems), "problem"), result.Problems[0]))
		}
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	for _, pitfall := range sources.SchedulerPitfalls(ctx, a.settings.Sources) {
		c.say("note", "source "+event.SourceScheduler, pitfall)
	}
}

// checkStacks never fails, since a hang is still found without stacks.
func checkStacks(ctx context.Context, c *checklist, processes *procs.Watcher) {
	if found, err := processes.CheckStacks(ctx); err != nil {
		c.say("note", "stacks", err.Error())
	} else {
		c.say("ok", "stacks", found)
	}
}

func (a *app) checkChannels(ctx context.Context, c *checklist, recipients []*v1.Recipient) {
	ctx, cancel := context.WithTimeout(ctx, 2*checkTimeout)
	defer cancel()
	checked := channels.Check(ctx, a.settings.Channels)
	if len(checked) == 0 {
		c.say("note", "channels", "none is set, so alerts go to the terminal: set email.smtp or slack.token_file")
	}
	for _, result := range checked {
		if errors.Is(result.Err, channel.ErrLimited) {
			c.say("note", "channel "+result.Name, result.Err.Error())
			continue
		}
		c.result("channel "+result.Name, "ready", result.Err, "check its address and its secret in the settings, and that this host can reach it.")
	}
	for _, r := range recipients {
		set, err := channels.Open(a.settings.Channels)
		if err == nil {
			err = courier.SendTest(ctx, set, recipient.Recipient{Channel: r.Channel, To: r.To})
		}
		c.result("test message", "sent to "+r.To, err, "check the recipient. In Slack, invite the app to the channel.")
	}
}

func (a *app) checkHistory(ctx context.Context, c *checklist) {
	if s := a.settings.InfluxDB; s.URL != "" {
		ctx, cancel := context.WithTimeout(ctx, checkTimeout)
		defer cancel()
		c.result("influxdb", s.URL+" took a point and gave it back", history.NewClient(s).Check(ctx),
			"check url, org and token_file under influxdb, and create the bucket (on 1.8: CREATE DATABASE jobwatch).")
	}
}

func checkServer(ctx context.Context, c *checklist, r *remote, told []string) {
	const advice = "check that jobwatch serve runs at --server, and that the token is one that it issued."
	server, err := r.connect()
	if err != nil {
		c.result("server", "", err, advice)
		return
	}
	status, err := call(ctx, server.GetStatus, &v1.GetStatusRequest{Cluster: r.cluster})
	c.result("server", fmt.Sprintf("%s runs %s, and knows you as %s", server.to, status.GetVersion(), status.GetCaller()), server.explain(err), advice)
	working := 0
	for _, source := range status.GetSources() {
		subject := source.Name + " on " + cmp.Or(source.Node, "the server")
		switch event.Status(source.Status) {
		case event.StatusOK:
			working++
		case event.StatusFailed:
			if !strings.HasPrefix(source.Name, event.SourceLostData) {
				c.result(subject, "", errors.New(source.Reason), "run jobwatch doctor there.")
			} else if !slices.Contains(told, source.Name) {
				c.result("stored data", "", errors.New(source.Reason), "check the server's disk, and restore a backup or go on with what is left. "+
					"On the server, jobwatch doctor --data-dir DIR gives the whole report.")
			}
		default:
			c.say("note", subject, source.Status+" since "+stampOf(source.At))
		}
	}
	if working > 0 {
		c.say("ok", "the server's sources", fmt.Sprintf("%d worked when last heard from", working))
	}
}
