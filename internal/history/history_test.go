package history

import (
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/influxdata/influxdb-client-go/v2/api/write"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

var start = time.Date(2026, 3, 2, 10, 0, 0, 0, time.UTC)

func at(second int) time.Time { return start.Add(time.Duration(second) * time.Second) }

// written returns the line protocol of one measurement.
func written(s Settings, measurement string, events []event.Event) (lines []string) {
	converter := NewConverter("", s, nil)
	for _, e := range events {
		converter.Add(&e)
	}
	points, _ := converter.Take(start)
	for _, p := range points {
		if p.Name() == prefix+measurement {
			lines = append(lines, write.PointToLineProtocol(p, time.Second))
		}
	}
	return lines
}

func holding(second int, job, account string, state event.State) event.Event {
	return event.Event{Type: event.TypeJob, Time: at(second), Job: job, Spec: &event.JobSpec{State: state, Account: account, Nodes: map[string][]string{"n01": {"0"}}}}
}

func sample(second int, values ...event.Value) event.Event {
	return event.Event{Type: event.TypeDevice, Time: at(second), Node: "n01", Device: "0", Values: values}
}

func wantLines(t *testing.T, lines []string, want ...string) {
	t.Helper()
	if len(lines) != len(want) {
		t.Fatalf("want %d lines, got\n%s", len(want), strings.Join(lines, ""))
	}
	for n, parts := range want {
		for part := range strings.FieldsSeq(parts) {
			if !strings.Contains(lines[n], part) {
				t.Errorf("no %s in %s", part, lines[n])
			}
		}
	}
}

func TestRollupsKeepWhatDetectorsNeed(t *testing.T) {
	gpu := func(second int, watts, reasons, errors float64) event.Event {
		return sample(second, event.Value{Signal: event.GPUPower, Number: watts}, event.Value{Signal: event.GPUThrottleReasons, Number: reasons}, event.Value{Signal: event.GPUECCCorrected, Number: errors})
	}
	events := []event.Event{
		holding(0, "1", "vision", event.StateRunning), gpu(0, 100, 0x20, 5), gpu(10, 300, 0x4, 6), gpu(20, -1, 0, 9),
		sample(21, event.Value{Signal: event.GPUXid, Number: 48}), sample(21, event.Value{Signal: event.GPUXid, Number: 63}),
		holding(30, "1", "vision", event.StateCompleted), holding(30, "2", "speech", event.StateRunning), gpu(30, 50, 0, 9), gpu(60, 70, 0, 9),
	}
	wantLines(t, written(Settings{}, "gpu", events),
		"account=vision job=1 resolution=1m gpu_power_watts=200 gpu_throttle_reasons=36 gpu_ecc_corrected_total=9 samples=3",
		"account=speech job=2 gpu_power_watts=50", "gpu_power_watts=70")
	wantLines(t, written(Settings{}, "events", events), ":48", ":63")
	wantLines(t, written(Settings{}, "allocations", events), `job_id="1" "running"`, `job_id="1" "completed"`, `job_id="2"`)
	wantLines(t, written(Settings{Raw: true}, "gpu", events), "resolution=raw", "", "", "", "")
}

func TestALossThatIsNotFiniteIsAFlagAndSpoilsNoMean(t *testing.T) {
	var events []event.Event
	for n, loss := range []float64{1, 3, math.NaN(), math.Inf(1), 5} {
		events = append(events, event.Event{Type: event.TypeStep, Time: at(n), Job: "1", Step: int64(n), Values: event.Values{{Signal: event.Loss, Number: loss}}})
	}
	wantLines(t, written(Settings{}, "model", events), "loss=2 step=1", "loss_nonfinite=1 step=2", "loss_nonfinite=1 step=3", "loss=5")
}

func TestTheNumberOfSeriesIsBounded(t *testing.T) {
	var events []event.Event
	for n := range 5000 {
		events = append(events, event.Event{Type: event.TypeStep, Time: start, Job: fmt.Sprint(n / 10), Rank: n % 10, Step: 1})
	}
	lines, series := written(Settings{JobSeriesPerDay: 20}, "model", events), map[string]bool{}
	for _, line := range lines {
		key, _, _ := strings.Cut(line, " ")
		series[key] = true
	}
	if len(lines) != len(events) || len(series) > 20+overflowTags {
		t.Errorf("%d points in %d series", len(lines), len(series))
	}
}

func FuzzEscape(f *testing.F) {
	f.Add("a\\\n'%41 é")
	f.Fuzz(func(t *testing.T, text string) {
		if escaped := escape(text); strings.ContainsAny(escaped, "\\\n'") || utf8.ValidString(text) && unescape(escaped) != text {
			t.Errorf("%q became %q", text, escaped)
		}
	})
}

func TestWritesToVersion2AsItIsDocumented(t *testing.T) {
	var status int
	var body string
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if r.URL.Path != "/api/v2/write" || r.Header.Get("Authorization") != "Token secret" || r.FormValue("org") != "hpc" || r.FormValue("bucket") != "jobwatch" {
			t.Errorf("asked %s", r.URL)
		}
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	}))
	defer server.Close()
	s := Settings{URL: server.URL, Org: "hpc", TokenFile: filepath.Join(t.TempDir(), "token")}
	if err := os.WriteFile(s.TokenFile, []byte("secret\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	points := []Point{Incident{ID: "1", Opened: start}.Point("")}
	for _, c := range []struct {
		status   int
		message  string
		rejected bool
	}{
		{204, "", false}, {400, "unable to parse", true}, {422, "partial write: points beyond retention policy", true},
		{400, "Please provide either orgID or org", false}, {401, "unauthorized access", false}, {404, "bucket not found", false}, {429, "", false}, {503, "", false},
	} {
		status, body = c.status, fmt.Sprintf(`{"code":"invalid","message":%q}`, c.message)
		if err := NewClient(s).Write(t.Context(), points); (err == nil) != (c.status == 204) || errors.Is(err, ErrRejected) != c.rejected {
			t.Errorf("%d %s gave %v", c.status, c.message, err)
		}
	}
	server.Close()
	if err := NewClient(s).Write(t.Context(), points); err == nil || errors.Is(err, ErrRejected) {
		t.Errorf("a server that is away gave %v", err)
	}
}

func TestOneBadPointCostsNoOtherWhereBatchesAreRefusedWhole(t *testing.T) {
	for refusal, want := range map[string]string{"line protocol parsing error": "999 in 19", "partial write: field type conflict dropped=1": "0 in 1"} {
		var taken, requests int
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			if requests++; strings.Contains(string(body), `"999"`) {
				http.Error(w, fmt.Sprintf(`{"error":%q}`, refusal), http.StatusBadRequest)
				return
			}
			taken += strings.Count(string(body), "\n")
			w.WriteHeader(http.StatusNoContent)
		}))
		var points []Point
		for n := range 1000 {
			points = append(points, Incident{ID: fmt.Sprint(999 - n), Opened: start}.Point(""))
		}
		err := NewClient(Settings{URL: server.URL}).Write(t.Context(), points)
		server.Close()
		if got := fmt.Sprintf("%d in %d", taken, requests); got != want || !errors.Is(err, ErrRejected) {
			t.Errorf("%s: took %s, %v", refusal, got, err)
		}
	}
}

func TestTheClusterWithoutANameIsReadWhereAMissingTagIsNull(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if q := r.FormValue("q"); !strings.Contains(q, "_gpu ") || strings.Contains(q, `"cluster" = ''`) {
			fmt.Fprint(w, `{"results":[{}]}`)
			return
		}
		fmt.Fprintf(w, `{"results":[{"series":[{"name":"jobwatch_v1_gpu","columns":["time","cluster","node","device","gpu_power_watts"],
			"values":[[%q,null,"ours","0",1],[%[1]q,"other","theirs","0",1]]}]}]}`, start.Format(time.RFC3339))
	}))
	defer server.Close()
	var got ingest.Collected
	_, err := NewClient(Settings{URL: server.URL}).Read(t.Context(), Query{From: start, To: at(60)}, &got)
	if err != nil || len(got.Events) != 1 || got.Events[0].Node != "ours" {
		t.Errorf("got %+v, %v", got.Events, err)
	}
}

func TestReadingShrinksItsWindowUntilAnswersAreWhole(t *testing.T) {
	times := regexp.MustCompile(`'(20[^']+)'`)
	// Like a server with a max-row-limit, it has a sample every minute and gives at most ten.
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		bounds := times.FindAllStringSubmatch(r.FormValue("q"), 2)
		from, _ := time.Parse(time.RFC3339, bounds[0][1])
		to, _ := time.Parse(time.RFC3339, bounds[1][1])
		var rows []string
		for minute := range 120 {
			if when := at(60 * minute); strings.Contains(r.FormValue("q"), "_gpu ") && !when.Before(from) && when.Before(to) {
				rows = append(rows, fmt.Sprintf(`[%q,"n01","0","1m",%d]`, when.Format(time.RFC3339), minute))
			}
		}
		fmt.Fprintf(w, `{"results":[{"series":[{"name":"jobwatch_v1_gpu","columns":["time","node","device","resolution","gpu_power_watts"],"values":[%s],"partial":%t}]}]}`,
			strings.Join(rows[:min(len(rows), 10)], ","), len(rows) > 10)
	}))
	defer server.Close()
	var got ingest.Collected
	points, err := NewClient(Settings{URL: server.URL}).Read(t.Context(), Query{From: start, To: at(7200)}, &got)
	if err != nil || points[Rollups] != 120 || len(got.Events) != 120 {
		t.Fatalf("%v points, %d events, %v", points, len(got.Events), err)
	}
	for n, e := range got.Events {
		if watts, _ := e.Values.Get(event.GPUPower); watts != float64(n) {
			t.Fatalf("event %d is %+v", n, e)
		}
	}
}
