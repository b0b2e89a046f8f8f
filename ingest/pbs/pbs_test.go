package pbs

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/ingesttest"
	"github.com/jobwatch-hpc/jobwatch/ingest/scheduler"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const asText = `Job Id: 272[0].server
    Job_Name = 007
    Job_Owner = u1@login
    job_state = R
    exec_host = n1/0*8+n1/1*8+n2/0*8
    exec_vnode = (n1[0]:ncpus=8:ngpus=2+n1[1]:mem=4gb)+(n2:ncpus=8:ngp
	us=2)
    Join_Path = oe
    Output_Path = login:/home/u1/o.^array_index^
    stime = Mon Mar  2 10:00:00 2026
    Variable_List = foo=() { echo
}
    run_count = 2
    project = _pbs_project_default
    Account_Name = vision

`

// asJSON is the same job, with a variable's value written as given.
func asJSON(value string) string {
	return `{
    "pbs_version":"23.06.06",
    "Jobs":{
        "272[0].server":{
            "Job_Name":007,
            "Job_Owner":"u1@login",
            "job_state":"R",
            "exec_host":"n1\/0*8+n1/1*8+n2/0*8",
            "Resource_List":{
                "ngpus":4
            },
            "Join_Path":"oe",
            "Output_Path":"login:/home/u1/o.^array_index^",
            "stime":"Mon Mar  2 10:00:00 2026",
            "Variable_List":{
                "foo":` + value + `,
                "bar":` + value + `
            },
            "run_count":2,
            "project":"vision"
        }
    }
}
`
}

func TestInteractiveQOSAndDeadline(t *testing.T) {
	const limited = "Resource_List.walltime = 26:00:00;resources_used.walltime = 01:00:00;"
	for attributes, want := range map[string]string{
		"interactive = True;Resource_List.qos = high": "true high Jan 1 00:00",
		"interactive = 40123":                         "true  Jan 1 00:00",
		"interactive = False":                         "false  Jan 1 00:00",
		"Submit_arguments = -l select=1 -IX":          "true  Jan 1 00:00",
		"Submit_arguments = -N a-I -- /bin/cc -I .":   "false  Jan 1 00:00",
		"Output_Path = /dev/pts/3":                    "true  Jan 1 00:00",
		"Job_Name = jupyterhub-singleuser":            "true  Jan 1 00:00",
		limited + "mtime = Mon Mar  2 11:01:30 2026":  "false  Mar 3 12:00",
		limited + "mtime = Mon Mar  2 11:30:00 2026":  "false  Mar 3 12:30",
	} {
		text := "Job Id: 1.s\n    job_state = R\n    stime = Mon Mar  2 10:00:00 2026\n    " + strings.ReplaceAll(attributes, ";", "\n    ")
		spec := ingesttest.Read(t, text, Formats()...).Events[0].Spec
		if got := fmt.Sprintf("%t %s %s", spec.Interactive, spec.QOS, spec.Deadline.Format("Jan 2 15:04")); got != want {
			t.Errorf("%s gave %q", attributes, got)
		}
	}
}

func TestInvalidJSONReadsLikeText(t *testing.T) {
	want := &event.JobSpec{
		State: event.StateRunning, Name: "007", User: "u1", Account: "vision", Nodes: map[string][]string{"n1": {}, "n2": {}}, GPUCount: 4,
		Array: "272[].server", Aliases: []string{"272[0]"}, Started: time.Date(2026, 3, 2, 10, 0, 0, 0, time.UTC),
		Stdout: "/home/u1/o.0", Stderr: "/home/u1/o.0",
	}
	texts := []string{asText, "$ qstat -f\r\n" + strings.ReplaceAll(asText, "\n", "\r\n"), strings.ReplaceAll(asJSON("005"), "\n", "")}
	for _, value := range []string{
		`005`, `.123`, `123.`, `nan`, `-inf`, `"it\'s\, so"`, `"say "hi", then "bye""`, `"C:\dir\"`, `""`, `"a \"b\", \"c\":1"`,
		"\"() {  eval \"$(x \"$@\")\"\n}\"", `"{"a":{"b":"c"}}"`, `["a","b"]`,
	} {
		texts = append(texts, asJSON(value))
	}
	for _, text := range texts {
		got := ingesttest.Read(t, text, Formats()...)
		ingesttest.Want(t, got, "272[0].server#1 running n1= n2=")
		if len(got.Events) == 0 || !reflect.DeepEqual(got.Events[0].Spec, want) {
			t.Fatalf("misread %s", text)
		}
	}
}

func TestTheListMayBeOpenedTwice(t *testing.T) {
	text := "{\"Jobs\":{\n\"1.s\":{\"job_state\":\"Q\"},\n\"Jobs\":{\n\"2.s\":{\"job_state\":\"Q\"}\n}\n}"
	ingesttest.Want(t, ingesttest.Read(t, text, Formats()...), "1.s#0 pending", "2.s#0 pending")
}

func TestEveryTruncationIsAnError(t *testing.T) {
	whole := strings.TrimSpace(asJSON(`"x"`))
	for n := range len(whole) {
		if _, err := readJSON(strings.NewReader(whole[:n]), ingest.File{}); err == nil {
			t.Fatalf("read %q", whole[:n])
		}
	}
}

func TestAnyValidStringIsKept(t *testing.T) {
	random, pieces := rand.New(rand.NewPCG(1, 2)), []string{`"`, `\`, "}", "{", ",", ":", "\nx", "é", `"a":`}
	for range 500 {
		name := ""
		for range 1 + random.IntN(8) {
			name += pieces[random.IntN(len(pieces))]
		}
		quoted, _ := json.Marshal("x" + name)
		listing, err := readJSON(strings.NewReader(fmt.Sprintf(`{"Jobs":{"1":{"Job_Name":%s,"job_state":"Q"}}}`, quoted)), ingest.File{})
		if err != nil || len(listing.Jobs) != 1 || listing.Jobs[0].Name != "x"+name {
			t.Fatalf("%s gave %+v, %v", quoted, listing, err)
		}
	}
}

func TestAttributesGiveTheStateExitCodeAndReason(t *testing.T) {
	for attributes, want := range map[string]string{
		`"job_state":"F","Exit_status":0`:                  "completed 0 ",
		`"job_state":"F","Exit_status":2`:                  "failed 2 ",
		`"job_state":"F","Exit_status":271`:                "cancelled 143 ",
		`"job_state":"F","Exit_status":-29`:                "timeout -29 TimeLimit",
		`"job_state":"F","Exit_status":265,"substate":91`:  "cancelled 137 ",
		`"job_state":"F","Exit_status":265,"substate":93`:  "failed 137 ",
		`"job_state":"X","Exit_status":271,"substate":93`:  "failed 143 ",
		`"job_state":"E","Exit_status":-11,"substate":61`:  "requeued 0 ",
		`"job_state":"E","Exit_status":-3,"substate":62`:   "requeued 0 ",
		`"job_state":"E","Exit_status":-11`:                "requeued 0 ",
		`"job_state":"E","Exit_status":-14,"substate":60`:  "node_fail -14 ",
		`"job_state":"F","Exit_status":-11,"substate":93`:  "failed -11 ",
		`"job_state":"F","substate":93,"stime":1772445600`: "node_fail 0 ",
		`"job_state":"F"`: "cancelled 0 ",
		`"job_state":"C","exit_status":271,"resources_used":{"walltime":"01:00:07"},"Resource_List":{"walltime":"01:00:00"}`: "timeout 143 TimeLimit",
		`"job_state":"H","depend":"afterok:1","Hold_Types":"s"`:                                                              "pending 0 Dependency",
		`"job_state":"Q","comment":"Can Never Run: Insufficient amount of resource: ngpus"`:                                  "pending 0 CanNeverRun: Insufficient amount of resource: ngpus",
	} {
		spec := ingesttest.Read(t, `{"Jobs":{"1":{`+attributes+`}}}`, Formats()...).Events[0].Spec
		if got := fmt.Sprintf("%s %d %s", spec.State, spec.ExitCode, spec.Reason); got != want {
			t.Errorf("%s gave %q", attributes, got)
		}
	}
}

func TestTheHistorySaysHowAVanishedJobEnded(t *testing.T) {
	dir := ingesttest.Folder(t, map[string]string{"qstat": `#!/bin/sh
if [ "$1" = -x ]; then
	printf 'Job Id: 1.s\n    job_state = F\n    Exit_status = 1\n\n'
	echo 'qstat: Unknown Job Id 2.s' >&2; exit 153
fi
echo '{"pbs_version":"23.06.06"}'`})
	seed := func(id string) event.Event {
		return event.Event{Job: id, Spec: &event.JobSpec{State: event.StateRunning}}
	}
	poller := scheduler.NewPoller(scheduler.Queues{Queue{Settings{Qstat: filepath.Join(dir, "qstat")}}}, 0, seed("1.s"), seed("2.s"))
	ingesttest.Want(t, ingesttest.Poll(t, poller, time.Now()), "1.s#0 failed", "2.s#0 completed")
}

func TestTheHistorySaysWhoKilledAJob(t *testing.T) {
	dir := ingesttest.Folder(t, map[string]string{"qstat": `#!/bin/sh
if [ "$1" = -x ]; then
	printf 'Job Id: 1.s\n    job_state = F\n    Exit_status = 265\n    substate = 93\n\n'
elif mkdir "$0.asked" 2>/dev/null; then
	echo '{"Jobs":{"1.s":{"job_state":"E","Exit_status":265,"substate":51}}}'
else
	echo '{"pbs_version":"23.06.06"}'
fi`})
	poller := scheduler.NewPoller(scheduler.Queues{Queue{Settings{Qstat: filepath.Join(dir, "qstat")}}}, 0)
	ingesttest.Want(t, ingesttest.Poll(t, poller, time.Now()), "1.s#0 cancelled")
	ingesttest.Want(t, ingesttest.Poll(t, poller, time.Now().Add(time.Hour)), "1.s#0 failed")
}

func TestWhatHidesJobsIsNamed(t *testing.T) {
	queue := func(script string) Queue {
		return Queue{Settings{Qstat: filepath.Join(ingesttest.Folder(t, map[string]string{"qstat": "#!/bin/sh\n" + script}), "qstat")}}
	}
	for answer, hidden := range map[string]bool{"query_other_jobs = True": false, "query_other_jobs = False": true, "": true} {
		got := fmt.Sprint(queue("echo 'Server: s\n    " + answer + "'").Pitfalls(t.Context()))
		if strings.Contains(got, "query_other_jobs") != hidden || !strings.Contains(got, "pbs.conf") {
			t.Errorf("%q gave %s", answer, got)
		}
	}
	refused := queue("echo 'pbs_iff: cannot connect to host' >&2; exit 1")
	if _, err := refused.List(t.Context()); !strings.Contains(fmt.Sprint(err), "pbs.conf") || refused.Pitfalls(t.Context()) != nil {
		t.Errorf("got %v", err)
	}
}

func FuzzFormats(f *testing.F) { ingesttest.Fuzz(f, Formats(), asText, asJSON(`"a"b"`)) }
