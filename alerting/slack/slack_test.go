package slack

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	api "github.com/slack-go/slack"

	"github.com/jobwatch-hpc/jobwatch/alerting/channel"
	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/message"
	mt "github.com/jobwatch-hpc/jobwatch/alerting/message/messagetest"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/slacktest"
)

var vision = recipient.Recipient{Channel: recipient.ChannelSlack, To: "#vision"}

// conversation sends into one thread.
type conversation struct {
	*slacktest.Server
	channel  *Channel
	composer message.Composer
	thread   channel.Thread
}

func converse(t *testing.T) *conversation {
	server := slacktest.New(t)
	c, err := New(Settings{TokenFile: server.TokenFile, APIURL: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	return &conversation{Server: server, channel: c, composer: mt.Composer(t)}
}

func (c *conversation) try(t *testing.T, d notify.Delivery) (err error) {
	// The gap between posts has a test of its own.
	for _, to := range []string{d.To, c.thread["channel"]} {
		c.channel.limits.hold("to "+to, 0)
	}
	c.thread, err = c.channel.Send(t.Context(), c.composer.Compose(d), c.thread)
	return err
}

func (c *conversation) send(t *testing.T, d notify.Delivery) []slacktest.Message {
	t.Helper()
	if err := c.try(t, d); err != nil {
		t.Fatal(err)
	}
	return c.Messages()
}

func TestOneThreadWhoseFirstMessageStaysCurrent(t *testing.T) {
	c := converse(t)
	c.send(t, mt.Throttled(vision, notify.ReasonOpened))

	acknowledged := mt.Throttled(vision, notify.ReasonEdited)
	acknowledged.Incident.Acknowledged = &incident.Mark{By: "u1002"}
	first := c.send(t, acknowledged)[0]
	mt.Contains(t, first.Blocks, "by u1002")
	mt.Lacks(t, first.Blocks, "#acknowledge")

	worse := mt.Throttled(vision, notify.ReasonUpdated)
	worse.Incident.Severity = event.Critical
	mt.Lacks(t, c.send(t, worse)[0].Blocks, "has changed")

	all := c.send(t, mt.Throttled(vision, notify.ReasonResolved))
	if len(all) != 3 || all[0].Edits != 3 || all[1].ThreadTS != first.TS || all[2].ThreadTS != first.TS || !all[1].Broadcast || all[2].Broadcast {
		t.Fatalf("%+v", all)
	}
	mt.Contains(t, all[0].Blocks, "Recovered: Job 4242", "1,980 MHz")
	mt.Contains(t, all[2].Text, "[Recovered]")
}

func TestDirectMessages(t *testing.T) {
	c, person := converse(t), recipient.Recipient{Channel: recipient.ChannelSlack, To: "u1001@example.org"}
	if err := c.try(t, mt.Throttled(person, notify.ReasonOpened)); !channel.IsPermanent(err) {
		t.Errorf("an unknown person: %v", err)
	}
	c.AddUser(person.To)
	c.send(t, mt.Throttled(person, notify.ReasonOpened))
	if got := c.send(t, mt.Throttled(person, notify.ReasonEdited)); len(got) != 1 || got[0].To != person.To || got[0].Edits != 1 {
		t.Errorf("%+v", got)
	}
}

func TestARateLimitCarriesItsDelay(t *testing.T) {
	c := converse(t)
	c.Fail("chat.postMessage", slacktest.Fault{RetryAfter: 7 * time.Second}, slacktest.Fault{Status: 429})
	for _, want := range []time.Duration{7 * time.Second, 0} {
		if err := c.try(t, mt.Throttled(vision, notify.ReasonOpened)); err == nil || channel.IsPermanent(err) || channel.Delay(err) != want {
			t.Errorf("want a retry after %s: %v", want, err)
		}
	}
	if got := c.send(t, mt.Throttled(vision, notify.ReasonOpened)); len(got) != 1 {
		t.Errorf("%+v", got)
	}
}

func TestEditsShareOneBudgetThatNewsDoesNotWaitFor(t *testing.T) {
	c := converse(t)
	c.send(t, mt.Throttled(vision, notify.ReasonOpened))
	c.Fail("chat.update", slacktest.Fault{RetryAfter: time.Hour})
	if err := c.try(t, mt.Throttled(vision, notify.ReasonResolved)); !errors.Is(err, channel.ErrStale) || len(c.Messages()) != 2 {
		t.Errorf("%d messages: %v", len(c.Messages()), err)
	}
	if err := c.try(t, mt.Throttled(vision, notify.ReasonEdited)); channel.Delay(err) == 0 || c.Calls("chat.update") != 1 {
		t.Errorf("%d calls: %v", c.Calls("chat.update"), err)
	}
}

func TestPostsToAChannelAreASecondApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLimits()
		l.posted("#vision", "C1")
		start := time.Now()
		for _, c := range []struct {
			to   string
			want time.Duration
		}{{"#other", 0}, {"C1", time.Second}} {
			if err := l.awaitTurn(t.Context(), c.to); err != nil || time.Since(start) != c.want {
				t.Errorf("%s waited %s: %v", c.to, time.Since(start), err)
			}
		}
	})
}

func TestRefusedBlocksAndALostFirstMessageCostNoAlert(t *testing.T) {
	c := converse(t)
	c.Fail("chat.postMessage", slacktest.Fault{Error: "invalid_blocks"})
	c.Fail("chat.update", slacktest.Fault{Error: "edit_window_closed"})
	c.send(t, mt.Throttled(vision, notify.ReasonOpened))
	if got := c.send(t, mt.Throttled(vision, notify.ReasonResolved)); len(got) != 2 || got[0].Blocks != "" {
		t.Errorf("%+v", got)
	}
}

func TestUsersTextStaysTextAndFits(t *testing.T) {
	for _, text := range []string{mt.Hostile, strings.Repeat("&", 500), strings.Repeat(strings.Repeat("<", 300)+"\n", 9)} {
		for _, reason := range []notify.Reason{notify.ReasonFallback, notify.ReasonDigest} {
			m := converse(t).send(t, mt.Crowded(vision, reason, text))[0]
			var blocks any
			if err := json.Unmarshal([]byte(m.Blocks), &blocks); err != nil {
				t.Fatalf("%s: the blocks were refused: %v", reason, err)
			}
			all := fmt.Sprint(m.Text, blocks)
			mt.Lacks(t, all, "<!channel>", "<b>")
			if strings.Count(all, "```")%2 != 0 || strings.Count(all, "type:mrkdwn") != strings.Count(all, "verbatim:true") {
				t.Errorf("unsafe markup: %s", all)
			}
		}
	}
}

func TestTheChartFollowsThePost(t *testing.T) {
	c, drawn := converse(t), make(chan struct{})
	c.composer.Chart = func(context.Context, notify.Delivery) ([]byte, error) { <-drawn; return []byte("png"), nil }
	first := c.send(t, mt.Throttled(vision, notify.ReasonOpened))[0]
	close(drawn)
	// Taking every slot waits for the upload.
	for range maxUploads {
		c.channel.uploads <- struct{}{}
	}
	if files := c.Files(); len(files) != 1 || files[0].ThreadTS != first.TS || string(files[0].Content) != "png" {
		t.Errorf("%+v", files)
	}
}

func TestWhatStopsEveryDirectMessageIsToldFromAnUnknownPerson(t *testing.T) {
	for code, want := range map[string]string{"users_not_found": "nobody", "missing_scope": "users:read.email", "messages_tab_disabled": "Messages tab"} {
		err := classify(api.SlackErrorResponse{Err: code})
		if !strings.Contains(err.Error(), want) || errors.Is(err, channel.ErrUnknownPerson) != (want == "nobody") {
			t.Errorf("%s gave %v", code, err)
		}
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-OAuth-Scopes", "chat:write")
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"ok":true}`)
	}))
	defer server.Close()
	for direct, want := range map[*bool]error{nil: channel.ErrLimited, new(false): nil} {
		c, err := New(Settings{TokenFile: slacktest.New(t).TokenFile, APIURL: server.URL, DirectMessages: direct})
		if err != nil {
			t.Fatal(err)
		}
		if err := c.Check(t.Context()); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}

func TestACrowdLeavesPartOfSlacksLimitsToOthers(t *testing.T) {
	for lookup, most := range map[bool]int{true: 40, false: 300} {
		synctest.Test(t, func(t *testing.T) {
			l, sent := newLimits(), 0
			for end := time.Now().Add(time.Minute); l.awaitCrowd(t.Context(), lookup) == nil && time.Now().Before(end); {
				sent++
			}
			if sent > most || sent < most*3/4 {
				t.Errorf("with lookups %v, %d went in a minute", lookup, sent)
			}
		})
	}
}

func TestOnlyACrowdWaitsForItsShare(t *testing.T) {
	c := converse(t)
	c.AddUser("u1@example.org")
	c.channel.limits.crowdLookups.SetBurst(0)
	m := c.composer.Compose(mt.Throttled(recipient.Recipient{Channel: recipient.ChannelSlack, To: "u1@example.org"}, notify.ReasonOpened))
	for _, m.Crowded = range []bool{true, false} {
		if _, err := c.channel.Send(t.Context(), m, nil); (err != nil) != m.Crowded || channel.IsPermanent(err) {
			t.Errorf("crowded %v: %v", m.Crowded, err)
		}
	}
}
