package access

import (
	"context"
	"slices"

	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/app/store"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

// ListJobs gives a page of the jobs that the caller may see, ended ones too. Its counts are of those alone.
func (s *Session) ListJobs(ctx context.Context, q store.JobQuery) (store.JobList, error) {
	if err := s.needPerson(); err != nil {
		return store.JobList{}, err
	}
	if len(q.Text) > event.MaxNameBytes {
		return store.JobList{}, Invalid("a search is at most %d bytes", event.MaxNameBytes)
	}
	var failed error
	list, err := s.cluster.JobIndex().List(ctx, s.viewer(), q, func() (named []engine.Job) {
		for _, id := range []string{q.Text, q.Array} {
			if id == "" || jobs.IsEndedOn(id) {
				continue
			}
			for _, key := range []string{id, jobs.TasksOf(id)} {
				if err := s.lookUp(ctx, key); err != nil {
					failed = err
				}
				named = append(named, s.runs[key]...)
			}
		}
		return named
	})
	if err != nil && ctx.Err() == nil {
		return list, s.gate.Unavailable(err)
	}
	// A run is read after its card was, and by then another job may have its key.
	list.Jobs = slices.DeleteFunc(list.Jobs, func(job engine.Job) bool { return !s.sees(&job.Run) })
	if err == nil {
		err = failed
	}
	return list, err
}

// Array gives the jobs.ArrayName of the array that an id stands for, or "". Slurm gives an array's own id to its last
// task too, but a person who types it means them all.
func (s *Session) Array(ctx context.Context, id string) string {
	name := jobs.ArrayName(id)
	if job, err := s.knownJob(ctx, id); name == "" || err == nil && jobs.ArrayName(job.Array) != name {
		return ""
	}
	if list, _ := s.ListJobs(ctx, store.JobQuery{Array: name}); list.Total == 0 {
		return ""
	}
	return name
}

// IsNewest reports whether a run is the one that its owner's id for it leads to.
func (s *Session) IsNewest(ctx context.Context, run *jobs.Run) bool {
	newest, err := s.knownJob(ctx, run.KnownAs())
	return err == nil && newest.Key == run.Key && newest.Ended.Equal(run.Ended)
}
