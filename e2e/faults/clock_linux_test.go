//go:build e2e

package faults

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/wire"
)

// wrongClock moves every time that one node sends, its ranks' included. The operators are told, and nothing else changes.
func wrongClock(s *story) {
	offset := time.Duration(5+s.random.IntN(600)) * time.Minute * time.Duration(1-2*s.random.IntN(2))
	s.t.Logf("the clock of n02 is off by %s", offset)
	listener := s.floor.listen(s.t, "127.0.0.1:0")
	dial := func() (net.Conn, error) { return s.floor.dial(s.t.Context(), "tcp", s.machines[0].address+":8420") }
	go relay(listener, dial, func(to io.Writer, from io.Reader) { _ = shiftMessages(to, bufio.NewReader(from), offset) })
	s.nodes["alpha-n02"].servers = "http://" + listener.Addr().String()
	s.besides = []string{"alpha n02 telemetry_lost open"}
	s.owed["oncall@example.org"] = []string{first}
}

// shiftMessages passes a connection on until it ends, and changes what it publishes on the bus.
func shiftMessages(to io.Writer, from *bufio.Reader, offset time.Duration) error {
	if start, _ := from.Peek(len("GET /bus")); string(start) != "GET /bus" {
		plainCopy(to, from)
		return nil
	}
	for {
		line, err := from.ReadString('\n')
		if err != nil {
			return err
		}
		if words := strings.Fields(line); len(words) == 5 && words[0] == "HPUB" {
			head, _ := strconv.Atoi(words[3])
			total, _ := strconv.Atoi(words[4])
			message := make([]byte, total)
			if _, err := io.ReadFull(from, message); err != nil {
				return err
			}
			batch, err := shift(message[head:], offset)
			if err != nil {
				return err
			}
			line = fmt.Sprintf("%s %d\r\n%s%s", strings.Join(words[:4], " "), head+len(batch), message[:head], batch)
		}
		if _, err := io.WriteString(to, line); err != nil {
			return err
		}
	}
}

func shift(batch []byte, offset time.Duration) ([]byte, error) {
	events, err := wire.Decode(nil, batch)
	if err != nil {
		return nil, err
	}
	sent := events[0].Sent.Add(offset)
	for i := range events {
		events[i].Time, events[i].Sent = events[i].Time.Add(offset), time.Time{}
	}
	batch, err = wire.Encode(events)
	return wire.Stamp(batch, sent), err
}
