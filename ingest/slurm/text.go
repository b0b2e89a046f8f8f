package slurm

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest/scheduler"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// fields are one job's values as scontrol or sacct print them, by lower-case name.
type fields map[string]string

// get returns the first of the named values that is there. The two tools name some things differently.
func (f fields) get(names ...string) string {
	for _, name := range names {
		if value := strings.TrimSpace(f[name]); value != "" && value != "(null)" && value != "N/A" {
			return value
		}
	}
	return ""
}

func (f fields) time(zone *time.Location, names ...string) (time.Time, error) {
	text := f.get(names...)
	if text == "" || text == "None" || text == "Unknown" || text == "NONE" {
		return time.Time{}, nil
	}
	if seconds, err := strconv.ParseUint(text, 10, 32); err == nil {
		return number{value: int64(seconds)}.time(), nil
	}
	for _, layout := range []string{"2006-01-02T15:04:05", time.DateTime, time.RFC3339, "2006-01-02T15:04:05-0700"} {
		if at, err := time.ParseInLocation(layout, text, zone); err == nil {
			return at.UTC(), nil
		}
	}
	return time.Time{}, fmt.Errorf("%.40q is not a time: unset SLURM_TIME_FORMAT and save the file again", text)
}

// job reads the fields that both tools have into r, and finishes it.
func (f fields) job(r record, zone *time.Location, nodes *nodeResolver) (scheduler.Job, error) {
	r.JobSpec = event.JobSpec{
		Name: f.get("jobname"), Account: f.get("account"), Partition: f.get("partition"), Reason: f.get("reason"), Comment: f.get("comment"),
		User: r.User, UID: r.UID, Array: r.Array, MailUser: f.get("mailuser"), Stdout: f.get("stdout"), Stderr: f.get("stderr"),
	}
	// sacct adds who cancelled a job: "CANCELLED by 0".
	state, _, _ := strings.Cut(strings.ToUpper(f.get("jobstate", "state")), " BY")
	r.states = strings.FieldsFunc(state, notInWord)
	r.nodeList, r.workDir, r.tres = f.get("nodelist"), f.get("workdir"), f.get("alloctres", "tres", "reqtres")
	if restarts, err := strconv.ParseUint(f.get("restarts"), 10, 16); err == nil {
		r.Attempt = int(restarts)
	}
	var code, signal int
	_, _ = fmt.Sscanf(f.get("exitcode"), "%d:%d", &code, &signal)
	r.ExitCode = exitCode(code, signal)

	var errs [4]error
	r.Submitted, errs[0] = f.time(zone, "submittime", "submit")
	r.Eligible, errs[1] = f.time(zone, "eligibletime", "eligible")
	r.Started, errs[2] = f.time(zone, "starttime", "start")
	r.Ended, errs[3] = f.time(zone, "endtime", "end")
	if err := cmp.Or(errs[:]...); err != nil {
		return scheduler.Job{ID: r.ID}, fmt.Errorf("job %.40s: %w", r.ID, err)
	}
	return r.job(nodes)
}

func parseUID(text string) *int {
	uid, err := strconv.ParseUint(text, 10, 32)
	if err != nil {
		return nil
	}
	return new(int(uid))
}
