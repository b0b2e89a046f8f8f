package storage

import (
	"regexp"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
)

// The variants of metadata_stall that come from the kernel's log.
const (
	serverLost  = "server_lost"
	callsFailed = "calls_failed"
)

func (m *metadata) Notice(c *detect.Check) {
	for _, v := range c.Event.Values {
		switch {
		case v.Signal == event.FSCallsFailed:
			m.Logged.Raise(c, event.Finding{Variant: callsFailed, Signal: v.Signal})
		case v.Signal != event.FSServerLost:
		case v.Number == 1:
			m.Logged.Raise(c, event.Finding{Variant: serverLost, Signal: v.Signal})
		default:
			m.Logged.End(c, serverLost)
		}
	}
}

func (m *metadata) Tick(c *detect.Check) {
	m.Logged.Expire(c, func(f *event.Finding) bool { return f.Variant == serverLost })
}

func kernelWords(f *event.Finding) kind.Words {
	switch {
	case f.Variant == serverLost:
		return mountWords(f, "has lost its server", "The kernel gets no answer from a server, and whatever needs that server waits.")
	case strings.HasPrefix(f.Quote, "Lustre"):
		return mountWords(f, "has evicted its client", "The calls that were under way have failed, and data that was not yet written may be lost.")
	}
	return mountWords(f, "is timing out", "The kernel has given up on calls to the server.")
}

// sameMessage joins the mounts of one NFS server, which the kernel names alike on every node.
func sameMessage(f *event.Finding, _ []*jobs.Run) []string {
	if f.Job != "" || !strings.HasPrefix(f.Quote, "nfs") {
		return nil
	}
	return []string{f.Quote}
}

// ioError is how a call that the client has failed shows in a job's log.
var ioError = regexp.MustCompile(`(?i)Input/output error|transport endpoint shutdown|Stale (NFS )?file handle|Bus error|SIGBUS`)

func failedItsCalls(cause, crash *event.Finding) bool {
	return cause.Variant == callsFailed && ioError.MatchString(crash.Quote)
}
