// Package directory looks people up: a user's mail address with the site's own command, and an account's coordinators in Slurm.
package directory

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest/tool"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const (
	placeholder = "{user}"
	// maxOutput leaves room for an entry with a photograph.
	maxOutput = 1 << 20
	// A failure is asked about again after retryFailed, and a user with no address after retryMissing at the latest.
	retryFailed, retryMissing = time.Minute, 10 * time.Minute
)

// Settings are the keys under "directory".
type Settings struct {
	// Command is a program and its arguments, in which {user} stands for a user's name. It prints LDIF, or the address. No shell reads it.
	Command []string `yaml:"command"`
	// Attribute holds the address in LDIF.
	Attribute string `yaml:"attribute"`
	// NotFound lists the exit statuses that mean that there is no such user. Any other but 0 is a failure.
	NotFound []int `yaml:"not_found"`
	// Timeout is how long the command may take.
	Timeout time.Duration `yaml:"timeout"`
	// Refresh is how long an address, or an account's list of coordinators, is used before it is looked up again.
	Refresh time.Duration `yaml:"refresh"`
}

// DefaultSettings look no address up.
func DefaultSettings() Settings {
	return Settings{Attribute: "mail", Timeout: 10 * time.Second, Refresh: time.Hour}
}

var attributeName = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9-]*$`)

// Validate refuses a command that could not tell one user from another.
func (s Settings) Validate() error {
	namesUser := func(word string) bool { return strings.Contains(word, placeholder) }
	switch {
	case len(s.Command) > 0 && (namesUser(s.Command[0]) || !slices.ContainsFunc(s.Command, namesUser)):
		return errors.New(`command must be a program and then its arguments, one of which has {user}, as in [ldapsearch, -xLLL, "(uid={user})", mail]`)
	case len(s.Command) == 0 && (len(s.NotFound) > 0 || s.Attribute != DefaultSettings().Attribute):
		return errors.New("attribute and not_found need a command")
	case !attributeName.MatchString(s.Attribute):
		return errors.New("attribute must be one name, such as mail")
	case slices.ContainsFunc(s.NotFound, func(status int) bool { return status < 1 || status > 255 }):
		return errors.New("not_found lists exit statuses, from 1 to 255")
	case s.Timeout <= 0 || s.Timeout > time.Minute:
		return errors.New("timeout must be over 0, and at most 1m")
	case s.Refresh < time.Second:
		return errors.New("refresh must be at least 1s")
	}
	return nil
}

// Lasts is how long an answer holds before its question is asked again.
func (s Settings) Lasts(a event.Answer) time.Duration {
	switch {
	case a.Failed:
		return min(s.Refresh, retryFailed)
	case a.User != "" && len(a.Values) == 0:
		return min(s.Refresh, retryMissing)
	}
	return s.Refresh
}

// Directory answers questions. It keeps nothing, and serves any number of goroutines.
type Directory struct {
	Settings
	// Coordinators names an account's.
	Coordinators func(ctx context.Context, account string) ([]string, error)
}

// Ask returns the answer, marked as failed if there is an error. An account's comes after
// those about its coordinators, so that none of them is mailed at a guessed address in between.
func (d Directory) Ask(ctx context.Context, q event.Question) (answers event.Answers, err error) {
	if q.User != "" {
		values, err := d.address(ctx, q.User)
		return event.Answers{{Question: q, Values: values, Failed: err != nil}}, err
	}
	users, err := d.Coordinators(ctx, q.Account)
	if err != nil {
		return event.Answers{{Question: q, Failed: true}}, err
	}
	for i := 0; i < len(users) && len(d.Command) > 0; i++ {
		answer := event.Answer{Question: event.Question{User: users[i]}}
		// A directory that is down is waited for once.
		if !errors.Is(err, context.DeadlineExceeded) {
			var failure error
			answer.Values, failure = d.address(ctx, users[i])
			answer.Failed, err = failure != nil, errors.Join(err, failure)
		} else {
			answer.Failed = true
		}
		answers = append(answers, answer)
	}
	return append(answers, event.Answer{Question: q, Values: users}), err
}

// plainName matches the names that mean nothing else as an argument, in an LDAP filter or in a DN.
var plainName = regexp.MustCompile(`^[\pL\pN_][\pL\pN_.@-]*$`)

// address returns the user's one address, or none. A name that is not plain has none.
func (d Directory) address(ctx context.Context, user string) (found []string, err error) {
	if len(user) > 256 || !plainName.MatchString(user) {
		return nil, nil
	}
	command := tool.Command{Path: d.Command[0], Timeout: d.Timeout}
	for _, word := range d.Command[1:] {
		command.Args = append(command.Args, strings.ReplaceAll(word, placeholder, user))
	}
	var address string
	_, err = command.Stream(ctx, func(r io.Reader) error {
		output, err := io.ReadAll(io.LimitReader(r, maxOutput+1))
		if len(output) > maxOutput {
			return errors.New("it printed more than 1 MiB")
		}
		if err == nil {
			address, err = readAddress(string(output), d.Attribute)
		}
		return err
	})
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && slices.Contains(d.NotFound, exit.ExitCode()) {
		return nil, nil
	} else if err != nil && (address == "" || !errors.Is(err, exec.ErrWaitDelay)) {
		// With ErrWaitDelay it succeeded, and left a process that holds its output, as ssh's ControlPersist does.
		return nil, fmt.Errorf("looking up %s: %w", user, err)
	} else if address == "" {
		return nil, nil
	}
	return []string{address}, nil
}
