package bus

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// The limits of one fetch.
const (
	fetchMessages = 1024
	fetchBytes    = 1 << 20
)

// stored is a message as a stream holds it.
type stored struct {
	Position
	subject string
	data    []byte
	// senders, unless nil, are the nodes whose parts of a bundle are wanted.
	senders map[string]bool
}

// Position is the last message that was read from a stream.
type Position struct {
	Sequence uint64    `json:"sequence"`
	Stored   time.Time `json:"stored"`
}

// cursor reads one stream with batched direct gets. Unlike a consumer it leaves no state on the
// server and needs no acknowledgements, and it learns in the same round trip that it has read all.
type cursor struct {
	bus    *Bus
	stream string
	filter string
	// senders is passed on to each message.
	senders map[string]bool
	// The next fetch starts at the sequence next or, while that is zero, at the time from.
	next uint64
	from time.Time

	buffer []stored
	// drained is set when the last fetch reached the end of the stream.
	drained bool
}

type directGet struct {
	Sequence uint64    `json:"seq,omitempty"`
	From     time.Time `json:"start_time,omitzero"`
	Filter   string    `json:"next_by_subj"`
	Batch    int       `json:"batch"`
	MaxBytes int       `json:"max_bytes"`
}

// filtered reports whether the cursor skips some subjects.
func (c *cursor) filtered() bool { return !strings.HasSuffix(c.filter, ">") }

// fill fetches more messages into the empty buffer.
func (c *cursor) fill(ctx context.Context) error {
	if err := c.bus.retryRead(ctx, c.fetch); err != nil {
		return fmt.Errorf("reading stream %s: %w", c.stream, err)
	}
	return nil
}

func (c *cursor) fetch(ctx context.Context) error {
	// Any replica may answer a direct get, and only the leader knows where the stream ends.
	var end uint64
	if c.bus.replicas > 1 && c.next > 0 && !c.filtered() {
		stream, err := c.bus.js.Stream(ctx, c.stream)
		if err != nil {
			return err
		}
		if state := stream.CachedInfo().State; state.Msgs > 0 {
			end = state.LastSeq
		}
		if end < c.next {
			c.drained = true
			return nil
		}
	}
	request := directGet{Sequence: c.next, Filter: c.filter, Batch: fetchMessages, MaxBytes: fetchBytes}
	if c.next == 0 {
		request.From = c.from
	}
	messages, drained, err := c.get(ctx, request)
	if err != nil {
		return err
	}
	if len(messages) == 0 && end > 0 {
		if err := c.confirmEnd(ctx); err != nil {
			return err
		}
		c.next = end + 1
	}
	if len(messages) > 0 {
		c.next = messages[len(messages)-1].Sequence + 1
	}
	c.buffer, c.drained = messages, drained && (end == 0 || c.next > end)
	return nil
}

const codeNoMessage jetstream.ErrorCode = 10037

// confirmEnd asks the leader whether a replica that has no more is right, as it is when the last messages have expired.
func (c *cursor) confirmEnd(ctx context.Context) error {
	_, err := c.bus.apiRequest(ctx, "$JS.API.STREAM.MSG.GET."+c.stream, fmt.Appendf(nil, `{"seq":%d,"next_by_subj":%q}`, c.next, c.filter))
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok && refusal.ErrorCode == codeNoMessage {
		return nil
	}
	return cmp.Or(err, fmt.Errorf("a replica has not reached message %d", c.next))
}

// get returns the messages that come without a gap before ctx ends.
func (c *cursor) get(ctx context.Context, request directGet) (messages []stored, drained bool, err error) {
	body, err := json.Marshal(request)
	if err != nil {
		return nil, false, err
	}
	replies := make(chan *nats.Msg, request.Batch+1)
	sub, err := c.bus.conn.ChanSubscribe(c.bus.conn.NewInbox(), replies)
	if err != nil {
		return nil, false, err
	}
	defer func() { _ = sub.Unsubscribe() }() // It fails only on a closed connection.
	if err := c.bus.conn.PublishRequest("$JS.API.DIRECT.GET."+c.stream, sub.Subject, body); err != nil {
		return nil, false, err
	}
	for previous := uint64(0); ; {
		select {
		case <-ctx.Done():
			if len(messages) > 0 {
				return messages, false, nil
			}
			return nil, false, ctx.Err()
		case reply := <-replies:
			// Replies are lost when a connection between servers breaks. Each names the one before it.
			if before := lastHeader(reply, jetstream.LastSequenceHeader); before != "" && before != strconv.FormatUint(previous, 10) {
				return nil, false, errors.New("a part of the answer was lost")
			}
			if len(reply.Header[jetstream.SequenceHeader]) > 0 {
				messages = append(messages, parseStored(reply))
				previous = messages[len(messages)-1].Sequence
				continue
			}
			switch status := reply.Header.Get("Status"); status {
			case "204":
				return messages, reply.Header.Get("Nats-Num-Pending") == "0", nil
			case "404":
				return nil, true, nil
			default:
				return nil, false, fmt.Errorf("the stream does not answer (status %s %s)", status, reply.Header.Get("Description"))
			}
		}
	}
}

// lastHeader is the server's own, which it adds after any that the sender set.
func lastHeader(reply *nats.Msg, name string) string {
	if values := reply.Header[name]; len(values) > 0 {
		return values[len(values)-1]
	}
	return ""
}

func parseStored(reply *nats.Msg) stored {
	m := stored{subject: lastHeader(reply, jetstream.SubjectHeader), data: reply.Data}
	m.Sequence, _ = strconv.ParseUint(lastHeader(reply, jetstream.SequenceHeader), 10, 64)
	m.Stored, _ = time.Parse(time.RFC3339Nano, lastHeader(reply, jetstream.TimeStampHeaer))
	return m
}

// seek moves to just after a saved position. A crash can lose the tail of a sample stream, whose sequence numbers are
// then reused. So seek trusts the number only if the same message is still there, and otherwise goes by time.
func (c *cursor) seek(ctx context.Context, p Position) error {
	c.next = 1
	if p.Stored.IsZero() {
		return nil
	}
	return c.bus.retryRead(ctx, func(ctx context.Context) error {
		found, _, err := c.get(ctx, directGet{Sequence: max(p.Sequence, 1), Filter: c.filter, Batch: 1, MaxBytes: 1})
		if len(found) == 1 && found[0].Sequence == p.Sequence && found[0].Stored.Equal(p.Stored) {
			c.next = p.Sequence + 1
		} else {
			c.next, c.from = 0, p.Stored.Add(time.Nanosecond)
		}
		return err
	})
}

func (c *cursor) pop() stored {
	m := c.buffer[0]
	m.senders = c.senders
	c.buffer[0], c.buffer = stored{}, c.buffer[1:]
	return m
}

// earliest returns the cursor whose next message was stored first, or nil if all are at their stream's end.
func earliest(ctx context.Context, cursors []*cursor) (*cursor, error) {
	var first *cursor
	for _, c := range cursors {
		for len(c.buffer) == 0 && !c.drained {
			if err := c.fill(ctx); err != nil {
				return nil, err
			}
		}
		if len(c.buffer) > 0 && (first == nil || c.buffer[0].Stored.Before(first.buffer[0].Stored)) {
			first = c
		}
	}
	return first, nil
}
