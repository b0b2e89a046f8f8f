// Package channel is the contract between the courier and the ways of sending a message.
package channel

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/message"
)

// Channel sends messages of one sort. It is safe for concurrent use.
type Channel interface {
	// Send tries once, and stops when ctx does. It is given the thread that it last returned for this
	// recipient and incident. An error is worth a retry unless it is Permanent.
	Send(ctx context.Context, m message.Message, thread Thread) (Thread, error)
	// Check tests the settings as far as it can without telling anybody anything.
	Check(ctx context.Context) error
}

// Set holds the configured channels by name, such as recipient.ChannelEmail.
type Set map[string]Channel

// Thread is what a channel must remember of its first message about an incident. It is empty before that.
type Thread map[string]string

// ErrStale is wrapped in the error of a message that arrived, when its thread's first message is yet to be edited.
var ErrStale = errors.New("sent, but the thread's first message is out of date")

// ErrUnknownPerson is wrapped in the error of a message to someone who has no account on the channel.
var ErrUnknownPerson = errors.New("nobody there has this address")

// ErrLimited is wrapped in the error of a Check that finds the channel working, but unable to do all that the settings ask.
var ErrLimited = errors.New("works in part")

type failure struct {
	error
	permanent bool
	after     time.Duration
}

func (f *failure) Unwrap() error { return f.error }

// Permanent marks a failure that no retry can mend.
func Permanent(err error) error { return &failure{error: err, permanent: true} }

// RetryAfter marks a failure that must not be retried before a delay has passed.
func RetryAfter(err error, delay time.Duration) error { return &failure{error: err, after: delay} }

// IsPermanent reports whether err was marked by Permanent.
func IsPermanent(err error) bool {
	f, ok := errors.AsType[*failure](err)
	return ok && f.permanent
}

// Delay is the least time to wait before a retry.
func Delay(err error) time.Duration {
	if f, ok := errors.AsType[*failure](err); ok {
		return f.after
	}
	return 0
}

// HTTPFailure marks err by the status and Retry-After header of the response that caused it.
func HTTPFailure(err error, status int, header http.Header) error {
	if status < 500 && status != http.StatusTooManyRequests && status != http.StatusRequestTimeout {
		return Permanent(err)
	}
	after := header.Get("Retry-After")
	if seconds, bad := strconv.ParseUint(after, 10, 32); bad == nil {
		return RetryAfter(err, time.Duration(seconds)*time.Second)
	}
	if at, bad := http.ParseTime(after); bad == nil {
		return RetryAfter(err, time.Until(at))
	}
	return err
}

// ReadSecret reads a file that holds one value. The key is its setting, for errors.
func ReadSecret(key, path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", fmt.Errorf("%s: %w", key, err)
	}
	defer f.Close()
	const limit = 16 << 10
	content, err := io.ReadAll(io.LimitReader(f, limit))
	if err != nil {
		return "", fmt.Errorf("%s: %w", key, err)
	}
	secret := strings.TrimSpace(strings.TrimPrefix(string(content), "\ufeff"))
	if secret == "" || len(content) == limit || strings.ContainsAny(secret, "\r\n\x00") {
		return "", fmt.Errorf("%s: %s must hold one line of text, and nothing else", key, path)
	}
	return secret, nil
}

// IsWebAddress reports whether s is a whole http or https URL.
func IsWebAddress(s string) bool {
	u, err := url.Parse(s)
	return err == nil && u.Hostname() != "" && (u.Scheme == "http" || u.Scheme == "https")
}
