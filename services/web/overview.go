package web

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/app/access"
	"github.com/jobwatch-hpc/jobwatch/internal/app/store"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

const (
	staleAfter   = access.StaleAfter
	offenderSpan = 90 * 24 * time.Hour
	maxOpen      = 20
	maxOffenders = 8
	maxJobRows   = 25
)

type overviewPage struct {
	frame
	Open some[summary]
	Jobs jobTable
	// Unheard counts the visitor's jobs whose health is unknown because something has fallen silent.
	Unheard int
	// Clusters are the others that the visitor may switch to.
	Clusters []string

	// The rest is for operators.
	Shadow    bool
	Map       nodeMap
	Queues    []queueRow
	Offenders []offender
	Sources   []healthRow
	Channels  []healthRow
}

func (s *site) overview(v *visit) error {
	page := overviewPage{frame: v.frame("Overview", "overview")}
	if search := v.r.FormValue("job"); search != "" {
		return v.redirect(page.Query("jobs", "q", search))
	}
	page.Live = true
	open, err := v.session.Incidents(v.ctx, access.Filter{OnlyOpen: true})
	if err != nil {
		return err
	}
	byUrgency(open)
	listed, jobs := first(maxOpen, open), v.session.Jobs()
	page.Open = some[summary]{v.summaries(page.frame, listed.Shown), listed.More}
	if page.Jobs, err = v.jobTable(page.frame, store.JobQuery{OnlyCurrent: true, Limit: maxJobRows}, open); err != nil {
		return err
	}
	page.Unheard = v.countUnheard(jobs)
	for _, c := range s.service.Clusters {
		if c != v.cluster && v.caller.Cluster == "" {
			page.Clusters = append(page.Clusters, c.Name())
		}
	}
	if v.caller.Operator() {
		cluster, err := v.session.Overview(v.ctx)
		if err != nil {
			return err
		}
		now := time.Now()
		row, _ := strconv.Atoi(v.r.FormValue("row")) // With no number, no row is opened.
		page.Shadow = s.service.Settings().Alerting.Shadow
		page.Map, page.Queues = mapNodes(v.session.NodesIn(&cluster, jobs, open), row), queueRows(cluster.Queues, now)
		page.Sources, page.Channels = sourceRows(&cluster, now), v.channelRows()
		if page.Offenders, err = v.offenders(now); err != nil {
			return err
		}
	}
	return v.show("overview", page)
}

type queueRow struct{ Name, Running, Pending, Median, Longest string }

func queueRows(queues []engine.Queue, now time.Time) []queueRow {
	var rows []queueRow
	for _, q := range queues {
		figure := func(signal event.Signal) string {
			value, known := q.Values[signal.String()]
			switch {
			case now.Sub(q.At) > staleAfter:
				return "unknown"
			case !known:
				return "–"
			case signal == event.QueueMedianWait || signal == event.QueueLongestWait:
				return words.Span(math.Round(value))
			}
			return strconv.Itoa(int(value))
		}
		rows = append(rows, queueRow{q.Name, figure(event.QueueRunning), figure(event.QueuePending), figure(event.QueueMedianWait), figure(event.QueueLongestWait)})
	}
	return rows
}

// offender is a device that has been the cause of several incidents.
type offender struct {
	Node, Device string
	Incidents    int
	GPUHoursLost float64
	Last         time.Time
}

func (v *visit) offenders(now time.Time) ([]offender, error) {
	byDevice := map[[2]string]offender{}
	err := v.session.Summaries(v.ctx, access.Filter{From: now.Add(-offenderSpan)}, func(found store.Summary) {
		if node, device := found.Device(); device != "" && found.Counted && !found.FalseAlarm {
			o := byDevice[[2]string{node, device}]
			byDevice[[2]string{node, device}] = offender{node, device, o.Incidents + 1, o.GPUHoursLost + found.GPUHoursLost, found.Opened}
		}
	})
	maps.DeleteFunc(byDevice, func(_ [2]string, o offender) bool { return o.Incidents < 2 })
	return first(maxOffenders, slices.SortedFunc(maps.Values(byDevice), func(a, b offender) int {
		return cmp.Or(b.Incidents-a.Incidents, b.Last.Compare(a.Last), cmp.Compare(a.Node+a.Device, b.Node+b.Device))
	})).Shown, err
}

// healthRow is the state of a source or a channel.
type healthRow struct {
	Name   string
	State  badge
	Detail string
}

// sourceRows sums each source up over the nodes that have it.
func sourceRows(cluster *engine.Overview, now time.Time) []healthRow {
	type tally struct {
		ok, failed, silent int
		reason             string
	}
	tallies := map[string]tally{}
	for _, node := range append([]engine.Node{{Sources: cluster.Sources}}, cluster.Nodes...) {
		for _, source := range node.Sources {
			t := tallies[source.Name]
			switch {
			case source.Status == event.StatusFailed:
				t.failed, t.reason = t.failed+1, cmp.Or(t.reason, strings.TrimPrefix(node.Name+": "+source.Reason, ": "))
			case source.Status == event.StatusOK && now.Sub(source.At) <= staleAfter:
				t.ok++
			default:
				t.silent++
			}
			tallies[source.Name] = t
		}
	}
	var rows []healthRow
	for _, name := range slices.Sorted(maps.Keys(tallies)) {
		t := tallies[name]
		share := func(n int) string {
			if all := t.ok + t.failed + t.silent; all > 1 {
				return " on " + strconv.Itoa(n) + " of " + strconv.Itoa(all)
			}
			return ""
		}
		row := healthRow{name, badge{good, "Working" + share(t.ok)}, t.reason}
		if t.failed > 0 {
			row.State = badge{warning, "Failing" + share(t.failed)}
		} else if t.silent > 0 {
			row.State = badge{unknown, "Silent" + share(t.silent)}
		}
		rows = append(rows, row)
	}
	return rows
}

func (v *visit) channelRows() []healthRow {
	var rows []healthRow
	for _, h := range v.cluster.Channels() {
		row := healthRow{h.Channel, badge{good, "Working"}, strconv.FormatInt(h.Delivered, 10) + " sent, " + strconv.Itoa(h.Pending) + " waiting"}
		if v.unconfigured()[h.Channel] {
			row.State, row.Detail = badge{warning, "Not configured"}, "Its messages go to the server's terminal."
		} else if h.Error != "" {
			row.State, row.Detail = badge{critical, "Failing"}, row.Detail+": "+h.Error
		} else if h.LastSuccess.IsZero() {
			row.State = badge{unknown, "Not yet used"}
		}
		rows = append(rows, row)
	}
	return rows
}
