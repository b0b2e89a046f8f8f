package flightrec

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/diagnosis"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// maxGroups bounds the process groups that are reported, the most recently used.
const maxGroups = 12

// positions gives one event for each group: its first collective that has not finished, or else its last.
func positions(dump value, rank int) ([]event.Event, error) {
	entries := dump.get("entries").list()
	if dump.list() != nil {
		entries = dump.list() // as in PyTorch 2.2
	} else if dump.get("version").text() == "" {
		return nil, errors.New("this is no dump of the flight recorder: it has no version")
	}
	var names []string
	chosen := map[string]value{}
	for i, item := range slices.Backward(entries) {
		entry := value{item}
		name := groupOf(entry)
		if _, known := chosen[name]; !known && len(names) < maxGroups {
			names, chosen[name] = append(names, name), entry
		} else if known && unfinished(entry) && unfinished(chosen[name]) {
			chosen[name] = entry
		}
		if entry.get("input_sizes").any == nil {
			return nil, fmt.Errorf("entry %d is no collective", i)
		}
	}
	world := membersOf(dump, event.WorldGroup).Count
	if len(names) == 0 {
		// The rank has called nothing, or the dump was asked to leave out what had finished.
		called := dump.get("pg_status").get("0").get("last_enqueued_collective").number()
		c := &event.Collective{Group: event.WorldGroup, GroupRank: rank, Sequence: called, WorldSize: world}
		return []event.Event{{Type: event.TypeCollective, Rank: rank, Collective: c}}, nil
	}
	var events []event.Event
	for i, name := range names {
		entry := chosen[name]
		c := &event.Collective{
			Group: name, GroupRank: rank, Members: membersOf(dump, name), WorldSize: world, Waiting: unfinished(entry),
			Sequence: cmp.Or(entry.get("collective_seq_id").number(), entry.get("seq_id").number()), Operation: operationOf(entry), Shape: sizeOf(entry),
		}
		if m := c.Members; m.Count > 0 && rank >= m.First {
			c.GroupRank = (rank - m.First) / m.Step
		} else if name != event.WorldGroup {
			c.Members = event.Spread{First: rank, Step: 1, Count: 1} // No other member is known, so none can be missed.
		}
		// Of what has finished, only the rank's very last call says where it stopped.
		if c.Waiting || i == 0 {
			c.Frame = ownFrame(entry)
		}
		e := event.Event{Type: event.TypeCollective, Rank: rank, Collective: c}
		if at := time.Unix(0, entry.get("time_created_ns").number()).UTC(); at.Year() > 2000 && at.Year() < 2200 {
			e.Time = at
		}
		events = append(events, e)
	}
	return events, nil
}

// unfinished goes by "retired" too, because gloo leaves every state at "scheduled".
func unfinished(entry value) bool {
	if strings.HasPrefix(entry.get("profiling_name").text(), "gloo:") {
		return !entry.get("retired").is()
	}
	return entry.get("state").text() != "completed"
}

// groupOf prefers the group's name, which is the same on every rank, to its id.
func groupOf(entry value) string {
	if named := entry.get("process_group").list(); len(named) > 0 {
		return plain(value{named[0]}.text())
	}
	return strconv.FormatInt(entry.get("pg_id").number(), 10)
}

func membersOf(dump value, group string) event.Spread {
	var ranks []int
	if json.Unmarshal([]byte(dump.get("pg_config").get(group).get("ranks").text()), &ranks) != nil || len(ranks) < 2 {
		return event.Spread{}
	}
	members := event.Spread{First: ranks[0], Step: ranks[1] - ranks[0], Count: len(ranks)}
	for i, rank := range ranks {
		if rank != members.First+i*members.Step || rank < 0 || rank >= event.MaxRank || members.Step < 1 {
			return event.Spread{}
		}
	}
	return members
}

// operationOf drops the backend from "nccl:all_reduce", and the peers from "nccl:send 0->1".
func operationOf(entry value) string {
	_, operation, _ := strings.Cut(entry.get("profiling_name").text(), ":")
	operation, _, _ = strings.Cut(operation, " ")
	return plain(operation)
}

// sizeOf counts the elements of the first input, as the watchdog does.
func sizeOf(entry value) string {
	inputs := entry.get("input_sizes").list()
	if len(inputs) == 0 {
		return ""
	}
	elements := int64(1)
	for _, length := range (value{inputs[0]}).list() {
		elements *= value{length}.number()
	}
	return strconv.FormatInt(elements, 10)
}

// ownFrame returns the innermost frame in the job's own Python code.
func ownFrame(entry value) string {
	for _, item := range entry.get("frames").list() {
		frame := value{item}
		if file := frame.get("filename").text(); strings.HasSuffix(file, ".py") && diagnosis.OwnCode(file) {
			return plain(fmt.Sprintf("%.80s (%.100s:%d)", frame.get("name").text(), path.Base(file), frame.get("line").number()))
		}
	}
	return ""
}

// plain makes a text of the dump's fit an event.
func plain(text string) string {
	text = event.Printable(text[:min(len(text), event.MaxNameBytes)])
	return strings.ToValidUTF8(text[:min(len(text), event.MaxNameBytes)], "")
}
