package hooks

import (
	"errors"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest/scheduler"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/hostlist"
)

const maxRecordBytes = 8 << 10

// parse reads a hook's key=value lines. The record's time is that of its file.
func parse(r io.Reader, at time.Time, node, gpuPrefix string) (event.Event, error) {
	content, err := io.ReadAll(io.LimitReader(r, maxRecordBytes))
	if err != nil {
		return event.Event{}, err
	}
	fields := map[string]string{}
	for line := range strings.Lines(string(content)) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		// The first value counts, because the last, the account, can be any text that a user chose.
		if _, seen := fields[key]; !seen {
			fields[key] = value
		}
	}
	if fields["version"] != "1" {
		return event.Event{}, errors.New("not a hook's record of version 1")
	}
	attempt, _ := strconv.ParseUint(fields["attempt"], 10, 16)
	e := event.Event{
		Type: event.TypeHolding, Time: at, Node: node, Job: fields["job"], Attempt: int(attempt),
		GPUs: gpus(fields["gpus"], gpuPrefix), Spec: &event.JobSpec{User: fields["user"], Account: fields["account"]},
	}
	if uid, err := strconv.ParseUint(fields["uid"], 10, 32); err == nil {
		e.Spec.UID = new(int(uid))
	}
	switch fields["event"] {
	case "start":
		e.Spec.Started = at
	case "end":
		e.Spec.Ended = at
	default:
		return e, errors.New("the event is neither start nor end")
	}
	return e, e.Validate()
}

// gpus reads indices or UUIDs. Anything else, such as NoDevFiles, names no GPU.
func gpus(list, prefix string) []string {
	var all []string
	for item := range strings.SplitSeq(list, ",") {
		if strings.HasPrefix(item, "GPU-") || strings.HasPrefix(item, "MIG-") {
			all = append(all, item)
		}
		indices, _ := hostlist.Numbers(item, scheduler.MaxGPUsPerNode-len(all))
		for _, index := range indices {
			all = append(all, prefix+index)
		}
	}
	return all
}
