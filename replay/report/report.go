// Package report sums incidents, and the GPU-hours that they cost, by account, kind and node.
package report

import (
	"cmp"
	"encoding/csv"
	"io"
	"iter"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// unnamedRow names the row of incidents with no account, or with no known node.
const unnamedRow = "(none)"

// Row is the sums of one account, kind or node.
type Row struct {
	Name string `json:"name,omitempty"`
	// Incidents includes the FalseAlarms, which lose no GPU-hours.
	Incidents    int     `json:"incidents"`
	FalseAlarms  int     `json:"false_alarms"`
	GPUHoursLost float64 `json:"gpu_hours_lost"`
	// GPUHoursSaved is what actions probably saved. A false alarm saves none.
	GPUHoursSaved float64 `json:"gpu_hours_saved,omitempty"`
}

// Report has its rows the most costly first. An incident counts under each account that it hurt,
// with that account's own loss, under the kind of its cause, and under each of that cause's nodes, which share its loss.
type Report struct {
	From     time.Time `json:"from,omitzero"`
	To       time.Time `json:"to,omitzero"`
	Total    Row       `json:"total"`
	Accounts []Row     `json:"accounts"`
	Kinds    []Row     `json:"kinds"`
	Nodes    []Row     `json:"nodes"`
	// Users are counted as accounts are. Only JSON and the weekly mail show them.
	Users []Row `json:"users"`
	// SavedMethod says how GPUHoursSaved is estimated. It is set if any incident has an action.
	SavedMethod string `json:"saved_method,omitempty"`
}

// Sum reports on the incidents of warning and above that opened from from until to. A zero time leaves that end open.
func Sum(incidents []incident.Incident, from, to time.Time) Report {
	return SumEach(slices.Values(incidents), from, to, Whose{})
}

// SumEach is Sum for incidents that are too many to hold. It sums only some jobs' share of each.
func SumEach(incidents iter.Seq[incident.Incident], from, to time.Time, whose Whose) Report {
	total, accounts, users, kinds, nodes := table{}, table{}, table{}, table{}, table{}
	method, counted := "", map[string]bool{}
	for next := range incidents {
		i, cost := &next, CostOf(&next)
		share := cost.Share(Part{Whose: whose})
		if !share.Counted || !Within(i.Opened, from, to) {
			continue
		}
		total.add("", share)
		kinds.add(string(cost.Kind), share)
		names := cost.Nodes
		if len(names) == 0 {
			names = []string{unnamedRow}
		}
		for _, node := range names {
			nodes.add(node, share.on(1, len(names)))
		}
		for name, share := range cost.sharesBy(whose, func(job *JobCost) string { return job.Account }) {
			accounts.add(name, share)
		}
		for name, share := range cost.sharesBy(whose, func(job *JobCost) string { return job.User }) {
			users.add(name, share)
		}
		for _, act := range i.Actions {
			job, _ := i.Job(act.Run)
			if !whose.Has(job) {
				continue
			}
			method = event.SavingMethod
			// Several incidents may list one act.
			if act.Status == event.ActDone && act.GPUHoursSaved > 0 && !i.FalseAlarmFor(job) && !counted[act.ID] {
				counted[act.ID] = act.ID != ""
				total.save(act.GPUHoursSaved, "")
				kinds.save(act.GPUHoursSaved, string(i.Cause.Kind))
				nodes.save(act.GPUHoursSaved, names...)
				accounts.save(act.GPUHoursSaved, cmp.Or(job.Account, unnamedRow))
				users.save(act.GPUHoursSaved, cmp.Or(job.User, unnamedRow))
			}
		}
	}
	return Report{
		From: from, To: to, Total: append(total.rows(), Row{})[0], SavedMethod: method,
		Accounts: accounts.rows(), Kinds: kinds.rows(), Nodes: nodes.rows(), Users: users.rows(),
	}
}

type table map[string]Row

func (t table) add(name string, s Share) {
	row := t[name]
	row.Name = name
	row.Add(s)
	t[name] = row
}

// save shares hours between some rows.
func (t table) save(hours float64, names ...string) {
	for _, name := range names {
		row := t[name]
		row.Name, row.GPUHoursSaved = name, row.GPUHoursSaved+hours/float64(len(names))
		t[name] = row
	}
}

func (t table) rows() []Row {
	rows := []Row{}
	for _, row := range t {
		rows = append(rows, row.Rounded())
	}
	slices.SortFunc(rows, func(a, b Row) int {
		return cmp.Or(cmp.Compare(b.GPUHoursLost, a.GPUHoursLost), b.Incidents-a.Incidents, cmp.Compare(a.Name, b.Name))
	})
	return rows
}

// Cells are the report as one table, under its heading. It has a column of hours saved only where there were actions.
func (r Report) Cells() [][]string {
	cells := [][]string{{"by", "name", "incidents", "false_alarms", "gpu_hours_lost", "gpu_hours_saved"}}
	for _, part := range []struct {
		by   string
		rows []Row
	}{{"account", r.Accounts}, {"kind", r.Kinds}, {"node", r.Nodes}, {"total", []Row{r.Total}}} {
		for _, row := range part.rows {
			cells = append(cells, []string{
				part.by, row.Name, strconv.Itoa(row.Incidents), strconv.Itoa(row.FalseAlarms), strconv.FormatFloat(row.GPUHoursLost, 'f', 2, 64),
				strconv.FormatFloat(row.GPUHoursSaved, 'f', 2, 64),
			})
		}
	}
	for n := 0; n < len(cells) && r.SavedMethod == ""; n++ {
		cells[n] = cells[n][:len(cells[n])-1]
	}
	return cells
}

// WriteCSV puts an apostrophe before any name that a spreadsheet would take for a formula.
func (r Report) WriteCSV(w io.Writer) error {
	cells := r.Cells()
	for _, row := range cells {
		// A spreadsheet that splits at semicolons or tabs would begin a cell inside the name.
		name := strings.ReplaceAll(event.Printable(row[1]), ";", " ")
		row[1] = name
		if strings.IndexAny(strings.TrimSpace(name), "=+-@") == 0 {
			row[1] = "'" + name
		}
	}
	return csv.NewWriter(w).WriteAll(cells)
}
