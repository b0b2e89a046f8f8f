package flightrec_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/ingest/flightrec"
	"github.com/jobwatch-hpc/jobwatch/internal/arrivals"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// saved returns a dump that PyTorch 2.14 made over gloo, on four ranks of which rank 2 went astray.
func saved(t testing.TB, name string) []byte {
	packed, err := os.ReadFile("testdata/" + name + ".gz")
	if err != nil {
		t.Fatal(err)
	}
	r, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		t.Fatal(err)
	}
	content, err := io.ReadAll(r)
	if err != nil {
		t.Fatal(err)
	}
	return content
}

func describe(content []byte, name string) string {
	events, err := flightrec.Read(bytes.NewReader(content), name)
	if err != nil {
		return err.Error()
	}
	var all []string
	for _, e := range events {
		all = append(all, fmt.Sprintf("%d %s", e.Rank, arrivals.Describe(e.Collective)))
	}
	return strings.Join(all, "; ")
}

func TestRealDumps(t *testing.T) {
	for name, want := range map[string]string{
		"late/trace_0":      "0 waits in collective 5 (all_reduce), called in main (train.py:31)",
		"late/trace_2":      "2 has finished collective 4 (all_reduce), called in main (train.py:31)",
		"late/trace_3.json": "3 has finished collective 5 (all_reduce)", // dumped after the timeout
		"group/trace_3":     "3 waits in collective 4 of group 2 (all_reduce), called in main (train.py:26); 3 has finished collective 4 (all_reduce)",
	} {
		content := saved(t, name)
		if got := describe(content, name); got != want || !flightrec.Format().Recognise(content) {
			t.Errorf("%s gave %s", name, got)
		}
		if events, _ := flightrec.Read(bytes.NewReader(content), name); events[0].Time.IsZero() {
			t.Errorf("%s has no time", name)
		}
	}
}

// nccl is in the shape of NCCL's dumps, which have states and the groups' members.
const nccl = `{"version":"2.4","pg_config":{"0":{"ranks":"[0, 1, 2, 3, 4, 5, 6, 7]"},"3":{"ranks":"[1, 5]"}},"entries":[
{"process_group":["3","tensor"],"collective_seq_id":8,"profiling_name":"nccl:all_reduce","input_sizes":[[2,3]],"state":"completed","retired":false},
{"process_group":["3","tensor"],"collective_seq_id":9,"profiling_name":"nccl:_all_gather_base","input_sizes":[[2,4]],"state":"started","retired":true},
{"process_group":["3","tensor"],"collective_seq_id":10,"profiling_name":"nccl:all_reduce","input_sizes":[[1]],"state":"scheduled"}]}`

func TestTheFirstUnfinishedCollectiveIsTheWait(t *testing.T) {
	events, err := flightrec.Read(strings.NewReader(nccl), "/dumps/2/rank_5.json")
	want := event.Collective{
		Group: "3", GroupRank: 1, Members: event.Spread{First: 1, Step: 4, Count: 2}, Sequence: 9, Waiting: true, Operation: "_all_gather_base", Shape: "8", WorldSize: 8,
	}
	if err != nil || len(events) != 1 || events[0].Rank != 5 || fmt.Sprint(*events[0].Collective) != fmt.Sprint(want) {
		t.Errorf("got %+v, %v", events, err)
	}
	onlyActive := `{"version":"2.4","pg_config":{},"pg_status":{"0":{"last_enqueued_collective":"41"}}}`
	if got := describe([]byte(onlyActive), "rank_1"); got != "1 has finished collective 41" {
		t.Errorf("got %s", got)
	}
}

func TestBadDumpsAreRefused(t *testing.T) {
	whole := saved(t, "late/trace_0")
	for n := range whole {
		if _, err := flightrec.Read(bytes.NewReader(whole[:n]), "trace_0"); err == nil {
			t.Fatalf("the first %d bytes were read", n)
		}
	}
	for _, c := range []struct{ content, name, want string }{
		{nccl, "trace.json", "must end in its rank"},
		{"\x80\x02cos\nsystem\nU\x04true\x85R.", "trace_0", "no dump"},
		{"\x80\x02" + strings.Repeat("}", 3<<20) + ".", "trace_0", "over the limit"},
		{strings.Repeat(" ", flightrec.MaxBytes) + nccl, "trace_0", "over the limit"},
		{`{"version":"2.4","entries":[7]}`, "trace_0", "entry 0 is no collective"},
	} {
		if got := describe([]byte(c.content), c.name); !strings.Contains(got, c.want) {
			t.Errorf("%.40q gave %s", c.content, got)
		}
	}
	for _, other := range []string{"\x80\x02}q\x00X\x05\x00\x00\x00epochK\x03s.", `{"version":"1","entries":[]}`, "pg_config is " + nccl} {
		if flightrec.Format().Recognise([]byte(other)) {
			t.Errorf("%.40q was claimed", other)
		}
	}
}

func TestADumpIsWantedUntilItIsReadOrGivenUp(t *testing.T) {
	var wanted flightrec.Wanted
	asked := map[string]int{}
	for poll := range 50 {
		wanted.Poll([]string{"slow", "slow", "never"}[:3*max(0, 1-poll)], func(paths []string) []string {
			for _, path := range paths {
				asked[path]++
			}
			return slices.DeleteFunc(slices.Clone(paths), func(path string) bool { return path == "never" || poll < 2 })
		})
	}
	if asked["slow"] != 3 || asked["never"] != 20 {
		t.Errorf("asked for %v", asked)
	}
}

func FuzzRead(f *testing.F) {
	f.Add(saved(f, "group/trace_3"))
	f.Add([]byte(nccl))
	f.Fuzz(func(t *testing.T, content []byte) {
		events, _ := flightrec.Read(bytes.NewReader(content), "trace_3")
		var tally arrivals.Tally
		for _, e := range events {
			e.Job = "1"
			if err := e.Validate(); err != nil {
				t.Fatal(err)
			}
			tally.Add(&e)
		}
		tally.Judge()
	})
}
