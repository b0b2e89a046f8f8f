package scheduler

import (
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

var (
	// dependency is one term of Slurm's "afterany:7(unfulfilled),afterok:8_*", or of PBS's "afterany:7.server@host:8.server@host".
	dependency = regexp.MustCompile(`\bafter(any|notok|ok|corr)(?:array)?(:[^,?]*)`)
	// awaited is a job's number in such a term, with its task's if it names one.
	awaited = regexp.MustCompile(`:(\d+(?:_\d+|\[\d+\])?)`)
	// unnamed are the names that jobs get when nobody has named them.
	unnamed = []string{"", "wrap", "sbatch", "STDIN"}
)

// markChains sets Chained on each running job whose work a waiting job of the same user will take up.
func (l Listing) markChains() {
	type key struct{ user, by, value string }
	running := map[key][]*Job{}
	for i := range l.Jobs {
		job := &l.Jobs[i]
		if job.Err != nil || job.State != event.StateRunning && job.State != event.StateSuspended {
			continue
		}
		keys := []key{{job.User, "name", job.Name}}
		for _, id := range slices.Concat([]string{job.ID, job.Array}, job.Aliases) {
			if number := awaited.FindStringSubmatch(":" + id); number != nil {
				keys = append(keys, key{job.User, "id", number[1]})
			}
		}
		for _, k := range keys {
			running[k] = append(running[k], job)
		}
	}
	// mark forgets the jobs that it marks, so that a thousand waiting links cost no more than one.
	mark := func(k key, continues func(*Job) bool) {
		running[k] = slices.DeleteFunc(running[k], func(job *Job) bool {
			job.Chained = job.Chained || continues(job)
			return job.Chained
		})
	}
	for i := range l.Jobs {
		next := &l.Jobs[i]
		if next.Err != nil || next.State != event.StatePending || next.Reason == "DependencyNeverSatisfied" {
			continue
		}
		if strings.Contains(next.Dependency, "singleton") {
			mark(key{next.User, "name", next.Name}, func(*Job) bool { return true })
		}
		if array := awaited.FindStringSubmatch(":" + next.Array); array != nil {
			mark(key{next.User, "id", array[1]}, func(job *Job) bool { return job.OneAtATime || next.OneAtATime })
		}
		for _, term := range dependency.FindAllStringSubmatch(next.Dependency, -1) {
			for _, id := range awaited.FindAllStringSubmatch(term[2], -1) {
				mark(key{next.User, "id", id[1]}, func(job *Job) bool { return next.continues(job, term[1]) })
			}
		}
	}
}

// continues tells the next link of a chain from the next stage of a pipeline, for a job that waits for an outcome of another.
func (j *Job) continues(before *Job, outcome string) bool {
	if name := stem(j.Name); name == stem(before.Name) && !slices.Contains(unnamed, name) {
		return true
	}
	// A job that waits for success never starts after a time limit. A much shorter one only evaluates or cleans up.
	return (outcome == "any" || outcome == "notok") && (j.Limit == 0 || j.Limit >= before.Limit/2)
}

// stem drops the number by which the links of a chain may differ.
func stem(name string) string {
	return strings.TrimRightFunc(name, func(r rune) bool { return !unicode.IsLetter(r) })
}
