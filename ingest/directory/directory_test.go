package directory

import (
	"context"
	"net/mail"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

var outputs = []struct{ name, output, address, problem string }{
	{"plain", "ann@example.org\n", "ann@example.org", ""},
	{"plain, with a name", "Ann A <ann@example.org>", "ann@example.org", ""},
	{"getent", "ann:x:1001:100:Ann,,,ann@example.org:/home/ann:/bin/sh\n", "ann@example.org", ""},
	{"a key and a value", "mail=ann@example.org\n", "ann@example.org", ""},
	{"in quotes", "mail = 'ann.o'neil@example.org'\n", "ann.o'neil@example.org", ""},
	{"a Python list", "['ann@example.org', 'a@example.org']\n", "ann@example.org", ""},
	{"in brackets", "Ann A (ann@example.org)\n", "ann@example.org", ""},
	{"nothing", "", "", ""},
	{"words", "no such user\n", "", ""},
	{"aliases", "dn: uid=ann\nmail: ann@example.org\nmail: a@example.org\n", "ann@example.org", ""},
	{"folded", "dn: uid=ann\nmail: ann@exam\n ple.org\n\n", "ann@example.org", ""},
	{"base64", "dn:: dWlkPWFubg==\nmail:: YW5uQGV4YW1w\n bGUub3Jn\n", "ann@example.org", ""},
	{"case and options", "DN: uid=ann\nMail;x-work: ann@example.org\n", "ann@example.org", ""},
	{"other attributes", "dn: mail=x@example.org\nmanager: boss@example.org\nmailHost: a@example.org\n", "", ""},
	{"a fold that looks like an attribute", "dn: uid=ann\ndescription: see\n mail: boss@example.org\n", "", ""},
	{"only comments", "# extended LDIF\n# filter: (|(uid=ann)\n ann@example.org )\n\nsearch: 2\nresult: 0 Success\n", "", ""},
	{"two people", "dn: uid=ann,ou=a\nmail: a@example.org\n\ndn: uid=ann,ou=b\nmail: b@example.org\n", "", "more than one entry"},
	{"no address", "dn: uid=ann\nmail: none\n", "", "is not a mail address"},
	{"a file", "dn: uid=ann\nmail:< file:///etc/hostname\n", "", "is not a mail address"},
	{"bad base64", "dn: uid=ann\nmail:: ?\n", "", "base64"},
}

func TestOutputIsReadHoweverItWasSaved(t *testing.T) {
	for _, c := range outputs {
		for _, output := range []string{c.output, "\ufeff" + c.output, strings.ReplaceAll(c.output, "\n", "\r\n"), strings.TrimSpace(c.output)} {
			address, err := readAddress(output, "mail")
			if address != c.address || (err == nil) != (c.problem == "") || err != nil && !strings.Contains(err.Error(), c.problem) {
				t.Errorf("%s: %q gave %q, %v", c.name, output, address, err)
			}
		}
	}
}

func FuzzOutputGivesOneAddressOrNone(f *testing.F) {
	for _, c := range outputs {
		f.Add(c.output)
	}
	f.Fuzz(func(t *testing.T, output string) {
		address, _ := readAddress(output, "mail")
		if parsed, err := mail.ParseAddress(address); address != "" && (err != nil || parsed.Address != address || strings.ContainsAny(address, "\r\n,")) {
			t.Errorf("got %q", address)
		}
	})
}

func with(command ...string) Directory {
	d := Directory{Settings: DefaultSettings()}
	d.Command = command
	return d
}

func TestOnlyAPlainNameReachesTheCommand(t *testing.T) {
	d := with("echo", "{user}@example.org")
	for user, want := range map[string][]string{
		"ann.b-c_1": {"ann.b-c_1@example.org"}, "-n": nil, "*": nil, "a)(uid=b": nil, "a,ou=b": nil, `a\2a`: nil, "a b": nil, "a\n": nil, "$HOME": nil, "../a": nil,
	} {
		if answers, err := d.Ask(t.Context(), event.Question{User: user}); err != nil || !slices.Equal(answers[0].Values, want) {
			t.Errorf("%q gave %v, %v", user, answers, err)
		}
	}
}

func TestAnAnswerCountsThoughTheCommandLeavesAProcess(t *testing.T) {
	answers, err := with("sh", "-c", `sleep 2 & echo "$0@example.org"`, "{user}").Ask(t.Context(), event.Question{User: "ann"})
	if err != nil || !slices.Equal(answers[0].Values, []string{"ann@example.org"}) {
		t.Errorf("got %v, %v", answers, err)
	}
}

func TestAFailureIsNoAnswer(t *testing.T) {
	slow, missing := with("sleep", "{user}"), with("false", "{user}")
	slow.Timeout, missing.NotFound = 50*time.Millisecond, []int{1}
	for problem, d := range map[string]Directory{
		"gave no answer": slow, "exit status 1": with("false", "{user}"), "no such file": with("/absent/program", "{user}"),
		"more than 1 MiB": with("seq", "{user}000"), "": missing,
	} {
		answers, err := d.Ask(t.Context(), event.Question{User: "600"})
		if failed := problem != ""; answers[0].Failed != failed || answers[0].Values != nil || failed && !strings.Contains(err.Error(), problem) {
			t.Errorf("%v gave %v, %v", d.Command, answers, err)
		}
	}
}

func TestCoordinatorsAddressesComeBeforeTheirNames(t *testing.T) {
	d := with("echo", "{user}@example.org")
	d.Coordinators = func(context.Context, string) ([]string, error) { return []string{"ann", "bob"}, nil }
	answers, err := d.Ask(t.Context(), event.Question{Account: "vision"})
	if err != nil || len(answers) != 3 || answers[1].Values[0] != "bob@example.org" || answers[2].Account != "vision" {
		t.Errorf("got %v, %v", answers, err)
	}
}
