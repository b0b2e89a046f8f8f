package bus

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/time/rate"
)

// maxPayloadBytes is the limit that NATS has by default.
const maxPayloadBytes = 1 << 20

// session is the server's end of a node's connection. It implements the part of the NATS protocol that publishing needs,
// and forwards only the node's own subjects. So a node has the same rights with embedded and external NATS,
// needs no account there, and costs one goroutine.
type session struct {
	in       *bufio.Reader
	out      io.Writer
	subjects []string
	limit    *rate.Limiter
	// tokenValid reports whether the node's token is still good.
	tokenValid func() bool
	store      func(subject, id string, payload []byte) (answer []byte)
	// inbox is the number of the subscription on which the node expects answers.
	inbox string
	// answered is when the node's last message was dealt with.
	answered time.Time
}

var errProtocol = errors.New("not understood")

// serve returns when the connection ends, the token is revoked, or the node breaks the protocol.
func (s *session) serve(ctx context.Context) {
	_, err := fmt.Fprintf(s.out, "INFO {\"server_id\":\"jobwatch\",\"proto\":1,\"headers\":true,\"max_payload\":%d}\r\n", maxPayloadBytes)
	for err == nil {
		var line []byte
		if line, err = s.in.ReadSlice('\n'); err != nil {
			return
		}
		if s.canWait(line) {
			time.Sleep(untilNext(time.Now(), batchPeriod))
		}
		if !s.tokenValid() {
			return
		}
		err = s.handle(ctx, strings.Fields(string(line)))
	}
}

// canWait reports whether a line starts a message of samples, from a node that is not working off a backlog.
func (s *session) canWait(line []byte) bool {
	return bytes.Contains(line, []byte(".samples.")) && time.Since(s.answered) > backlogGap
}

func (s *session) handle(ctx context.Context, words []string) (err error) {
	if err := s.limit.WaitN(ctx, maxLineBytes); err != nil || len(words) == 0 {
		return err
	}
	switch verb, arguments, count := words[0], words[1:], len(words)-1; {
	case verb == "CONNECT" || verb == "PONG" || verb == "UNSUB":
	case verb == "PING":
		_, err = io.WriteString(s.out, "PONG\r\n")
	case verb == "SUB" && count >= 2 && strings.HasPrefix(arguments[0], nats.InboxPrefix):
		s.inbox = arguments[count-1]
	case verb == "SUB" && count >= 2:
		err = s.refuse("Subscription", arguments[0])
	case verb == "PUB" && count >= 2:
		err = s.publish(ctx, arguments[:count-1], "0", arguments[count-1])
	case verb == "HPUB" && count >= 3:
		err = s.publish(ctx, arguments[:count-2], arguments[count-2], arguments[count-1])
	default:
		err = errProtocol
	}
	return err
}

func (s *session) refuse(what, subject string) error {
	_, err := fmt.Fprintf(s.out, "-ERR 'Permissions Violation for %s to %q'\r\n", what, subject)
	return err
}

// publish reads a message that goes to a subject and, if there is a second, is answered on that.
func (s *session) publish(ctx context.Context, subjects []string, headerSize, totalSize string) error {
	head, headErr := strconv.Atoi(headerSize)
	total, totalErr := strconv.Atoi(totalSize)
	if headErr != nil || totalErr != nil || head < 0 || head > min(total, maxLineBytes) || total > maxPayloadBytes {
		return errProtocol
	}
	if err := s.limit.WaitN(ctx, total); err != nil {
		return err
	}
	message := make([]byte, total+len("\r\n"))
	if _, err := io.ReadFull(s.in, message); err != nil {
		return err
	}
	if !slices.Contains(s.subjects, subjects[0]) {
		return s.refuse("Publish", subjects[0])
	}
	_, id, _ := strings.Cut(string(message[:head]), "\r\n"+jetstream.MsgIDHeader+": ")
	id, _, _ = strings.Cut(id, "\r")
	answer := s.store(subjects[0], id, message[head:total])
	s.answered = time.Now()
	if len(subjects) < 2 {
		return nil
	}
	_, err := fmt.Fprintf(s.out, "MSG %s %s %d\r\n%s\r\n", subjects[1], s.inbox, len(answer), answer)
	return err
}
