package detectors

import (
	"maps"
	"path"
	"time"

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
	Shares map[shareKey]*share
	Swept  instant
}

// shareKey includes the server, since each one counts for itself.
type shareKey struct{ FileSystem, Job, Server, Source string }

type share struct {
	Ops counter
	// Rate is in operations a second.
	Rate int64
}

func (s *storms) observe(e *event.Event) {
	ops, ok := e.Values.Get(event.FSMetadataOps)
	if !ok {
		return
	}
	now := instantOf(e.Time)
	if now.since(s.Swept) >= stormKept {
		s.Swept = now
		maps.DeleteFunc(s.Shares, func(_ shareKey, job *share) bool { return now.since(job.Ops.At) > stormKept })
	}
	key := shareKey{path.Base(e.Device), e.Job, e.Node, e.Source}
	job := s.Shares[key]
	if job == nil {
		if len(s.Shares) >= maxShares {
			return
		}
		if s.Shares == nil {
			s.Shares = map[shareKey]*share{}
		}
		job = &share{}
		s.Shares[key] = job
	}
	if now < job.Ops.At {
		return
	}
	if job.Ops.read(event.FSMetadataOps, ops, reading{at: now, gap: stormKept}); job.Ops.ripe() {
		rate, _ := job.Ops.take()
		job.Rate = int64(min(rate, 1e12))
	}
}

// suspect matches a mount point to a file system by its last part: /lustre/scratch is scratch.
func (s *storms) suspect(fileSystem string, at instant) string {
	if len(s.Shares) == 0 {
		return ""
	}
	name, byJob, total := path.Base(fileSystem), map[string]int64{}, int64(0)
	for key, job := range s.Shares {
		if key.FileSystem == name && at.since(job.Ops.At).Abs() <= stormKept {
			byJob[key.Job] += job.Rate
			total += job.Rate
		}
	}
	for job, rate := range byJob {
		if rate >= stormOps && 3*rate > 2*total { // true of one job at most
			return job
		}
	}
	return ""
}
