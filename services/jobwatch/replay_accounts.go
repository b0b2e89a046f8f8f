package main

import (
	"cmp"
	"maps"
	"slices"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/ingest/sources"
	"github.com/jobwatch-hpc/jobwatch/internal/account"
	"github.com/jobwatch-hpc/jobwatch/internal/diagnosis"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/services/web"
)

// maxJobsInFile is how many jobs a file can list and still be taken for somebody's own.
const maxJobsInFile = 1000

// fileRecord is what one replayed file says of its jobs. A nil one takes no notice.
type fileRecord struct {
	path    string
	records map[string]*account.Record
	// spoke has the jobs of which the file holds more than the scheduler's word.
	spoke map[string]bool
	// dump holds a flight recorder's events, which name no job.
	dump *account.Record
	// ofCluster is set by anything that is not a job's own: a device's sample, a node's state, a recording.
	ofCluster bool
	// heartbeats are what can show a hang.
	heartbeats bool
}

func (f *fileRecord) add(e *event.Event) {
	switch {
	case f == nil || f.ofCluster || e.Type == event.TypeHealth || e.Type == event.TypeTick:
	case e.Job == "" || !e.Arrived.IsZero() || len(f.records) > maxJobsInFile:
		f.ofCluster, f.records = true, nil
	case e.Source == event.SourceFlightRecorder:
		f.dump = cmp.Or(f.dump, &account.Record{Log: f.path})
		f.dump.Add(e)
		f.records[e.Job], f.spoke[e.Job] = f.dump, true
	default:
		if f.records[e.Job] == nil {
			f.records[e.Job] = new(account.Record)
		}
		if e.Source == event.SourceLog || e.Source == event.SourceMetrics {
			f.records[e.Job].Log = f.path
		}
		f.records[e.Job].Add(e)
		f.spoke[e.Job] = f.spoke[e.Job] || e.Type != event.TypeJob
		f.heartbeats = f.heartbeats || e.Type == event.TypeHeartbeat && e.Source != event.SourceLog || e.Family() == event.FamilyGPU
	}
}

// ownFiles gathers, while files are replayed, what explain would read in them. A pipe cannot be read again for that.
type ownFiles struct{ files []*fileRecord }

// record starts the record of a file. It is nil if the ownFiles is.
func (o *ownFiles) record(path string) *fileRecord {
	if o == nil {
		return nil
	}
	f := &fileRecord{records: map[string]*account.Record{}, spoke: map[string]bool{}}
	if path != "-" {
		f.path = path
	}
	o.files = append(o.files, f)
	return f
}

// ownJob is one job of the files, under all the ids that the replay knows it by.
type ownJob struct {
	ids      []string
	evidence account.Evidence
}

// jobs returns nil unless the files are all jobs' own: their logs and metrics, and the scheduler's word on just those.
func (o *ownFiles) jobs() (jobs []*ownJob) {
	records, spoke := map[string][]*account.Record{}, map[string]bool{}
	var dumps []string
	for _, f := range o.files {
		if f.ofCluster {
			return nil
		}
		if len(f.records) == 0 && f.path != "" {
			f.records[sources.Stem(f.path)], f.spoke[sources.Stem(f.path)] = &account.Record{Log: f.path}, true
		}
		for id, record := range f.records {
			records[id], spoke[id] = append(records[id], record), spoke[id] || f.spoke[id]
			if record == f.dump {
				dumps = append(dumps, id)
			}
		}
	}
	var parts []string
	for _, id := range slices.Sorted(maps.Keys(records)) {
		if spoke[id] && (!slices.Contains(dumps, id) || len(dumps) == len(records)) {
			jobs = append(jobs, &ownJob{[]string{id}, account.Evidence{Records: records[id]}})
		} else {
			parts = append(parts, id)
		}
	}
	for _, id := range parts {
		at := slices.IndexFunc(jobs, func(job *ownJob) bool {
			logs := jobFiles{logs: job.evidence.Records}
			if spoke[id] {
				return len(jobs) == 1 || job.evidence.TimedOut()
			}
			return len(records) == 2 || slices.ContainsFunc(records[id], logs.wroteALog) || slices.ContainsFunc(records[id], logs.namesALog(idInName))
		})
		if at < 0 {
			return nil
		}
		jobs[at].ids, jobs[at].evidence.Records = append(jobs[at].ids, id), append(jobs[at].evidence.Records, records[id]...)
	}
	return jobs
}

// accounts gives each job the account that explain would. It is empty for files of a cluster.
func (o *ownFiles) accounts(incidents []incident.Incident, site diagnosis.Rows) (told []web.OwnJob) {
	heartbeats := slices.ContainsFunc(o.files, func(f *fileRecord) bool { return f.heartbeats })
	for _, job := range o.jobs() {
		for _, id := range job.ids {
			addFindings(&job.evidence, incidents, id)
		}
		if !heartbeats {
			job.evidence.Stall = nil
		}
		a := job.evidence.Account(site)
		if a.Job == "" || a.Log != "" && a.Job == sources.Stem(a.Log) {
			a.Job = idInName(a.Log)
		}
		told = append(told, web.OwnJob{IDs: job.ids, Account: a})
	}
	return told
}
