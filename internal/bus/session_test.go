package bus

import (
	"bufio"
	"context"
	"slices"
	"strings"
	"testing"

	"golang.org/x/time/rate"
)

// converse plays a node's side of a connection, and returns what was stored and what was answered.
func converse(said string) (stored []string, answered string) {
	var out strings.Builder
	(&session{
		in: bufio.NewReaderSize(strings.NewReader(said), maxLineBytes), out: &out, subjects: []string{"own"},
		limit: rate.NewLimiter(rate.Inf, 0), tokenValid: func() bool { return true },
		store: func(subject, id string, payload []byte) []byte {
			stored = append(stored, subject+"|"+id+"|"+string(payload))
			return []byte("ok")
		},
	}).serve(context.Background())
	_, answered, _ = strings.Cut(out.String(), "\r\n")
	return stored, answered
}

const ownMessage = "HPUB own _INBOX.a.1 48 50\r\nNATS/1.0\r\nNats-Rollup: all\r\nNats-Msg-Id: abc\r\n\r\nhi\r\n"

func TestASessionPassesOnOnlyTheIDAndThePayload(t *testing.T) {
	stored, answered := converse("CONNECT {}\r\nPING\r\nSUB _INBOX.a.* 7\r\n" + ownMessage)
	want(t, append(stored, answered), "own|abc|hi", "PONG\r\nMSG _INBOX.a.1 7 2\r\nok\r\n")
}

func TestASessionEndsAtWhatIsNotNATSOrIsOverTheLimits(t *testing.T) {
	for _, said := range []string{
		"GET / HTTP/1.1\r\n", "PUB own 9999999\r\n", "PUB own -1\r\n", "HPUB own 5 2\r\nhi\r\n", "PUB\r\n", strings.Repeat("x", 5000),
	} {
		if stored, answered := converse(said + ownMessage); len(stored) > 0 || answered != "" {
			t.Errorf("after %.30q: stored %q, and answered %q", said, stored, answered)
		}
	}
}

func FuzzSession(f *testing.F) {
	f.Add("SUB _INBOX.a.* 7\r\n" + ownMessage + "PUB other 2\r\nhi\r\n")
	f.Fuzz(func(t *testing.T, said string) {
		if stored, _ := converse(said); slices.ContainsFunc(stored, func(m string) bool { return !strings.HasPrefix(m, "own|") }) {
			t.Errorf("stored %q", stored)
		}
	})
}
