// Package slack posts messages through Slack's Web API. Each incident is one thread, whose first message stays current.
package slack

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	api "github.com/slack-go/slack"

	"github.com/jobwatch-hpc/jobwatch/alerting/channel"
	"github.com/jobwatch-hpc/jobwatch/alerting/message"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
)

const (
	callTimeout   = 15 * time.Second
	uploadTimeout = 30 * time.Second
	maxUploads    = 4
)

// Settings are the keys under "slack".
type Settings struct {
	// TokenFile holds a bot token. Without it nothing is sent to Slack.
	TokenFile string `yaml:"token_file"`
	// APIURL is the base of the Web API, for a proxy, GovSlack or a test.
	APIURL string `yaml:"api_url"`
	// DirectMessages tells owners in Slack too, where their mail address is found. It is on by default.
	DirectMessages *bool `yaml:"direct_messages"`
}

// Validate refuses an address that is not a URL.
func (s Settings) Validate() error {
	if s.APIURL != "" && !channel.IsWebAddress(s.APIURL) {
		return errors.New("api_url must be an address such as https://slack.com/api/")
	}
	return nil
}

// Channel sends to Slack.
type Channel struct {
	client *api.Client
	limits *limits
	// users maps a mail address to a user's id.
	users   sync.Map
	uploads chan struct{}
	direct  bool
}

// New reads the token.
func New(s Settings) (*Channel, error) {
	token, err := channel.ReadSecret("slack.token_file", s.TokenFile)
	if err != nil {
		return nil, err
	}
	options := []api.Option{api.OptionHTTPClient(&http.Client{Timeout: callTimeout})}
	if s.APIURL != "" {
		options = append(options, api.OptionAPIURL(strings.TrimRight(s.APIURL, "/")+"/"))
	}
	return &Channel{
		client: api.New(token, options...), limits: newLimits(), uploads: make(chan struct{}, maxUploads), direct: s.DirectMessages == nil || *s.DirectMessages,
	}, nil
}

// Check proves the token, and that it may post.
func (c *Channel) Check(ctx context.Context) error {
	auth, err := c.client.AuthTestContext(ctx)
	if err != nil {
		return classify(err)
	}
	switch scopes := auth.Header.Get("X-OAuth-Scopes"); {
	case scopes == "":
	case !strings.Contains(scopes, "chat:write"):
		return channel.Permanent(errors.New("slack: the token lacks the scope chat:write: add it to the app, and reinstall the app"))
	case c.direct && !strings.Contains(scopes, "users:read.email"):
		return fmt.Errorf("slack %w: owners get no direct messages until the app has the scopes users:read and users:read.email", channel.ErrLimited)
	}
	return nil
}

// Send starts a thread, or replies in it and brings its first message up to date.
func (c *Channel) Send(ctx context.Context, m message.Message, thread channel.Thread) (channel.Thread, error) {
	if m.Crowded {
		_, known := c.users.Load(m.Delivery.Key().To)
		if err := c.limits.awaitCrowd(ctx, thread["ts"] == "" && isPerson(m.Delivery.To) && !known); err != nil {
			return thread, err
		}
	}
	switch started := thread["ts"] != ""; {
	case m.Delivery.Reason == notify.ReasonEdited && started:
		return thread, c.edit(ctx, m, thread)
	case message.Quiet(m.Delivery):
		return thread, nil
	case !started:
		return c.start(ctx, m)
	}
	options := []api.MsgOption{api.MsgOptionTS(thread["ts"]), api.MsgOptionText(reply(m), false), api.MsgOptionParse(false)}
	// Nobody is notified of a reply in a thread that they do not follow.
	if m.Tone == message.ToneCritical {
		options = append(options, api.MsgOptionBroadcast())
	}
	if _, _, err := c.post(ctx, thread["channel"], options...); refusedWith(err, "thread_not_found", "cannot_reply_to_message") {
		return c.start(ctx, m)
	} else if err != nil {
		return thread, err
	}
	// The news is out, so a first message that was deleted or can no longer be edited is no failure.
	if err := c.edit(ctx, m, thread); err != nil && !channel.IsPermanent(err) {
		return thread, fmt.Errorf("%w: %w", channel.ErrStale, err)
	}
	return thread, nil
}

func (c *Channel) start(ctx context.Context, m message.Message) (channel.Thread, error) {
	to, err := c.resolve(ctx, m.Delivery.Key().To) // Slack has no names in capitals.
	if err != nil {
		return nil, err
	}
	text, blocks := Render(m)
	id, ts, err := c.post(ctx, to, api.MsgOptionText(text, false), api.MsgOptionBlocks(blocks...))
	if refusedWith(err, "invalid_blocks", "msg_blocks_too_long") {
		// The text has the essentials, and a plain alert beats none.
		id, ts, err = c.post(ctx, to, api.MsgOptionText(text, false))
	}
	if err != nil {
		return nil, err
	}
	c.uploadChart(ctx, m, id, ts)
	return channel.Thread{"channel": id, "ts": ts}, nil
}

func (c *Channel) post(ctx context.Context, to string, options ...api.MsgOption) (id, ts string, err error) {
	if err := c.limits.awaitTurn(ctx, to); err != nil {
		return "", "", err
	}
	options = append(options, api.MsgOptionDisableLinkUnfurl(), api.MsgOptionDisableMediaUnfurl())
	id, ts, err = c.client.PostMessageContext(ctx, to, options...)
	c.limits.posted(to, id)
	return id, ts, classify(err)
}

func (c *Channel) edit(ctx context.Context, m message.Message, thread channel.Thread) error {
	text, blocks := Render(m.Current())
	return c.limits.call("chat.update", func() error {
		_, _, _, err := c.client.UpdateMessageContext(ctx, thread["channel"], thread["ts"],
			api.MsgOptionText(text, false), api.MsgOptionBlocks(blocks...), api.MsgOptionParse(false))
		return err
	})
}

func isPerson(to string) bool { return strings.Index(to, "@") > 0 }

// resolve turns a mail address into a user's id, to which a post is a direct message.
func (c *Channel) resolve(ctx context.Context, to string) (string, error) {
	if !isPerson(to) {
		return to, nil
	}
	if id, ok := c.users.Load(to); ok {
		return id.(string), nil
	}
	var id string
	err := c.limits.call("users.lookupByEmail", func() error {
		user, err := c.client.GetUserByEmailContext(ctx, to)
		if err != nil {
			return err
		}
		id = user.ID
		if id == "" || user.Deleted {
			return api.SlackErrorResponse{Err: "users_not_found"}
		}
		c.users.Store(to, id)
		return nil
	})
	return id, err
}

// uploadChart adds the chart to the thread in the background. Without the scope files:write, nothing comes of it.
func (c *Channel) uploadChart(ctx context.Context, m message.Message, id, ts string) {
	select {
	case c.uploads <- struct{}{}:
	default:
		return
	}
	go func() {
		defer func() { <-c.uploads }()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), uploadTimeout)
		defer cancel()
		m.Hurry = nil // Nothing waits for this.
		png := m.Chart(ctx, callTimeout)
		if len(png) == 0 {
			return
		}
		_ = c.limits.call("files", func() error {
			_, err := c.client.UploadFileContext(ctx, api.UploadFileParameters{
				Reader: bytes.NewReader(png), FileSize: len(png), Filename: "chart.png", Title: "Chart",
				AltTxt: m.Title, Channel: id, ThreadTimestamp: ts,
			})
			return err
		})
	}()
}
