package follow

import (
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest/flightrec"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// dump is what one of the flight recorder's dumps says. The owner's process does the parsing.
type dump struct {
	Path      string
	Rank      int
	Positions []event.Collective
}

// maxPositions bounds what is taken from one answer.
const maxPositions = 1 << 10

// readDumps leaves out a dump that is not whole yet, is an earlier run's, or is on another node's own disk.
func (q request) readDumps() (dumps []dump) {
	for _, path := range q.Dumps {
		if q.outdated(path) {
			continue
		}
		file, _, err := openOwned(path, q.UID)
		if err != nil {
			continue
		}
		events, err := flightrec.Read(file, path)
		file.Close()
		if err != nil {
			continue
		}
		d := dump{Path: path}
		for _, e := range events {
			d.Rank, d.Positions = e.Rank, append(d.Positions, *e.Collective)
		}
		dumps = append(dumps, d)
	}
	return dumps
}

// advanceDumps reads the dumps that the log has named.
func (t *tail) advanceDumps(readers readers, job Job, now time.Time) {
	t.dumps.Poll(t.log.Dumps(), func(paths []string) (done []string) {
		answer, _ := readers.read(job, request{Dumps: paths, Started: job.Started}, now) // The log's own read reports a failure.
		room := maxPositions
		for _, d := range answer.Dumps {
			if !slices.Contains(paths, d.Path) || len(d.Positions) > room {
				break
			}
			done, room = append(done, d.Path), room-len(d.Positions)
			for i := range d.Positions {
				if e := (event.Event{Type: event.TypeCollective, Job: job.ID, Rank: d.Rank, Collective: &d.Positions[i]}); e.Validate() == nil {
					t.events = append(t.events, e)
				}
			}
		}
		return done
	})
}
