package agent

import (
	"errors"
	"net/http"
	"os"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/eventlines"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/services/socket"
)

// hook takes event lines about jobs from the scheduler's prolog and epilog, which run as root.
func (a *agent) hook(w http.ResponseWriter, r *http.Request) {
	if peer, err := socket.PeerOf(r.Context()); err != nil || peer.UID != 0 && peer.UID != os.Getuid() {
		http.Error(w, "only root may report a job's start or end", http.StatusForbidden)
		return
	}
	var found ingest.Collected
	if err := eventlines.Read(r.Body, ingest.File{Name: "hook"}, &found); err != nil {
		found.Problem(err)
	}
	events := slices.DeleteFunc(slices.Clone(found.Events), func(e event.Event) bool {
		return e.Type != event.TypeJob && e.Type != event.TypeHolding
	})
	if len(events) < len(found.Events) {
		found.Problem(errors.New("a hook reports only job and holding events"))
	}
	for i := range events {
		if events[i].Node, events[i].Source = a.credential.Node, "hook"; events[i].Time.IsZero() {
			events[i].Time = time.Now()
		}
	}
	switch err := a.sender.offer(r.Context(), events, true); {
	case err != nil:
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	case len(found.Problems) > 0:
		http.Error(w, errors.Join(found.Problems...).Error(), http.StatusBadRequest)
	default:
		w.WriteHeader(http.StatusNoContent)
	}
}
