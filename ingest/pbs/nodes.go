package pbs

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/scheduler"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// reconnectTime is how long a server that has just started may take to reach its nodes. Until then it lists them as down.
const reconnectTime = 2 * time.Minute

// Nodes implements scheduler.NodeLister. It asks for text, which Torque has too.
func (q Queue) Nodes(ctx context.Context) ([]scheduler.Node, error) { return q.pbsnodes(ctx, "-a") }

func (q Queue) pbsnodes(ctx context.Context, which string) ([]scheduler.Node, error) {
	command, err := q.Program("pbsnodes", which)
	if err != nil {
		return nil, err
	}
	text, stderr, err := command.Output(ctx)
	if err != nil {
		return nil, err
	}
	file, skipped := ingest.File{Name: "pbsnodes", Zone: time.Local}, ingest.Collected{}
	entries, err := readNodeEntries(bytes.NewReader(text), file, &skipped)
	// pbsnodes ends each node with an empty line.
	if len(entries) == 0 || !bytes.HasSuffix(text, []byte("\n\n")) {
		return nil, errors.New(strings.TrimSuffix("pbsnodes' list is empty or cut short: "+stderr, ": "))
	}
	return nodes(entries, file, time.Now(), errors.Join(append(skipped.Problems, err)...))
}

var nodeName = regexp.MustCompile(`^[\w.\[\]-]+\s*$`)

func readNodeEntries(r io.Reader, file ingest.File, sink ingest.Sink) (entries []*entry, err error) {
	err = ingest.Lines(r, file, sink, func(number int, line []byte) {
		if len(line) > 0 && line[0] != ' ' && line[0] != '\t' && nodeName.Match(line) && len(entries) <= scheduler.MaxNodes {
			entries = append(entries, &entry{id: string(bytes.TrimSpace(line)), line: number, attributes: map[string]string{}})
		} else if name, value, found := bytes.Cut(bytes.TrimSpace(line), []byte(" = ")); found && len(entries) > 0 {
			switch string(name) {
			case "state", "comment", "note", "resv", "jobs", "last_state_change_time":
				entries[len(entries)-1].set(string(name), string(value))
			}
		}
	})
	return entries, err
}

func readNodesText(r io.Reader, file ingest.File, sink ingest.Sink) ([]scheduler.Node, error) {
	entries, err := readNodeEntries(r, file, sink)
	return nodes(entries, file, time.Time{}, err)
}

func readNodesJSON(r io.Reader, file ingest.File, _ ingest.Sink) ([]scheduler.Node, error) {
	s, err := scan(r, file, "nodes")
	return nodes(s.entries, file, s.top.time(time.UTC, "timestamp"), err)
}

// nodes leaves out the parts of a host, such as n01[0], since jobs are placed by their hosts.
func nodes(entries []*entry, file ingest.File, now time.Time, err error) (all []scheduler.Node, _ error) {
	if len(entries) > scheduler.MaxNodes {
		return nil, file.Errorf(0, "%w", scheduler.ErrTooManyNodes)
	}
	for _, e := range entries {
		if !strings.HasSuffix(e.id, "]") {
			all = append(all, e.node(file.Location(), now).Check(file, e.line))
		}
	}
	return all, err
}

var (
	// A host whose parts differ is "various".
	knownState = regexp.MustCompile(`free|offline|down|busy|job-|resv-|reserve|unknown|stale|provisioning|maintenance|initializing|unresolvable|sleep|time-shared|various`)
	// maintenanceReservation is the id of one that pbs_rsub --hosts made.
	maintenanceReservation = regexp.MustCompile(`(^|[ ,])M\d+`)
)

func (e *entry) node(zone *time.Location, now time.Time) scheduler.Node {
	node, state := scheduler.Node{Name: e.id}, strings.ToLower(e.get("state"))
	has := func(word string) bool { return strings.Contains(state, word) }
	node.Reason, node.Since = e.get("comment", "note"), e.time(zone, "last_state_change_time")
	// It is no news that a node is down if somebody has taken it out of service, and it is empty.
	planned, away := "", has("offline") && e.get("jobs") == ""
	switch lost := has("down") || has("unresolvable"); {
	case !knownState.MatchString(state):
		node.Err = fmt.Errorf("%.40q is not one of PBS's states", state)
	case has("sleep"):
		planned, node.Off = "Powered down", true
	case has("provisioning"), has("initializing"):
		planned = "Provisioning"
	case has("maintenance"):
		planned = "In maintenance"
	case has("resv-exclusive") && maintenanceReservation.MatchString(e.get("resv")):
		planned = "In a maintenance reservation"
	case lost && !away && (!has("unknown") || node.Reason != "" || now.IsZero() || now.Sub(node.Since) >= reconnectTime):
		node.State, node.Unresponsive = event.NodeDown, true
	case has("offline"):
		node.State, node.Unresponsive = event.NodeDrained, lost || has("unknown")
	default:
		// The time is that of the last job's start or end, and the comment may be from long ago.
		node.NodeStatus = event.NodeStatus{State: event.NodeUp, Unresponsive: lost || has("unknown") || has("stale")}
	}
	if planned != "" {
		node.State, node.Reason = event.NodeMaintenance, cmp.Or(node.Reason, planned)
	}
	return node
}
