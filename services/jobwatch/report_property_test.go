package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
	"github.com/jobwatch-hpc/jobwatch/replay/report"
	"github.com/jobwatch-hpc/jobwatch/services/api"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
	"github.com/jobwatch-hpc/jobwatch/services/server"
	"github.com/jobwatch-hpc/jobwatch/services/web"
)

func oneOf[T any](r *rand.Rand, of ...T) T { return of[r.IntN(len(of))] }

// someDay is often midnight exactly, or a second before it.
func someDay(r *rand.Rand) time.Time {
	return time.Date(2026, 3, 1+r.IntN(6), 0, 0, oneOf(r, 0, -1, r.IntN(86400)), 0, time.Local)
}

// someFault is on some nodes or in a job's own code, and hurts up to 20 jobs of several accounts, whose views of it differ.
func someFault(r *rand.Rand, n int) incident.Incident {
	opened := someDay(r)
	i := incident.Incident{ID: fmt.Sprint("i", n), State: incident.StateOpen}
	find := func(f event.Finding) int {
		f.Severity, f.Detected, f.Closed = oneOf(r, event.Info, event.Warning, event.Critical), oneOf(r, opened, opened, someDay(r)), r.IntN(8) > 0
		i.Findings = append(i.Findings, f)
		return len(i.Findings) - 1
	}
	cause, nodes := oneOf[event.Kind](r, "gpu_fault", "metadata_stall"), r.IntN(4)
	for node := range nodes {
		find(event.Finding{Kind: cause, Node: fmt.Sprint("n", (n+node)%4), Device: "0", Blame: event.BlameCluster})
	}
	for _, id := range r.Perm(20)[:oneOf(r, 1, 1, 2, 3, 5, 20)] {
		job := incident.Job{
			Job: fmt.Sprint(id), Run: fmt.Sprint(id, "/0"), User: oneOf(r, "ann", "bob", "cy"), Account: oneOf(r, "vision", "speech", "bio", ""),
			GPUHoursLost: float64(r.IntN(500)) / 100,
		}
		if id >= 16 {
			job.Array, job.Alias = "99", fmt.Sprint("99_", id)
		}
		if nodes > 0 {
			job.Findings = []int{r.IntN(nodes)}
		}
		job.Findings = append(job.Findings, find(event.Finding{
			Kind: oneOf[event.Kind](r, "training_stalled", "own_rule"), Job: job.Job, Node: oneOf(r, "", "n1"), Blame: event.BlameJob,
		}))
		i.Jobs = append(i.Jobs, job)
	}
	i, _ = i.For(incident.Viewer{Accounts: []string{"vision", "speech", "bio"}, Runs: runsOf(i.Jobs)}) // That sums it up.
	for range oneOf(r, 0, 0, 1, 2) {
		job, operator := oneOf(r, i.Jobs...), r.IntN(5) == 0
		i.AddMark(incident.Mark{Action: event.ActionFalseAlarm, By: job.User, Operator: operator, For: []event.Tenant{job.Tenant()}})
	}
	return i
}

func runsOf(jobs []incident.Job) (runs []string) {
	for _, job := range jobs {
		runs = append(runs, job.Run)
	}
	return runs
}

var (
	historyTotal = regexp.MustCompile(`<h2>(\d+) incidents?(?: counted)?(?:, including (\d+) false alarms?)?(?:, about ([\d.]+) GPU-hours lost)?</h2>`)
	historyLine  = regexp.MustCompile(`href="./incidents/(i\d+)"`)
	historyHours = regexp.MustCompile(`· ([\d.]+) GPU-hours lost`)
)

// readHistory returns the total of the history, the ids on all its pages, and the sum of their lines' GPU-hours.
func readHistory(t *testing.T, address, token string, query url.Values) (total report.Row, ids []string, hours float64) {
	for number, more := 1, true; more; number++ {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, fmt.Sprint(address, "/incidents?page=", number, "&", query.Encode()), nil)
		apitest.Must(t, err)
		request.Header.Set("Authorization", "Bearer "+token)
		response, err := http.DefaultClient.Do(request)
		apitest.Must(t, err)
		body, err := io.ReadAll(response.Body)
		response.Body.Close()
		apitest.Must(t, err)
		page := string(body)
		found := historyTotal.FindStringSubmatch(page)
		if found == nil {
			return total, nil, 0
		}
		total.Incidents, _ = strconv.Atoi(found[1])
		total.FalseAlarms, _ = strconv.Atoi(found[2])
		total.GPUHoursLost, _ = strconv.ParseFloat(found[3], 64)
		for _, line := range historyLine.FindAllStringSubmatch(page, -1) {
			ids = append(ids, line[1])
		}
		for _, line := range historyHours.FindAllStringSubmatch(page, -1) {
			lost, _ := strconv.ParseFloat(line[1], 64)
			hours += lost
		}
		more = strings.Contains(page, `rel="next"`)
	}
	return total, ids, hours
}

func TestTheHistoryAndTheCommandsGiveTheSameFigures(t *testing.T) {
	const stored = 70
	r := rand.New(rand.NewPCG(18, 1))
	s := apitest.Start(t, "", apitest.Storing(stored, func(n int) incident.Incident { return someFault(r, n) }),
		func(ctx context.Context, service *server.Service, a *api.API) error {
			return web.Mount(ctx, service, a, web.Options{Terminal: io.Discard})
		})
	t.Setenv("JOBWATCH_SERVER", s.URL)
	apitest.Await(t, "the incidents", func() bool {
		_, ids, _ := readHistory(t, s.URL, s.Admin, nil)
		return len(ids) == stored
	})
	// The scheduler's word on a task makes 99 an array's id.
	s.Send(t, apitest.Line("job", 0, `"job":"99_1","array":"99","state":"pending","user":"ann","account":"vision"`))
	apitest.Await(t, "the array", func() bool {
		_, ids, _ := readHistory(t, s.URL, s.Admin, url.Values{"job": {"99"}})
		return len(ids) > 0
	})
	tokens := []string{s.Admin, s.Admin, s.Token(t, &v1.CreateTokenRequest{User: "ann"}), s.Token(t, &v1.CreateTokenRequest{User: "lead", Accounts: []string{"vision"}}),
		s.Token(t, &v1.CreateTokenRequest{User: "bob", Accounts: []string{"vision", "speech"}})}
	var compared report.Row
	for range 40 {
		token, query, flags := oneOf(r, tokens...), url.Values{}, ""
		t.Setenv("JOBWATCH_TOKEN", token)
		first := time.Date(2026, 3, 1+r.IntN(3), 0, 0, 0, 0, time.Local)
		written := func(t time.Time) string {
			return oneOf(r, t.Format(time.DateOnly), t.In(time.FixedZone("", -5*3600)).Format(time.RFC3339))
		}
		for _, filter := range [][2]string{
			{"account", oneOf(r, "vision", "speech")}, {"job", oneOf(r, fmt.Sprint(r.IntN(20)), "99_17", "99")}, {"from", written(first)}, {"to", written(first.AddDate(0, 0, 1+r.IntN(3)))},
		} {
			if r.IntN(3) == 0 {
				query.Set(filter[0], filter[1])
				flags += " --" + filter[0] + " " + filter[1]
			}
		}
		var sums report.Report
		apitest.Must(t, json.Unmarshal([]byte(expect(t, "report --json"+flags, "", 0, "", "")), &sums))
		same := func(query url.Values, want report.Row) (ids []string) {
			t.Helper()
			got, ids, lines := readHistory(t, s.URL, token, query)
			if got.Incidents != want.Incidents || got.FalseAlarms != want.FalseAlarms || fmt.Sprintf("%.2f", got.GPUHoursLost) != fmt.Sprintf("%.2f", want.GPUHoursLost) {
				t.Errorf("?%s has %+v, and report%s has %+v", query.Encode(), got, flags, want)
			}
			// A line has three digits.
			if math.Abs(lines-want.GPUHoursLost) > 0.01+0.005*want.GPUHoursLost {
				t.Errorf("the lines of ?%s add up to %.2f, and report%s has %+v", query.Encode(), lines, flags, want)
			}
			compared.Incidents, compared.FalseAlarms = compared.Incidents+want.Incidents, compared.FalseAlarms+want.FalseAlarms
			return ids
		}
		onPage := same(query, sums.Total)

		lines := expect(t, "incidents --json"+flags, "", 0, "", "")
		var listed []string
		for _, id := range regexp.MustCompile(`(?m)^\{"id":"(\w+)"`).FindAllStringSubmatch(lines, -1) {
			listed = append(listed, id[1])
		}
		if slices.Reverse(listed); !slices.Equal(listed, onPage) {
			t.Errorf("?%s lists %v, and incidents%s lists %v", query.Encode(), onPage, flags, listed)
		}
		if total, _ := json.Marshal(sums.Total); lines != "" {
			expect(t, "report - --json"+flags, lines, 0, `"total":`+string(total), "")
		}

		// A filter by account, kind or node gives the report's row of that name.
		for n, rows := range [][]report.Row{sums.Accounts, sums.Kinds, sums.Nodes} {
			if rows = slices.DeleteFunc(rows, func(row report.Row) bool { return row.Name == "(none)" }); len(rows) > 0 {
				row := oneOf(r, rows...)
				narrower, _ := url.ParseQuery(query.Encode())
				narrower.Set([]string{"account", "kind", "node"}[n], row.Name)
				same(narrower, row)
			}
		}
	}
	if compared.Incidents < 1000 || compared.FalseAlarms < 100 {
		t.Errorf("only %+v were compared, which shows little", compared)
	}
}

func TestAReversedPeriodIsRefused(t *testing.T) {
	for _, command := range []string{"report", "incidents", "replay"} {
		for _, period := range []string{" --from 2026-03-02 --to 2026-03-01", " --from 2026-03-02T10:00 --to 2026-03-02T10:00", " --from 1d --to 2d", " --from 2199-01-01"} {
			expect(t, command+period, "", exitUsage, "", "--from must be before --to")
		}
	}
	expect(t, "incidents 7f3a9c21 --account vision", "", exitUsage, "", "takes no filter")
}
