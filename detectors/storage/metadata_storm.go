package storage

import (
	"maps"
	"path"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const (
	// A job is suspected when it makes stormOps metadata operations a second, and most of all jobs' total.
	stormOps  = 500
	stormKept = 3 * time.Minute
	maxShares = 1 << 16
)

// storms follows each job's share of each file system's metadata operations.
type storms struct {
	Shares map[shareKey]*share `cbor:"shares,omitzero"`
	Swept  stats.Instant       `cbor:"swept,omitzero"`
}

// shareKey includes the server, since each one counts for itself.
type shareKey struct {
	FileSystem string `cbor:"file_system,omitzero"`
	Job        string `cbor:"job,omitzero"`
	Server     string `cbor:"server,omitzero"`
	Source     string `cbor:"source,omitzero"`
}

type share struct {
	Ops stats.Counter `cbor:"ops,omitzero"`
	// Rate is in operations a second.
	Rate int64 `cbor:"rate,omitzero"`
}

func (s *storms) Observe(c *detect.Check) {
	e := c.Event
	if e.Job == "" {
		return
	}
	ops, ok := e.Values.Get(event.FSMetadataOps)
	if !ok {
		return
	}
	if c.At.Since(s.Swept) >= stormKept {
		s.Swept = c.At
		maps.DeleteFunc(s.Shares, func(_ shareKey, job *share) bool { return c.At.Since(job.Ops.At) > stormKept })
	}
	key := shareKey{path.Base(e.Device), e.Job, e.Node, e.Source}
	job := s.Shares[key]
	if job == nil && len(s.Shares) < maxShares {
		if s.Shares == nil {
			s.Shares = map[shareKey]*share{}
		}
		job = &share{}
		s.Shares[key] = job
	}
	if job == nil || c.At < job.Ops.At {
		return
	}
	job.Ops.Read(event.FSMetadataOps, ops, stats.Reading{At: c.At, Gap: stormKept})
	if job.Ops.Ready() {
		rate, _ := job.Ops.Take()
		job.Rate = int64(min(rate, 1e12))
	}
}

// Amend names a suspect. The servers count the load while the clients see the stall, so only the cluster has both.
func (s *storms) Amend(f *event.Finding) {
	if f.Suspect == "" {
		f.Suspect = s.suspect(f.Device, stats.InstantOf(f.Detected))
	}
}

// suspect matches a mount point to a file system by its last part: /lustre/scratch is scratch.
func (s *storms) suspect(fileSystem string, at stats.Instant) string {
	if len(s.Shares) == 0 {
		return ""
	}
	name, byJob, total := path.Base(fileSystem), map[string]int64{}, int64(0)
	for key, job := range s.Shares {
		if key.FileSystem == name && at.Since(job.Ops.At).Abs() <= stormKept {
			byJob[key.Job] += job.Rate
			total += job.Rate
		}
	}
	for job, rate := range byJob {
		if rate >= stormOps && 3*rate > 2*total { // This is true of one job at most.
			return job
		}
	}
	return ""
}
