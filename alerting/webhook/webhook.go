// Package webhook posts messages to named endpoints: as signed JSON, to a Slack incoming webhook, or to Alertmanager.
package webhook

import (
	"bytes"
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/channel"
	"github.com/jobwatch-hpc/jobwatch/alerting/message"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
)

const requestTimeout = 15 * time.Second

// The formats.
const (
	FormatJSON         = "json"
	FormatSlack        = "slack"
	FormatAlertmanager = "alertmanager"
)

// format is one sort of endpoint.
type format struct {
	// body makes a request's body, which is nil when the message means nothing to such an endpoint.
	body func(m message.Message, thread channel.Thread, now time.Time) (body any, next channel.Thread)
	can  recipient.Capabilities
}

var formats = map[string]format{
	FormatJSON:         {jsonBody, recipient.Capabilities{Program: true}},
	FormatSlack:        {slackBody, recipient.Capabilities{}},
	FormatAlertmanager: {alertmanagerBody, recipient.Capabilities{Program: true, Expires: true}},
}

// Settings describe one endpoint under "webhooks".
type Settings struct {
	// Format is one of json (the default), slack or alertmanager.
	Format string `yaml:"format"`
	// URL is the endpoint. For Alertmanager it is the base address.
	URL string `yaml:"url"`
	// URLFile holds a URL that is a secret.
	URLFile string `yaml:"url_file"`
	// SecretFile holds the key that signs each request.
	SecretFile string `yaml:"secret_file"`
}

// Can says whether a program reads the endpoint, and whether its alerts expire.
func (s Settings) Can() recipient.Capabilities { return formats[cmp.Or(s.Format, FormatJSON)].can }

// Validate says which key is wrong.
func (s Settings) Validate() error {
	switch {
	case formats[cmp.Or(s.Format, FormatJSON)].body == nil:
		return fmt.Errorf("format: %q must be json, slack or alertmanager", s.Format)
	case (s.URL == "") == (s.URLFile == ""):
		return errors.New("give either url or url_file")
	case s.URL != "" && !channel.IsWebAddress(s.URL):
		return errors.New("url must be an http:// or https:// address")
	}
	return nil
}

// Endpoint is one webhook. Its errors never show its URL, which may be a secret.
type Endpoint struct {
	name, format, url, secret string
	client                    *http.Client
}

// New reads the endpoint's files.
func New(name string, s Settings) (*Endpoint, error) {
	key := "webhooks." + name
	if err := s.Validate(); err != nil {
		return nil, fmt.Errorf("%s: %w", key, err)
	}
	e := &Endpoint{name: name, format: cmp.Or(s.Format, FormatJSON), url: s.URL, client: &http.Client{
		Timeout: requestTimeout,
		// Following a redirect would turn the POST into a GET, and lose the alert without a sign.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	var err error
	if s.URLFile != "" {
		if e.url, err = channel.ReadSecret(key+".url_file", s.URLFile); err != nil {
			return nil, err
		}
		if !channel.IsWebAddress(e.url) {
			return nil, fmt.Errorf("%s.url_file: %s must hold an http:// or https:// address", key, s.URLFile)
		}
	}
	if s.SecretFile != "" {
		if e.secret, err = channel.ReadSecret(key+".secret_file", s.SecretFile); err != nil {
			return nil, err
		}
	}
	if e.format == FormatAlertmanager {
		e.url = strings.TrimSuffix(strings.TrimRight(e.url, "/"), alertsPath) + alertsPath
	}
	return e, nil
}

// Send posts one message.
func (e *Endpoint) Send(ctx context.Context, m message.Message, thread channel.Thread) (channel.Thread, error) {
	body, next := formats[e.format].body(m, thread, time.Now())
	if body == nil {
		return thread, nil
	}
	content, err := json.Marshal(body)
	if err != nil {
		return thread, channel.Permanent(err)
	}
	header := http.Header{"Content-Type": {"application/json"}, "X-Jobwatch-Delivery": {m.Delivery.ID}}
	if e.secret != "" {
		timestamp := strconv.FormatInt(time.Now().Unix(), 10)
		mac := hmac.New(sha256.New, []byte(e.secret))
		mac.Write([]byte(timestamp + "."))
		mac.Write(content)
		header.Set("X-Jobwatch-Timestamp", timestamp)
		header.Set("X-Jobwatch-Signature", fmt.Sprintf("sha256=%x", mac.Sum(nil)))
	}
	if _, err := e.request(ctx, http.MethodPost, header, content); err != nil {
		return thread, err
	}
	return next, nil
}

// Check posts no alerts to Alertmanager. Any other endpoint only has to answer, since a POST would notify somebody.
func (e *Endpoint) Check(ctx context.Context) error {
	if e.format == FormatAlertmanager {
		_, err := e.request(ctx, http.MethodPost, http.Header{"Content-Type": {"application/json"}}, []byte("[]"))
		return err
	}
	if answered, err := e.request(ctx, http.MethodHead, http.Header{}, nil); !answered {
		return err
	}
	return nil
}

func (e *Endpoint) request(ctx context.Context, method string, header http.Header, body []byte) (answered bool, err error) {
	request, err := http.NewRequestWithContext(ctx, method, e.url, bytes.NewReader(body))
	if err != nil {
		return false, channel.Permanent(e.describe(err))
	}
	request.Header = header
	request.Header.Set("User-Agent", "jobwatch")
	response, err := e.client.Do(request)
	if err != nil {
		return false, e.describe(err)
	}
	defer response.Body.Close()
	answer, _ := io.ReadAll(io.LimitReader(response.Body, 4<<10))
	if response.StatusCode/100 == 2 {
		return true, nil
	}
	// Error pages often repeat the path that was asked for.
	reason := strings.TrimSpace(string(answer))
	for _, part := range []string{request.URL.RequestURI(), request.URL.Path} {
		if len(part) > 1 {
			reason = strings.ReplaceAll(reason, part, "…")
		}
	}
	err = e.describe(fmt.Errorf("HTTP %d %.120q", response.StatusCode, reason))
	return true, channel.HTTPFailure(err, response.StatusCode, response.Header)
}

func (e *Endpoint) describe(err error) error {
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err
	}
	return fmt.Errorf("webhook %s: %w", e.name, err)
}

// Endpoints is the channel that finds each recipient by name.
type Endpoints map[string]*Endpoint

// Send posts to the endpoint that the delivery names.
func (all Endpoints) Send(ctx context.Context, m message.Message, thread channel.Thread) (channel.Thread, error) {
	e := all[m.Delivery.To]
	if e == nil {
		return thread, channel.Permanent(fmt.Errorf("no webhook is named %.80q: add it under webhooks", m.Delivery.To))
	}
	return e.Send(ctx, m, thread)
}

// Check checks every endpoint.
func (all Endpoints) Check(ctx context.Context) error {
	var failures []error
	for _, e := range all {
		failures = append(failures, e.Check(ctx))
	}
	return errors.Join(failures...)
}
