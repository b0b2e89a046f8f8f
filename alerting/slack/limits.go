package slack

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	api "github.com/slack-go/slack"
	"golang.org/x/time/rate"

	"github.com/jobwatch-hpc/jobwatch/alerting/channel"
)

// postGap is Slack's limit for one channel.
const postGap = time.Second

// A workspace may post several hundred messages a minute, and look up 50 people. A crowd gets this much of that.
const crowdPostGap, crowdLookupGap = time.Minute / 240, time.Minute / 36

// limits keeps to Slack's rates: posts by channel, and other methods over the whole workspace.
type limits struct {
	mu sync.Mutex
	// notBefore is keyed by a method, or by a channel's name or id.
	notBefore map[string]time.Time

	crowdPosts, crowdLookups *rate.Limiter
}

func newLimits() *limits {
	return &limits{
		notBefore:  map[string]time.Time{},
		crowdPosts: rate.NewLimiter(rate.Every(crowdPostGap), 50), crowdLookups: rate.NewLimiter(rate.Every(crowdLookupGap), 1),
	}
}

// awaitCrowd paces a storm's messages, so that Slack never makes an unrelated alert wait out a limit that they have used up.
func (l *limits) awaitCrowd(ctx context.Context, lookup bool) error {
	if lookup {
		if err := l.crowdLookups.Wait(ctx); err != nil {
			return err
		}
	}
	return l.crowdPosts.Wait(ctx)
}

func (l *limits) left(key string) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return time.Until(l.notBefore[key])
}

func (l *limits) hold(key string, delay time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.notBefore[key] = time.Now().Add(delay)
}

func (l *limits) awaitTurn(ctx context.Context, to string) error {
	select {
	case <-time.After(l.left("to " + to)):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// posted starts the gap under both of a channel's names.
func (l *limits) posted(name, id string) {
	if id != "" {
		l.hold("to "+name, postGap)
		l.hold("to "+id, postGap)
	}
}

// call runs a method, unless Slack has told any recipient's call of it to wait.
func (l *limits) call(method string, run func() error) error {
	if left := l.left(method); left > 0 {
		return channel.RetryAfter(fmt.Errorf("slack: %s is rate limited", method), left)
	}
	err := classify(run())
	if delay := channel.Delay(err); delay > 0 {
		l.hold(method, delay)
	}
	return err
}

// passing are the errors of the Web API that are worth a retry.
var passing = []string{
	"ratelimited", "rate_limited", "message_limit_exceeded", "internal_error", "fatal_error",
	"service_unavailable", "request_timeout", "team_added_to_org", "org_login_required",
}

var remedies = map[string]string{
	"channel_not_found":     "check the name, and invite the app if the channel is private",
	"not_in_channel":        "invite the app to the channel, or give it the scope chat:write.public",
	"is_archived":           "choose a channel that is not archived",
	"missing_scope":         "the app needs chat:write, and users:read.email unless slack.direct_messages is false",
	"invalid_auth":          "put the app's bot token in slack.token_file",
	"token_revoked":         "reinstall the app, and put its new bot token in slack.token_file",
	"messages_tab_disabled": "turn on the Messages tab under the app's App Home",
}

func classify(err error) error {
	if err == nil {
		return nil
	}
	if limited, ok := errors.AsType[*api.RateLimitedError](err); ok {
		return channel.RetryAfter(err, limited.RetryAfter)
	}
	if status, ok := errors.AsType[api.StatusCodeError](err); ok {
		return channel.HTTPFailure(err, status.Code, nil)
	}
	err = fmt.Errorf("slack: %w", err)
	refusal, ok := errors.AsType[api.SlackErrorResponse](err)
	if !ok || slices.Contains(passing, refusal.Err) {
		return err
	}
	if refusal.Err == "users_not_found" {
		err = fmt.Errorf("%w: %w", err, channel.ErrUnknownPerson)
	}
	if remedy := remedies[refusal.Err]; remedy != "" {
		err = fmt.Errorf("%w: %s", err, remedy)
	}
	return channel.Permanent(err)
}

func refusedWith(err error, codes ...string) bool {
	refusal, ok := errors.AsType[api.SlackErrorResponse](err)
	return ok && slices.Contains(codes, refusal.Err)
}
