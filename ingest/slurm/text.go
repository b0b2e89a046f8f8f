package slurm

import (
	"cmp"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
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

func (f fields) duration(name string) time.Duration { return scheduler.ParseDuration(f.get(name)) }

// job reads the fields that both tools have into r, and finishes it.
func (f fields) job(r record, zone *time.Location, nodes *nodeResolver) (scheduler.Job, error) {
	r.JobSpec = event.JobSpec{
		Name: f.get("jobname"), Account: f.get("account"), Partition: f.get("partition"), Reason: f.get("reason"), Comment: f.get("comment"),
		User: r.User, UID: r.UID, Array: r.Array, MailUser: f.get("mailuser"), Stdout: f.get("stdout"), Stderr: f.get("stderr"),
		QOS: f.get("qos"), Interactive: f.get("batchflag") == "0",
	}
	// sacct adds who cancelled a job: "CANCELLED by 0".
	state, _, _ := strings.Cut(strings.ToUpper(f.get("jobstate", "state")), " BY")
	r.states = strings.FieldsFunc(state, notInWord)
	r.nodeList, r.workDir, r.tres = f.get("nodelist"), f.get("workdir"), f.get("alloctres", "tres", "reqtres")
	r.Dependency, r.OneAtATime, r.submitLine = f.get("dependency"), f.get("arraytaskthrottle") == "1", f.get("submitline")
	if restarts, err := strconv.ParseUint(f.get("restarts"), 10, 16); err == nil {
		r.Attempt = int(restarts)
	}
	var code, signal int
	_, _ = fmt.Sscanf(f.get("exitcode"), "%d:%d", &code, &signal)
	r.ExitCode = exitCode(code, signal)

	var errs [5]error
	var changed time.Time
	r.Submitted, errs[0] = f.time(zone, "submittime", "submit")
	r.Eligible, errs[1] = f.time(zone, "eligibletime", "eligible")
	r.Started, errs[2] = f.time(zone, "starttime", "start")
	r.Ended, errs[3] = f.time(zone, "endtime", "end")
	changed, errs[4] = f.time(zone, "suspendtime")
	if err := cmp.Or(errs[:]...); err != nil {
		return scheduler.Job{ID: r.ID}, fmt.Errorf("job %.40s: %w", r.ID, err)
	}
	// TimelimitRaw counts minutes.
	r.Limit = cmp.Or(f.duration("timelimit"), scheduler.ParseDuration(f.get("timelimitraw")+":00"))
	r.suspended = cmp.Or(f.duration("suspended"), suspendedBefore(r.Started, changed, f.duration("secspresuspend")))
	return r.job(nodes)
}

func parseUID(text string) *int {
	uid, err := strconv.ParseUint(text, 10, 32)
	if err != nil {
		return nil
	}
	return new(int(uid))
}

var (
	scontrolJob = regexp.MustCompile(`(?m)^\s*JobId=\d+ (?:\w+=\S+ )*(?:Job)?Name=`)
	pair        = regexp.MustCompile(`(?:^| )([A-Za-z][\w/:]*)=(\S*)`)
	detailLine  = regexp.MustCompile(`(?:^| )Nodes=(\S+) CPU_IDs=\S* Mem=\S* GRES(?:_IDX)?=(\S*)`)
	userID      = regexp.MustCompile(`^(.*)\((\d+)\)$`)
	// freeText finds the values that users write. They are not quoted, and may look like more keys.
	freeText = regexp.MustCompile(`(?:^| )((?:Job)?Name|Command|SubmitLine|WorkDir|(?:Admin|System)?Comment|Extra|Std(?:Err|In|Out))=`)
	// In the one-line form, a free value ends only at a key that can follow it.
	afterName = regexp.MustCompile(` UserId=\S*\(\d+\) GroupId=`)
	afterText = regexp.MustCompile(` (?:SubmitLine|WorkDir|(?:Admin|System)?Comment|Extra|Std(?:Err|In|Out)|Power|Switches|\w*Tres\w*|MailUser)=`)
)

// scontrolEntry is the lines of one job.
type scontrolEntry struct {
	line    int
	oneLine bool
	fields  fields
	details []nodeDetail
}

func readScontrol(r io.Reader, file ingest.File, sink ingest.Sink, gpuPrefix string) (scheduler.Listing, error) {
	var listing scheduler.Listing
	var entry *scontrolEntry
	nodes := &nodeResolver{gpuPrefix: gpuPrefix}
	finish := func() {
		if entry != nil {
			listing.Jobs = append(listing.Jobs, entry.job(file, nodes))
		}
	}
	err := ingest.Lines(r, file, sink, func(number int, raw []byte) {
		line := strings.TrimSpace(string(raw))
		if strings.HasPrefix(line, "JobId=") {
			finish()
			entry = &scontrolEntry{line: number, oneLine: afterName.MatchString(line), fields: fields{}}
		}
		if entry != nil {
			entry.add(line)
		}
	})
	finish()
	return listing, err
}

func (e *scontrolEntry) add(line string) {
	for {
		at := freeText.FindStringSubmatchIndex(line)
		if at == nil {
			e.addPairs(line)
			return
		}
		e.addPairs(line[:at[0]])
		key, value := line[at[2]:at[3]], line[at[1]:]
		next := afterText
		if strings.HasSuffix(key, "Name") {
			next = afterName
		}
		line = ""
		if end := next.FindStringIndex(value); e.oneLine && end != nil {
			value, line = value[:end[0]], value[end[0]:]
		}
		e.set(key, value)
	}
}

func (e *scontrolEntry) addPairs(text string) {
	for _, match := range pair.FindAllStringSubmatch(text, -1) {
		e.set(match[1], match[2])
	}
	for _, match := range detailLine.FindAllStringSubmatch(text, -1) {
		e.details = append(e.details, nodeDetail{nodeList: match[1], gres: match[2]})
	}
}

// set keeps a key's first value, because a comment with line breaks can imitate any key.
func (e *scontrolEntry) set(key, value string) {
	key = strings.ToLower(key)
	if e.fields[key] == "" {
		e.fields[key] = value
	}
}

func (e *scontrolEntry) job(file ingest.File, nodes *nodeResolver) scheduler.Job {
	f := e.fields
	f["jobname"] = cmp.Or(f["jobname"], f["name"])
	r := record{
		arrayTask: f.get("arraytaskid"), details: e.details,
		hetJob: f.get("hetjobid", "packjobid"), hetOffset: f.get("hetjoboffset", "packjoboffset"),
	}
	r.ID, r.Array, r.User = f.get("jobid"), f.get("arrayjobid"), f.get("userid")
	if match := userID.FindStringSubmatch(r.User); match != nil {
		r.User, r.UID = match[1], parseUID(match[2])
	}
	if r.Array != "" && !isNumber(r.arrayTask) {
		// An array's pending tasks share one entry, in whose paths scontrol writes noTask for the task's number.
		for _, key := range []string{"stdout", "stderr"} {
			f[key] = strings.ReplaceAll(f[key], noTask, "*")
		}
	}
	job, err := f.job(r, file.Location(), nodes)
	if err != nil {
		job.Err = file.Errorf(e.line, "%w", err)
	}
	return job
}
