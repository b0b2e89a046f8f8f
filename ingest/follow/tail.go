package follow

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest/flightrec"
	"github.com/jobwatch-hpc/jobwatch/ingest/trainlog"
	"github.com/jobwatch-hpc/jobwatch/internal/budget"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// tail parses one attempt's files as they grow.
type tail struct {
	log     *trainlog.Log
	streams map[string]io.WriteCloser
	cursors map[string]cursor
	bytes   int64
	metrics metrics
	dumps   flightrec.Wanted
	// unseen says that no follower has reported any of this attempt, and looked that its files have been looked for.
	unseen, looked bool
	// missed are the paths that were looked for in vain, so that all they come to hold is new.
	missed []string

	pace pace
	// lost is why some of the log was left out since the last poll.
	lost error

	events []event.Event
	// withheld are the errors that end a file's history. They are told only if the job fails without another.
	withheld []event.Event
}

func newTail(s trainlog.Settings, job Job, cursors map[string]cursor, unseen bool) *tail {
	t := &tail{streams: map[string]io.WriteCloser{}, cursors: map[string]cursor{}, unseen: unseen}
	maps.Copy(t.cursors, cursors)
	// The poll stamps the events.
	options := trainlog.Options{Job: job.ID, Attempt: job.Attempt, Now: func() time.Time { return time.Time{} }}
	t.log = trainlog.New(s, options, func(e event.Event) {
		if e.Type != event.TypeStep || t.metrics.chosen == "" {
			t.events = append(t.events, e)
		}
	})
	t.metrics = newMetrics(s)
	return t
}

// advance reads to the end of the files. It fails unless every file that has been read before is read again.
func (t *tail) advance(readers readers, job Job, paths []string, now time.Time, last bool) error {
	caughtUp, err := t.pace.catchUp(readers, job, now, func() request {
		return request{
			Job: job.ID, Paths: paths, Nodes: job.Nodes, Cursors: t.cursors, Started: job.Started,
			First: !t.looked, Unseen: t.unseen, Requeued: job.Attempt > 0, Missed: t.missed,
		}
	}, func(answer answer) (more bool, err error) {
		for _, c := range answer.Chunks {
			// After the job's end, a file that starts again belongs to another run.
			if !last || !c.Rewound || t.streams[c.Path] == nil {
				t.take(c)
				more = more || c.More
			}
		}
		t.looked, t.missed = true, answer.Missing
		if answer.Problem != "" && len(answer.Chunks) < max(1, len(t.streams)) {
			return false, errors.New(answer.Problem[:min(len(answer.Problem), 1<<10)])
		}
		return more, nil
	})
	if err == nil && !caughtUp {
		return errBehind
	}
	return err
}

func (t *tail) take(c chunk) {
	stream := t.streams[c.Path]
	if stream == nil && len(t.streams) >= maxFiles {
		return
	}
	if stream == nil || c.Rewound || c.Skipped {
		if stream != nil {
			stream.Close()
		}
		stream = t.log.Stream()
		t.streams[c.Path] = stream
	}
	data := c.Data
	if c.Skipped {
		data = data[bytes.IndexAny(data, "\r\n")+1:]
	}
	t.cursors[c.Path] = c.Cursor
	t.bytes += int64(len(c.Data))
	if !c.History {
		if c.Skipped {
			t.lost = cmp.Or(t.pace.over, t.lost, errBehind)
		}
		// An event can take twenty times the room of its line.
		for piece := range slices.Chunk(data, firstBytes) {
			_, _ = stream.Write(piece) // it never fails
			t.trim()
		}
		return
	}
	// History teaches the parser the log's format and its epochs, and is not reported.
	t.log.Flush()
	news := len(t.events)
	_, _ = stream.Write(data)
	t.log.Flush()
	history := t.events[news:]
	for i, e := range slices.Backward(history) {
		if e.Type == event.TypeStep {
			history = history[i:]
			break
		}
	}
	if c.Own {
		// But its last errors may have come while nobody followed the log. To be told one twice harms nothing.
		// And a server that began to wait is waiting still.
		t.events = append(t.events[:news], slices.DeleteFunc(history, func(e event.Event) bool {
			return e.Type != event.TypeError && e.Type != event.TypeCollective && e.Phase != event.PhaseWaiting
		})...)
		t.log.ForgetErrors()
		return
	}
	for _, e := range history {
		// Only the job's own errors: a scheduler's verdict in history is on an earlier attempt.
		if e.Type == event.TypeError && !slices.Contains([]event.ErrorClass{event.ClassCancelled, event.ClassTimeLimit, event.ClassNodeFailure}, e.Class) {
			t.withheld = append(t.withheld, e)
		}
	}
	t.events = t.events[:news]
	t.log.ForgetErrors()
}

// drain returns the events since the last call.
func (t *tail) drain(last, failed bool) []event.Event {
	if last {
		// A process that dies may leave its last line unfinished.
		for _, stream := range t.streams {
			_, _ = stream.Write([]byte("\n"))
		}
		if failed && len(t.withheld) == 0 {
			t.log.Failed()
		}
	}
	t.log.Flush()
	t.trim()
	events := t.events
	t.events = nil
	if slices.ContainsFunc(events, func(e event.Event) bool { return e.Type != event.TypeHeartbeat }) {
		t.withheld = nil
	}
	if failed && t.unseen {
		events, t.withheld = append(events, t.withheld...), nil
	}
	return events
}

func (t *tail) trim() {
	var lost bool
	if t.events, lost = trim(t.events); lost {
		t.lost = errBehind
	}
}

// afford keeps a poll's events within the owner's budgets, and tells the engine if any of the log was left out.
func (t *tail) afford(ledger *budget.Ledger, job Job, now time.Time, events []event.Event) []event.Event {
	events, err := afford(ledger, job, now, events)
	if lost := cmp.Or(err, t.lost); lost != nil {
		events = append(ledger.Notices(now, []event.Event{{Cluster: job.Cluster, Job: job.ID}}, lost), events...)
	}
	t.lost = nil
	return events
}
