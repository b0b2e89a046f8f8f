package web

import (
	"bytes"
	"cmp"
	"html/template"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/runbooks"
	"github.com/jobwatch-hpc/jobwatch/internal/account"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
	"github.com/jobwatch-hpc/jobwatch/services/web/chart"
)

const (
	// maxStories is how many incidents a file tells in full. The rest, which are the least severe, get a line each.
	maxStories = 25
	// maxCurves is how many of an owner's jobs get curves. Of a cluster's, maxStories do.
	maxCurves = 200
)

// Report is what a replay found, to be written as one file that needs nothing else.
type Report struct {
	Incidents []incident.Incident
	// Jobs are set when the input was their own files. The file is then for their owner, and otherwise for operators.
	Jobs []OwnJob
	// Partial says that some of the input could not be read.
	Partial  bool
	Runbooks *runbooks.Library
	Kinds    kind.Catalog
	// Events hands over, once, the events that were replayed.
	Events func(each func([]event.Event) error) error
}

// OwnJob is a job's account, with the ids that its events and findings have.
type OwnJob struct {
	IDs     []string
	Account account.Account
}

// IsReport reports whether a file that starts so is a Report, of this release or an earlier one.
func IsReport(head []byte) bool {
	return bytes.HasPrefix(head, []byte("<!doctype html>")) && bytes.Contains(head, []byte(" · jobwatch</title>"))
}

type reportPage struct {
	frame
	Partial, ForOwner bool
	// Index and Stories are the operators' view.
	Index   []summary
	Stories []story
	Jobs    []*reportedJob
	// MoreJobs is set when a cluster had jobs with steps that are not shown.
	MoreJobs bool

	byID map[string]*reportedJob
}

// reportedJob is one job's part of a report. For operators it has only its ID and its curves.
type reportedJob struct {
	ID       string
	Account  toldAccount
	Stories  some[story]
	Runbooks []ownersRunbook
	Stages   some[drawnStage]
	// Uncharted is set for a job past maxCurves.
	Uncharted bool

	ids      []string
	steps    chart.Stages
	lastStep time.Time
	// attempt is the latest that made a step.
	attempt  int
	findings []event.Finding
}

// Adds reports whether an incident's advice says what the account's does not.
func (j *reportedJob) Adds(advice string) bool { return !strings.Contains(j.Account.Advice, advice) }

// Quotes reports whether the account already shows these lines of the log.
func (j *reportedJob) Quotes(lines string) bool {
	first, _, _ := strings.Cut(lines, "\n")
	return strings.Contains(j.Account.Quote+j.Account.OtherError, first)
}

type ownersRunbook struct {
	Body template.HTML
	Wiki string
}

type drawnStage struct {
	Title string
	drawing
}

// Write writes the file.
func (r *Report) Write(w io.Writer) error {
	page := &reportPage{frame: frame{Standalone: true}, Partial: r.Partial, ForOwner: len(r.Jobs) > 0, byID: map[string]*reportedJob{}}
	incidents := slices.SortedStableFunc(slices.Values(r.Incidents), func(a, b incident.Incident) int {
		return cmp.Compare(b.Severity.Level(), a.Severity.Level())
	})
	var collectors []*chart.Collector
	if page.ForOwner {
		page.listOwnJobs(r.Jobs)
	} else {
		collectors = page.tellOperators(r, incidents)
	}
	err := r.Events(func(batch []event.Event) error {
		for _, collector := range collectors {
			_ = collector.Add(batch) // It never fails.
		}
		page.takeSteps(batch)
		return nil
	})
	for i := 0; i < len(page.Jobs) && page.ForOwner; i++ {
		page.Jobs[i].tellIncidents(page.frame, incidents, r.Runbooks)
	}
	for i := 0; i < len(collectors) && err == nil; i++ {
		page.Stories[i].Charts, err = draw(collectors[i].Figure(pagePanels))
	}
	if err = cmp.Or(err, page.drawJobs(incidents)); err != nil {
		return err
	}
	html, err := parseTemplates().render("report", page)
	if err == nil {
		_, err = w.Write(html)
	}
	return err
}

func (p *reportPage) tellOperators(r *Report, incidents []incident.Incident) (collectors []*chart.Collector) {
	p.Title = words.Count(len(incidents), "incident")
	for i := range incidents {
		s := tell(p.frame, &incidents[i], incident.Viewer{Operator: true}, r.Runbooks)
		p.Index = append(p.Index, summary{View: s.View, Status: s.Status, Title: s.Title})
		if i >= maxStories {
			continue
		}
		p.Stories, p.Index[i].Link = append(p.Stories, s), "#"+s.ID
		collectors = append(collectors, chart.OfIncident(s.View, r.Kinds))
		for _, f := range s.View.Findings {
			p.clusterJob(f.Job)
		}
	}
	if len(p.Stories) == 1 {
		p.Title = p.Stories[0].Title
	}
	return collectors
}

// clusterJob finds or adds a job whose curves operators are shown. It is nil when there is no room.
func (p *reportPage) clusterJob(id string) *reportedJob {
	if p.byID[id] == nil && id != "" && len(p.Jobs) < maxStories {
		job := &reportedJob{ID: id}
		p.Jobs, p.byID[id] = append(p.Jobs, job), job
	}
	return p.byID[id]
}

func (p *reportPage) listOwnJobs(jobs []OwnJob) {
	for _, own := range jobs {
		job := &reportedJob{Account: tellAccount(own.Account), ids: own.IDs}
		p.Jobs = append(p.Jobs, job)
		for _, id := range own.IDs {
			p.byID[id] = job
		}
	}
	slices.SortStableFunc(p.Jobs, func(a, b *reportedJob) int { return b.Account.urgency() - a.Account.urgency() })
	for i, job := range p.Jobs {
		job.ID, job.Uncharted = "job-"+strconv.Itoa(i+1), i >= maxCurves
	}
	if p.Title = words.Count(len(p.Jobs), "job"); len(p.Jobs) == 1 {
		p.Title = p.Jobs[0].Account.Title
	}
}

// tellIncidents words the job's part of each incident for its owner, with the runbooks of those that matter.
func (j *reportedJob) tellIncidents(f frame, incidents []incident.Incident, library *runbooks.Library) {
	var stories []story
	for i := range incidents {
		var owner incident.Viewer
		for _, hurt := range incidents[i].Jobs {
			if slices.Contains(j.ids, hurt.Job) {
				owner.Runs = append(owner.Runs, hurt.Run)
			}
		}
		view, ok := incidents[i].For(owner)
		if !ok {
			continue
		}
		// Another job's later log runs the clock on until this one is given up, which is no news of it.
		if view.Outcome == incident.OutcomeUnknown && !view.StageEnded() && j.lastStep.Before(view.Resolved.Add(time.Hour)) {
			view.State, view.Outcome, view.Resolved = incident.StateOpen, "", time.Time{}
		}
		s := tell(f, &view, owner, library)
		// A log's job goes by the file's name, and its account by the id in that.
		s.Title = strings.Replace(s.Title, "Job "+j.ids[0]+" ", "Job "+cmp.Or(j.Account.Job, j.ids[0])+" ", 1)
		// That one fault cleared must not read as if a job that ends badly had, and no fault outlasts its attempt.
		present := slices.ContainsFunc(view.Jobs, func(hurt incident.Job) bool { return hurt.Attempt >= j.attempt })
		if view.Outcome == incident.OutcomeRecovered && j.Account.urgency() > 0 || view.State == incident.StateOpen && !present {
			s.Status, s.Message.News, s.Message.Next = badge{neutral, "Earlier"}, "", ""
		}
		if s.Message.Next == library.Next(event.Finding{Kind: view.Cause.Kind}, false) {
			s.Message.Next = j.next(view.Cause.Kind, library)
		}
		stories = append(stories, s)
		runbook := ownersRunbook{nested(library.OwnersHTML(string(view.Cause.Kind))), library.Link(string(view.Cause.Kind))}
		if view.Severity != event.Info && runbook != (ownersRunbook{}) && !slices.Contains(j.Runbooks, runbook) {
			j.Runbooks = append(j.Runbooks, runbook)
		}
	}
	j.Stories = first(maxStories, stories)
	// An account advises only on a bad end.
	if len(j.Account.Findings) > 0 && !j.Account.Findings[0].Recovered && j.Account.Advice == "" {
		j.Account.Advice = j.next(j.Account.Findings[0].Kind, library)
	}
}

// next is the runbook's step for the owner, who cannot stop a job that has ended.
func (j *reportedJob) next(of event.Kind, library *runbooks.Library) string {
	ended := j.Account.Outcome != account.Running && j.Account.Outcome != account.Unknown && j.Account.Outcome != account.Hung
	return library.Next(event.Finding{Kind: of, Variant: words.If(ended, "ended")}, false)
}

func (p *reportPage) takeSteps(batch []event.Event) {
	for i := range batch {
		e := &batch[i]
		if e.Type != event.TypeStep {
			continue
		}
		job := p.byID[e.Job]
		if job == nil && !p.ForOwner {
			job = p.clusterJob(e.Job)
			p.MoreJobs = p.MoreJobs || job == nil
		}
		if job == nil {
			continue
		}
		if job.lastStep, job.attempt = event.Later(job.lastStep, e.Time), max(job.attempt, e.Attempt); !job.Uncharted {
			job.steps.Add(e)
		}
	}
}

func (p *reportPage) drawJobs(incidents []incident.Incident) error {
	for i := range incidents {
		for _, f := range incidents[i].Findings {
			if job := p.byID[f.Job]; job != nil && !f.Ending.Withdraws() {
				job.findings = append(job.findings, f)
			}
		}
	}
	for _, job := range p.Jobs {
		var stages []chart.Stage
		stages, job.Stages.More = job.steps.Figures(job.findings)
		for _, stage := range stages {
			drawn, err := draw(stage.Figure)
			if err != nil {
				return err
			}
			job.Stages.Shown = append(job.Stages.Shown, drawnStage{stage.Title, drawn})
		}
	}
	return nil
}
