package slurm

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/jobwatch-hpc/jobwatch/ingest"
)

// The decoder is the oracle: it must make the same of what was kept as of the whole.
func FuzzSkim(f *testing.F) {
	for _, seed := range []string{
		`{"flags":["a,\"}",{"name":"inner"}],"job_id":7,"name":"a\\","x":{"y":[1,2]},"job_state":["RUNNING"]}`,
		`{ "NAME" : "folded", "n\u0061me":"escaped", "priority":1 }`, `{}`, `[1,{"name":"x"}]`, `"text"`, `12`, `{"name":7,"user":"u"}`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		text = strings.Trim(text, " \t\r\n")
		kept, length := skim(nil, []byte(text+",{}"))
		if !json.Valid([]byte(text)) {
			return
		}
		var whole, skimmed jsonJob
		wholeErr, skimmedErr := json.Unmarshal([]byte(text), &whole), json.Unmarshal(kept, &skimmed)
		if length != len(text) || !reflect.DeepEqual(whole, skimmed) || (wholeErr == nil) != (skimmedErr == nil) {
			t.Errorf("%d bytes were read, and %s kept: %v, %v", length, kept, wholeErr, skimmedErr)
		}
		if _, length := skim(nil, []byte(text[:max(1, len(text)-1)])); length != 0 {
			t.Errorf("a part of it passed as %d bytes", length)
		}
	})
}

func TestAListIsReadTheSameWhateverCameBefore(t *testing.T) {
	list := func(poll int) string {
		var jobs []string
		for id := poll; id < poll+300; id++ {
			state := []string{"RUNNING", "PENDING", "NO SUCH STATE"}[(id+poll*(id%2))%3]
			jobs = append(jobs, fmt.Sprintf("{\"priority\":%d,\n\"job_id\":%d,\"job_state\":[%q],\"nodes\":\"n%[2]d\",\"extra\":%[4]q}", poll, id, state, strings.Repeat("]", id*id)))
		}
		return `{"jobs":[` + strings.Join(jobs, ",\n") + `],"meta":{"slurm":{"release":"25.05"}}}`
	}
	var lists listReader
	for poll := 1; poll < 4; poll++ {
		got, err := lists.read(iotest.HalfReader(strings.NewReader(list(poll))))
		want, _ := readJSON(strings.NewReader(list(poll)), ingest.File{}, "")
		if err != nil || len(got.Jobs) != 300 || got.Release != "25.05" || !reflect.DeepEqual(got, want) {
			t.Fatalf("poll %d: %d jobs, %v", poll, len(got.Jobs), err)
		}
		got.Jobs[0].Chained, got.Jobs[9].Chained = true, true
	}
}

func TestBrokenListsAreRefusedWithTheirLine(t *testing.T) {
	const job = `{"job_id":1,"job_state":"PENDING"}`
	for text, want := range map[string]string{
		job + ",\n]}": ":2: invalid character ']'", job + "\n" + job + "]}": ":2: invalid character '{'", "\n\n," + job + "]}": ":3: invalid character ','",
		job + ",\n{\"unread\":tru}]}": ":2: invalid character '}'", job + ",\n{\"a\":": ":2: the JSON is cut short", job + "]\n,": "the JSON is cut short",
	} {
		if _, err := readJSON(strings.NewReader(`{"jobs":[`+text), ingest.File{Name: "q"}, ""); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}
