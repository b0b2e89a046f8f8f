package slurm

import (
	"cmp"
	"io"
	"regexp"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/scheduler"
)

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
