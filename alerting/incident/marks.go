package incident

import (
	"cmp"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const (
	// The most marks of one action that are kept: of one person, and of one tenant or of the operators.
	maxMarksOfPerson, maxMarksOfTenant = 5, 50
	// madeTogether is the most time between the two marks that `jobwatch ack --false-alarm` makes.
	madeTogether = 10 * time.Second
)

// Mark records who acknowledged an incident or called it a false alarm, and when.
type Mark struct {
	Action   event.Action `json:"action,omitempty"`
	Operator bool         `json:"operator,omitempty"`
	By       string       `json:"by,omitempty"`
	At       time.Time    `json:"at"`
	Note     string       `json:"note,omitempty"`
	// For lists those whom a user's mark counts for. An operator's counts for all.
	For []event.Tenant `json:"for,omitempty"`
	// Job is how an earlier release said whom the holder of a link spoke for.
	Job string `json:"job,omitempty"`
}

// Tenant is whom the job's marks count for.
func (j Job) Tenant() event.Tenant {
	if j.Account != "" {
		return event.Tenant{Account: j.Account}
	}
	return event.Tenant{User: j.User}
}

// Tenants lists those of the incident's jobs, in order and each once.
func (i *Incident) Tenants() []event.Tenant {
	return tenantsOf(i.Jobs, func(*Job) bool { return true })
}

func tenantsOf(jobs []Job, keep func(*Job) bool) (tenants []event.Tenant) {
	for n := range jobs {
		if keep(&jobs[n]) {
			tenants = append(tenants, jobs[n].Tenant())
		}
	}
	slices.SortFunc(tenants, func(a, b event.Tenant) int {
		return cmp.Or(cmp.Compare(a.Account, b.Account), cmp.Compare(a.User, b.User))
	})
	return slices.Compact(tenants)
}

// MarksOf returns the marks of one action, the oldest first.
func (i *Incident) MarksOf(action event.Action) (marks []Mark) {
	for _, m := range i.Marks {
		if m.Action == action {
			marks = append(marks, m)
		}
	}
	return marks
}

// FalseAlarmFor reports whether the incident counts as a false alarm for one of its jobs.
func (i *Incident) FalseAlarmFor(job Job) bool {
	return i.FalseAlarm != nil || i.markedFor(event.ActionFalseAlarm, job.Tenant())
}

// CountedLoss is GPUHoursLost, less the share of the jobs for which the incident is a false alarm. Totals add this up.
func (i *Incident) CountedLoss() float64 {
	if i.FalseAlarm != nil {
		return 0
	} else if len(i.Marks) == 0 {
		return i.GPUHoursLost
	}
	var dropped float64
	kept := i.MoreJobs
	for _, job := range i.Jobs {
		if i.FalseAlarmFor(job) {
			dropped += job.GPUHoursLost
		} else {
			kept++
		}
	}
	if kept == 0 && len(i.Jobs) > 0 {
		return 0 // Each figure is rounded, so subtracting could leave a little.
	}
	return max(0, hundredths(i.GPUHoursLost-dropped))
}

func (i *Incident) markedFor(action event.Action, tenant event.Tenant) bool {
	return slices.ContainsFunc(i.Marks, func(m Mark) bool { return m.Action == action && slices.Contains(m.For, tenant) })
}

// AddMark records an acknowledgement or a false alarm, unless it adds nothing to one that the same person made.
// Beyond their bounds, the oldest but one makes room, so that nobody can push out another tenant's.
func (i *Incident) AddMark(mark Mark) {
	marks := slices.Clone(i.placedMarks())
	mark = i.placed(mark)
	sameTenant := func(m Mark) bool {
		return m.Action == mark.Action && m.Operator == mark.Operator && slices.Equal(m.For, mark.For)
	}
	samePerson := func(m Mark) bool { return sameTenant(m) && m.By == mark.By }
	if !slices.ContainsFunc(marks, func(m Mark) bool { return samePerson(m) && (m.Note == mark.Note || mark.Note == "") }) {
		marks = append(makeRoom(makeRoom(marks, samePerson, maxMarksOfPerson), sameTenant, maxMarksOfTenant), mark)
	}
	i.SetMarks(marks)
}

func makeRoom(marks []Mark, counts func(Mark) bool, most int) []Mark {
	var places []int
	for n, m := range marks {
		if counts(m) {
			places = append(places, n)
		}
	}
	if len(places) < most {
		return marks
	}
	return slices.Delete(marks, places[1], places[1]+1)
}

// UndoFalseAlarm takes back the false alarms of the person whose or, with no name, everybody's. An operator takes back any, and
// a user only their tenants' share of users' marks. An acknowledgement that was made with one goes with it, so that reminders resume.
func (i *Incident) UndoFalseAlarm(asker Mark, whose string) {
	all := i.placedMarks()
	undone := slices.DeleteFunc(slices.Clone(all), func(m Mark) bool {
		return m.Action != event.ActionFalseAlarm || whose != "" && m.By != whose || m.Operator && !asker.Operator
	})
	var marks []Mark
	for _, m := range all {
		goes := slices.ContainsFunc(undone, func(u Mark) bool {
			return u.By == m.By && u.Operator == m.Operator && u.Note == m.Note && !u.At.Before(m.At) && u.At.Sub(m.At) <= madeTogether
		})
		if goes && !asker.Operator && len(m.For) > 0 {
			m.For = slices.DeleteFunc(slices.Clone(m.For), func(t event.Tenant) bool { return slices.Contains(asker.For, t) })
			goes = len(m.For) == 0
		} else if goes && !asker.Operator {
			goes = m.By == asker.By
		}
		if !goes {
			marks = append(marks, m)
		}
	}
	i.SetMarks(marks)
}

// SetMarks gives a whole incident its marks. Its Acknowledged and FalseAlarm become those that count for the operators.
func (i *Incident) SetMarks(marks []Mark) {
	i.Marks = marks
	i.cutMarks(Viewer{Operator: true}, i)
}

// cutMarks gives a view, which has its jobs already, the marks that the viewer may see: the operators' and their own tenants'.
func (i *Incident) cutMarks(v Viewer, whole *Incident) {
	all := whole.placedMarks()
	i.Marks, i.Acknowledged, i.FalseAlarm = all, nil, nil
	if len(all) == 0 {
		return
	}
	tenants := i.Tenants()
	if !v.Operator {
		i.Marks = nil
		for _, m := range all {
			if len(m.For) == 0 && !m.Operator && v.User != "" && m.By == v.User {
				m.For = tenants
			}
			m.For = slices.DeleteFunc(slices.Clone(m.For), func(t event.Tenant) bool { return !slices.Contains(tenants, t) })
			if m.Operator || len(m.For) > 0 {
				i.Marks = append(i.Marks, m)
			}
		}
	} else if whole.Infrastructure || slices.ContainsFunc(whole.Findings, func(f event.Finding) bool { return f.OfCluster() }) {
		tenants = nil // Users cannot take a fault of the cluster off the operators' hands.
	}
	i.Acknowledged, i.FalseAlarm = i.counting(event.ActionAcknowledge, tenants), i.counting(event.ActionFalseAlarm, tenants)
}

// counting returns the first mark that settles the matter: an operator's, or any if each of some tenants has made one.
func (i *Incident) counting(action event.Action, tenants []event.Tenant) *Mark {
	all := len(tenants) > 0 && !slices.ContainsFunc(tenants, func(t event.Tenant) bool { return !i.markedFor(action, t) })
	for _, m := range i.Marks {
		if m.Action == action && (m.Operator || all) {
			m.For = nil
			return &m
		}
	}
	return nil
}

// placedMarks returns the marks, each with its For. It copies them only to change one.
func (i *Incident) placedMarks() []Mark {
	if !slices.ContainsFunc(i.Marks, Mark.unplaced) {
		return i.Marks
	}
	marks := make([]Mark, len(i.Marks))
	for n, m := range i.Marks {
		marks[n] = i.placed(m)
	}
	return marks
}

func (m Mark) unplaced() bool { return !m.Operator && len(m.For) == 0 }

// placed works out whom a mark of an earlier release counts for: the tenants of its author's jobs, or else the only one that was hurt.
func (i *Incident) placed(m Mark) Mark {
	if !m.unplaced() {
		return m
	}
	m.For = tenantsOf(i.Jobs, func(job *Job) bool { return m.Job != "" && job.Job == m.Job || job.User == m.By })
	if len(m.For) == 0 && i.MoreJobs == 0 {
		if all := i.Tenants(); len(all) == 1 {
			m.For = all
		}
	}
	return m
}
