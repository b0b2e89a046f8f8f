package bus

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/time/rate"
)

// TunnelPath is where a server's HTTP address turns a node's connection into one that speaks NATS.
const TunnelPath = "/bus"

const (
	tunnelProtocol = "jobwatch-nats"
	clusterHeader  = "Jobwatch-Cluster"
	nodeHeader     = "Jobwatch-Node"
	// levelHeader says which events the server knows. Releases that know no processes, stacks or found metrics send none.
	levelHeader, level = "Jobwatch-Level", "2"

	// A node that sends more than nodeBytesPerSecond is slowed down.
	nodeBytesPerSecond = 4 << 20
	maxLineBytes       = 1 << 10
	// nodeSlots is how many of the nodes' requests may be in flight to NATS at once.
	nodeSlots = 128
	// maxUnsentLooks is how many requests may wait for a node that is not reading.
	maxUnsentLooks = 256
)

// NodeIdentity is whom a node's token stands for. An empty Cluster is the server's own.
type NodeIdentity struct{ Cluster, Node string }

// Authenticator checks a node's token. It returns an error for any other token, and one that wraps
// context.DeadlineExceeded when it could not find out.
type Authenticator func(token string) (NodeIdentity, error)

// SetAuthenticator lets nodes in. Until it is called, none can connect. It is asked again every 30 s.
func (b *Bus) SetAuthenticator(a Authenticator) { b.authenticator.Store(&a) }

var errNotReady = errors.New("the server is not ready")

func (b *Bus) identify(token string) (NodeIdentity, error) {
	authenticate, defaultCluster := b.authenticator.Load(), b.defaultCluster.Load()
	if authenticate == nil || defaultCluster == nil || !b.Connected() {
		return NodeIdentity{}, errNotReady
	}
	who, err := (*authenticate)(token)
	if err == nil && who.Node == "" {
		err = errors.New("the token is not a node's")
	}
	who.Cluster = cmp.Or(who.Cluster, *defaultCluster)
	return who, err
}

// ServeHTTP answers on TunnelPath.
func (b *Bus) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	token := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
	who, err := b.identify(token)
	switch {
	case errors.Is(err, errNotReady) || errors.Is(err, context.DeadlineExceeded):
		http.Error(w, "the server cannot store events now", http.StatusServiceUnavailable)
		return
	case err != nil:
		http.Error(w, "a valid node's token is needed", http.StatusUnauthorized)
		return
	case !strings.EqualFold(r.Header.Get("Upgrade"), tunnelProtocol):
		http.Error(w, "a proxy in front of jobwatch must pass the Upgrade header on", http.StatusUpgradeRequired)
		return
	}
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		http.Error(w, "the connection cannot be upgraded", http.StatusHTTPVersionNotSupported)
		return
	}
	// A connection that has already failed ends the session at its first read.
	_ = conn.SetDeadline(time.Time{})
	fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\n%s: %s\r\n%s: %s\r\n%s: %s\r\n\r\n",
		tunnelProtocol, clusterHeader, url.QueryEscape(who.Cluster), nodeHeader, url.QueryEscape(who.Node), levelHeader, level)

	// The first recheck is at a random time, so that nodes that connected together are not all checked together.
	recheck := 3 * b.leaseTTL
	from, checked := sender(who.Node), time.Now().Add(-rand.N(recheck))
	s := &session{
		in: bufio.NewReaderSize(conn, maxLineBytes), out: conn, store: b.forward, node: who.Node, bundler: b.bundlerOf(who),
		limit: rate.NewLimiter(nodeBytesPerSecond, 4*nodeBytesPerSecond),
		subjects: []string{
			samplesSubject(who.Cluster, partition(who.Node), from, devicesClass),
			samplesSubject(who.Cluster, partition(who.Node), from, stepsClass), factsSubject(who.Cluster, from),
		},
		tokenValid: func() bool {
			var err error
			if time.Since(checked) >= recheck {
				// If no slot comes free, the check is left to the next message. Disconnecting would only add to the overload.
				b.withSlot(func(context.Context) {
					checked = time.Now()
					_, err = b.identify(token)
				})
			}
			return err == nil
		},
	}
	// The session runs in its own goroutine, so that the HTTP request's buffers are freed. That matters with thousands of nodes.
	go func() {
		defer conn.Close()
		defer context.AfterFunc(b.life, func() { conn.Close() })()
		defer b.listeners.add(who, s.ask)()
		s.serve(b.life)
	}()
}

// forward stores a node's message, and returns JetStream's answer. Only the subject, the id and the payload are passed on.
// It times out before the node does, so the node gets an answer and knows that its connection works.
func (b *Bus) forward(subject, id string, payload []byte) []byte {
	var answer *nats.Msg
	b.withSlot(func(ctx context.Context) {
		answer, _ = b.conn.RequestMsgWithContext(ctx, &nats.Msg{Subject: subject, Header: nats.Header{jetstream.MsgIDHeader: {id}}, Data: payload})
	})
	if answer == nil {
		return []byte(`{"error":{"code":503,"description":"the server cannot store events now"}}`)
	}
	return answer.Data
}

// withSlot runs a node's request once a slot is free, or drops it after a timeout. Leases, ticks and the API share the
// connection to NATS, and must not queue there behind thousands of nodes.
func (b *Bus) withSlot(request func(context.Context)) {
	ctx, cancel := context.WithTimeout(context.Background(), requestTimeout*3/4)
	defer cancel()
	select {
	case b.nodeSlots <- struct{}{}:
		request(ctx)
		<-b.nodeSlots
	case <-ctx.Done():
	}
}

// maxPayloadBytes is the limit that NATS has by default.
const maxPayloadBytes = 1 << 20

// session is the server's end of a node's connection. It implements the part of the NATS protocol that publishing and looks need,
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
	// bundler, if there is one, takes the node's steps.
	bundler *bundler
	node    string
	// inbox is the number of the subscription on which the node expects answers.
	inbox string
	// looks is the number of its subscription to looks. An older agent has none.
	looks  atomic.Pointer[string]
	unsent atomic.Int32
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
		if !s.tokenValid() {
			return
		}
		err = s.handle(ctx, strings.Fields(string(line)))
	}
}

// keep stores a message. Samples wait for the period's end, unless the node is working off a backlog.
func (s *session) keep(subject, id string, payload []byte) (answer []byte) {
	canWait := strings.Contains(subject, ".samples.") && time.Since(s.answered) > backlogGap
	if s.bundler != nil && strings.HasSuffix(subject, "."+stepsClass) && strings.Contains(subject, ".samples.") {
		if s.bundler.holds(s.node, id) {
			return []byte(`{"stream":"bundled","duplicate":true}`)
		}
		if canWait {
			answer = s.bundler.add(s.node, id, payload)
		}
		if answer != nil {
			return answer
		}
	}
	if canWait {
		time.Sleep(untilNext(time.Now(), batchPeriod))
	}
	return s.store(subject, id, payload)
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
	case verb == "SUB" && count >= 2 && arguments[0] == looksSubject:
		s.looks.Store(&arguments[count-1])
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

// ask passes a look on without waiting, so that a frozen node holds up no other. Each write to a connection is whole.
func (s *session) ask(look Look) {
	subscription := s.looks.Load()
	if subscription == nil || s.unsent.Load() >= maxUnsentLooks {
		return
	}
	s.unsent.Add(1)
	go func() {
		defer s.unsent.Add(-1)
		payload, _ := json.Marshal(look) // It is plain data.
		// A connection that has failed ends the session at its next read.
		fmt.Fprintf(s.out, "MSG %s %s %d\r\n%s\r\n", looksSubject, *subscription, len(payload), payload)
	}()
}

func (s *session) refuse(what, subject string) error {
	_, err := fmt.Fprintf(s.out, "-ERR 'Permissions Violation for %s to %q'\r\n", what, subject)
	return err
}

// messageBuffers are free again once a message is answered, since NATS's client and a bundle both copy it.
var messageBuffers = sync.Pool{New: func() any { return new([]byte) }}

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
	buffer := messageBuffers.Get().(*[]byte)
	defer messageBuffers.Put(buffer)
	*buffer = slices.Grow((*buffer)[:0], total+len("\r\n"))
	message := (*buffer)[:total+len("\r\n")]
	if _, err := io.ReadFull(s.in, message); err != nil {
		return err
	}
	if !slices.Contains(s.subjects, subjects[0]) {
		return s.refuse("Publish", subjects[0])
	}
	_, id, _ := strings.Cut(string(message[:head]), "\r\n"+jetstream.MsgIDHeader+": ")
	id, _, _ = strings.Cut(id, "\r")
	answer := s.keep(subjects[0], id, message[head:total])
	s.answered = time.Now()
	if len(subjects) < 2 {
		return nil
	}
	_, err := fmt.Fprintf(s.out, "MSG %s %s %d\r\n%s\r\n", subjects[1], s.inbox, len(answer), answer)
	return err
}
