package scheduler

import (
	"strconv"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Unlimited is the time limit that Slurm gives a job which has none.
const Unlimited = 365 * 24 * time.Hour

// ParseDuration reads [DAYS-][[HH:]MM:]SS, up to Unlimited. Anything else, such as Partition_Limit, is zero.
func ParseDuration(text string) time.Duration {
	days, clock, hasDays := strings.Cut(text, "-")
	if !hasDays {
		days, clock = "0", text
	}
	var total float64
	for part := range strings.SplitSeq(clock, ":") {
		n, err := strconv.ParseUint(part, 10, 32)
		if err != nil {
			return 0
		}
		total = total*60 + float64(n)
	}
	n, err := strconv.ParseUint(days, 10, 32)
	if err != nil {
		return 0
	}
	return time.Duration(min(total+float64(n)*24*60*60, Unlimited.Seconds())) * time.Second
}

// usageLag is how old a scheduler's count of the time used may be.
const usageLag = 5 * time.Minute

// AllowForSuspension moves the deadline of a job that has more time remaining at now than its start accounts for.
func (j *Job) AllowForSuspension(now time.Time) {
	estimate := now.Add(j.Remaining).UTC().Truncate(time.Second)
	if j.State == event.StateRunning && j.Remaining > 0 && !j.Deadline.IsZero() && estimate.Sub(j.Deadline) > usageLag {
		j.Deadline, j.estimated = estimate, true
	}
}

// followDeadline settles a live job's deadline, given the last that was reported for its run.
func (j *Job) followDeadline(last, now time.Time) {
	j.AllowForSuspension(now)
	switch {
	case last.IsZero() || j.State != event.StateRunning && j.State != event.StateSuspended || j.Started.IsZero():
	case j.Deadline.IsZero():
		// An event with no deadline would keep the old one, so a limit that was lifted is put far off.
		j.Deadline = j.Started.Add(Unlimited)
	case j.estimated && j.Deadline.Sub(last).Abs() <= usageLag:
		// An estimate differs at every poll, which is no news.
		j.Deadline = last
	}
}
