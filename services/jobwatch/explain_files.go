package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/sources"
	"github.com/jobwatch-hpc/jobwatch/internal/account"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
	"github.com/jobwatch-hpc/jobwatch/replay"
)

// jobFiles is what some files say of the jobs in them.
type jobFiles struct {
	// logs name no job, and so are of the one that is asked about.
	logs []*account.Record
	// named has a record for each file that names a job.
	named map[string][]*account.Record
	// sampled says that the files hold devices' samples or heartbeats, which can show a hang.
	sampled bool
	// stepped says that they hold steps, in which the detectors may find fault.
	stepped bool
}

// unnamed stands for the job of a file that names none. No event line can have it.
const unnamed = "\x00"

func (a *app) readEvidence(ctx context.Context, paths []string, wanted string) (account.Evidence, error) {
	files := jobFiles{named: map[string][]*account.Record{}}
	for _, path := range paths {
		if err := files.read(a, path); err != nil {
			return account.Evidence{}, err
		}
	}
	id, err := files.choose(wanted)
	if err != nil {
		return account.Evidence{}, err
	}
	evidence := account.Evidence{Records: append(files.named[id], files.logs...)}
	if id == "" {
		id = cmp.Or(wanted, idInName(files.logs[0].Log))
	}
	for _, log := range files.logs {
		log.Job = id
	}
	if again := slices.DeleteFunc(slices.Clone(paths), readOnce); len(again) > 0 && (files.sampled || files.stepped) {
		err = a.findFaults(ctx, &evidence, again, id)
		if !files.sampled || len(again) < len(paths) {
			evidence.Stall = nil // A silence shows a hang only beside all that else was seen.
		}
	}
	return evidence, err
}

func (f *jobFiles) read(a *app, path string) error {
	records := map[string]*account.Record{}
	sink := &fileSink{stderr: a.stderr, emit: func(e event.Event) {
		f.sampled = f.sampled || e.Family() == event.FamilyGPU || e.Type == event.TypeHeartbeat && e.Job != unnamed
		f.stepped = f.stepped || e.Type == event.TypeStep
		if e.Job == "" {
			return
		}
		if records[e.Job] == nil {
			records[e.Job] = new(account.Record)
		}
		records[e.Job].Add(&e)
	}}
	_, err := a.readFile(ingest.File{Name: path, Job: unnamed, LastWords: true}, sink)
	sink.close(path)
	if err != nil {
		return err
	}
	if sink.events == 0 && sink.problems > 0 {
		return fmt.Errorf("%s: nothing in it could be read", path)
	}
	if log := records[unnamed]; log != nil || sink.events == 0 {
		log = cmp.Or(log, new(account.Record))
		if path != "-" {
			log.Log = path
		}
		f.logs = append(f.logs, log)
		delete(records, unnamed)
	}
	for id, record := range records {
		f.named[id] = append(f.named[id], record)
	}
	return nil
}

// choose returns the id of the job that is meant, or nothing if there are only logs.
func (f *jobFiles) choose(wanted string) (string, error) {
	all := slices.Sorted(maps.Keys(f.named))
	if len(all) == 0 && len(f.logs) == 0 {
		return "", usagef("the files say nothing of any job: give its log, or what sacct or qstat says of it")
	} else if len(all) == 0 {
		return "", nil
	}
	// A job's own paths and its exact id are surer than a number somewhere in a log's name.
	tests := []func(*account.Record) bool{f.wroteALog, f.namesALog(idInName), f.namesALog(filepath.Base)}
	if wanted != "" {
		tests = []func(*account.Record) bool{func(r *account.Record) bool { return slices.Contains(r.IDs(), wanted) }}
	}
	for _, test := range tests {
		fitting := slices.DeleteFunc(slices.Clone(all), func(id string) bool { return !slices.ContainsFunc(f.named[id], test) })
		if len(fitting) == 1 {
			return fitting[0], nil
		}
	}
	switch {
	case wanted != "":
		return "", usagef("the files do not list job %.40q: they have %s", wanted, words.Few(all))
	case len(all) > 1:
		return "", usagef("the files list several jobs (%s): name one with --job", words.Few(all))
	}
	for _, log := range f.logs {
		if found := defaultLogName.FindStringSubmatch(filepath.Base(log.Log)); found != nil {
			return "", usagef("%s is of job %s, and the other files are of job %s: name it with --job if they are the same", log.Log, found[1], all[0])
		}
	}
	return all[0], nil
}

func (f *jobFiles) wroteALog(r *account.Record) bool {
	return slices.ContainsFunc(f.logs, func(log *account.Record) bool {
		return slices.ContainsFunc(r.Outputs(), func(path string) bool { return path != "" && filepath.Base(path) == filepath.Base(log.Log) })
	})
}

var numberInName = regexp.MustCompile(`\d+(_\d+)?`)

func (f *jobFiles) namesALog(part func(path string) string) func(*account.Record) bool {
	var numbers []string
	for _, log := range f.logs {
		numbers = append(numbers, numberInName.FindAllString(part(log.Log), -1)...)
	}
	return func(r *account.Record) bool {
		return slices.ContainsFunc(r.IDs(), func(id string) bool {
			number, _, _ := strings.Cut(id, ".") // PBS adds its server's name
			return slices.Contains(numbers, number)
		})
	}
}

// defaultLogName matches the names that Slurm and PBS give to logs.
var defaultLogName = regexp.MustCompile(`(?:^slurm-|\.[oe])(\d+(?:_\d+)?)(?:\.\w+)*$`)

// idInName returns the job's id where a log's name is sure to hold it, or else the name.
func idInName(path string) string {
	if found := defaultLogName.FindStringSubmatch(filepath.Base(path)); found != nil {
		return found[1]
	} else if path == "" {
		return ""
	}
	return sources.Stem(path)
}

func readOnce(path string) bool {
	info, err := os.Stat(path)
	return err != nil || !info.Mode().IsRegular()
}

// findFaults replays the files, because only the detectors can tell a hang from a quiet spell, or divergence from noise.
func (a *app) findFaults(ctx context.Context, evidence *account.Evidence, paths []string, job string) error {
	m := &replaySource{cluster: a.settings.Cluster, jobs: []string{job}}
	for _, path := range paths {
		m.inputs = append(m.inputs, func(_ context.Context, sink ingest.Sink) error {
			_, err := a.readFile(ingest.File{Name: path, Job: job, ByTime: true}, sink)
			return err
		})
	}
	player := replay.NewPlayer(engine.New(m.under(a.settings)))
	err := cmp.Or(replay.Merge(ctx, m.inputs, player.Play, func(error) {})...) // the first reading has named the problems
	addFindings(evidence, m.finish(player), job)
	return err
}

func addFindings(evidence *account.Evidence, incidents []incident.Incident, job string) {
	for _, found := range incidents {
		for _, f := range found.Findings {
			if f.Job != job {
				continue
			}
			if f.Effect == event.Stalled {
				evidence.Stall = &f
			}
			evidence.AddFinding(&f, f.Closed && found.Outcome != incident.OutcomeJobEnded)
		}
	}
}
