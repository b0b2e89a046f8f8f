package slurm

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/ingesttest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// readJobs leaves out the queue's signals.
func readJobs(t *testing.T, s Settings, text string) *ingest.Collected {
	t.Helper()
	got := ingesttest.Read(t, text, Formats(s)...)
	got.Events = slices.DeleteFunc(got.Events, func(e event.Event) bool { return e.Spec == nil })
	return got
}

func document(jobs ...string) string { return "{\"jobs\":[\n{" + strings.Join(jobs, "},\n{") + "}\n]}" }

const (
	owner  = `"job_id":12,"name":"a b","user_name":"u1","user_id":1001,"account":"vision","partition":"gpu","qos":"high","restart_cnt":1,"comment":"x JobState=FAILED",`
	placed = `"nodes":"n[1-2]","gres_detail":["gpu:h100:3(IDX:0,2-3)","gpu:h100:1(IDX:1)"],"batch_flag":true,"current_working_directory":"/home/u1",`
	old    = owner + placed + `"job_state":"RUNNING","array_job_id":10,"array_task_id":0,"start_time":1772445600,"end_time":1772449200,"standard_output":""`
	recent = owner + placed + `"job_state":["RUNNING"],"array_job_id":{"set":true,"number":10},"array_task_id":{"set":true,"number":0},"mail_user":"u1",
		"het_job_id":{"set":true,"number":0},"start_time":{"set":true,"infinite":false,"number":1772445600},"standard_output":"slurm-%A_%a.out",
		"end_time":{"set":true,"number":1772449200}`
	scontrol = `JobId=12 ArrayJobId=10 ArrayTaskId=0 JobName=a b
   UserId=u1(1001) GroupId=u1(1001) Account=vision QOS=high
   JobState=RUNNING Reason=None Restarts=1 ExitCode=0:0
   StartTime=2026-03-02T10:00:00 EndTime=2026-03-02T11:00:00
   Partition=gpu NodeList=n[1-2]
     Nodes=n1 CPU_IDs=0 Mem=0 GRES=gpu:h100:3(IDX:0,2-3)
     Nodes=n2 CPU_IDs=0 Mem=0 GRES_IDX=gpu(IDX:1)
   WorkDir=/home/u1
   Comment=x JobState=FAILED
   StdOut=/home/u1/slurm-10_0.out
`
	sacct = `JobID|JobIDRaw|User|State|Start|End|NodeList|Comment
7|7|u1|REQUEUED|2026-03-02T10:00:00|2026-03-02T10:05:00|n1|two
lines
7.batch|7.batch||CANCELLED|2026-03-02T10:00:00|2026-03-02T10:05:00|n1|
7|7|u1|CANCELLED by 0|2026-03-02T10:07:00|2026-03-02T10:09:00|n2|
8|8|u1|COMPLETED
88+1|89|u1|OUT_OF_MEMORY|2026-03-02T10:07:00|2026-03-02T10:10:00|n3|
`
)

func TestEveryShapeGivesTheSameJob(t *testing.T) {
	want := &event.JobSpec{
		State: event.StateRunning, Name: "a b", User: "u1", UID: new(1001), Account: "vision", Partition: "gpu", Comment: "x JobState=FAILED",
		Nodes: map[string][]string{"n1": {"0", "2", "3"}, "n2": {"1"}}, GPUCount: 4, Array: "10", Aliases: []string{"10_0"},
		Started: time.Date(2026, 3, 2, 10, 0, 0, 0, time.UTC), Stdout: "/home/u1/slurm-10_0.out", Stderr: "/home/u1/slurm-10_0.out",
		QOS: "high", Deadline: time.Date(2026, 3, 2, 11, 0, 0, 0, time.UTC),
	}
	for _, text := range []string{
		document(old), document(recent), "$ squeue --json\n" + document(old) + "\n$ ",
		scontrol, strings.Join(strings.Fields(scontrol), " "), "$ scontrol -d show job\r\n" + strings.ReplaceAll(scontrol, "\n", "\r\n"),
	} {
		got := readJobs(t, Settings{}, text)
		ingesttest.Want(t, got, "12#1 running n1=0,2,3 n2=1")
		if !reflect.DeepEqual(got.Events[0].Spec, want) {
			t.Errorf("%.30q gave %+v", text, got.Events[0].Spec)
		}
	}
}

func TestDeadlines(t *testing.T) {
	const (
		queued    = `"job_id":1,"nodes":"n1","start_time":1772445600,`
		shown     = "JobId=1 JobName=a UserId=u(1) GroupId=u(1) NodeList=n1 StartTime=2026-03-02T10:00:00 "
		accounted = "JobID|State|Start|End|Suspended|%s\n1|FAILED|2026-03-02T10:00:00|2026-03-02T10:30:00|02:00|%s\n"
		none      = "Jan 1 00:00"
	)
	for text, want := range map[string]string{
		document(queued + `"job_state":"RUNNING","time_limit":60,"end_time":1772449320`):                                                  "Mar 2 11:02",
		document(queued + `"job_state":"RUNNING","time_limit":null,"end_time":1803981600`):                                                none,
		document(queued + `"job_state":"PENDING","time_limit":60,"end_time":1772449200`):                                                  none,
		document(queued + `"job_state":"FAILED","time_limit":{"set":true,"infinite":true,"number":0},"end_time":1772447400`):              none,
		document(queued + `"job_state":"FAILED","time_limit":60,"end_time":1772447400,"suspend_time":1772445780,"pre_sus_time":60`):       "Mar 2 11:02",
		document(`"job_id":1,"state":{"current":"RUNNING"},"time":{"start":1772445600,"suspended":120,"limit":{"set":true,"number":60}}`): "Mar 2 11:02",
		shown + "JobState=RUNNING TimeLimit=01:00:00 EndTime=2026-03-02T11:02:00 Deadline=2026-03-09T00:00:00":                            "Mar 2 11:02",
		shown + "JobState=RUNNING TimeLimit=UNLIMITED EndTime=Unknown":                                                                    none,
		shown + "JobState=FAILED TimeLimit=01:00:00 EndTime=2026-03-02T10:30:00 SuspendTime=2026-03-02T10:03:00 SecsPreSuspend=60":        "Mar 2 11:02",
		fmt.Sprintf(accounted, "Timelimit", "2-01:00:00"):                                                                                 "Mar 4 11:02",
		fmt.Sprintf(accounted, "TimelimitRaw", "60"):                                                                                      "Mar 2 11:02",
		fmt.Sprintf(accounted, "Timelimit", "Partition_Limit"):                                                                            none,
		fmt.Sprintf(accounted, "TimelimitRaw", "4294967295"):                                                                              none,
	} {
		if got := readJobs(t, Settings{}, text).Events[0].Spec.Deadline.Format("Jan 2 15:04"); got != want {
			t.Errorf("%s gave %s", text, got)
		}
	}
}

func TestInteractiveJobs(t *testing.T) {
	const done = `"state":{"current":"COMPLETED"},`
	for _, c := range []struct{ text, want string }{
		{document(`"job_id":1,"job_state":"RUNNING","batch_flag":false`, `"job_id":2,"job_state":"RUNNING","batch_flag":true,"name":"bash"`, `"job_id":3,"job_state":"RUNNING"`), "1"},
		{"JobId=1 JobName=a\n JobState=RUNNING BatchFlag=0\nJobId=2 JobName=interactive\n JobState=RUNNING BatchFlag=2\n", "1"},
		{"JobId=1 JobName=mine\n JobState=RUNNING BatchFlag=1\n StdOut=/u/ondemand/data/sys/dashboard/batch_connect/sys/jupyter/output/e9/output.log\n", "1"},
		{"JobID|State|JobName\n1|FAILED|interactive\n2|FAILED|bash\n3|FAILED|sys/dashboard/sys/jupyter\n4|FAILED|ood-sys-dashboard-rstudio\n" +
			"5|FAILED|spawner-jupyterhub\n6|FAILED|ondemand/sys/myjobs/default\n7|FAILED|interactive-seg\n8|FAILED|jupyterhub-backup\n", "1 2 3 4 5"},
		{"JobID|State|JobName|SubmitLine\n1|FAILED|a|/usr/bin/salloc -N1\n2|FAILED|a|srun --pty zsh\n3|FAILED|bash|sbatch -J bash --wrap srun\n", "1 2"},
		{"JobID|State|JobName\n1|FAILED|a\n1.0|FAILED|python\n2|FAILED|bash\n2.0|FAILED|x\n2.batch|FAILED|batch\n3+1|FAILED|a\n3+1.0|FAILED|x\n", "1"},
		// Job 1's steps were purged, 4 never started, and the second table lists no steps at all.
		{"JobID|State|Start\n1|FAILED|1772440000\n2|FAILED|1772441000\n2.batch|FAILED|1772441000\n3|FAILED|1772442000\n4|CANCELLED|None\n" +
			"JobID|State|Start\n5|FAILED|1772443000\n", "3"},
		{"JobID       JobName  State\n-------- ---------- ------\n1        interacti+ FAILED\n2        sys/dashb+ FAILED\n" +
			"3        spawner-j+ FAILED\n40000          bash FAILED\n40000.b+      batch FAILED\n", "1 2 3"},
		{document(done+`"job_id":1,"steps":[{"step":{"name":"bash"}}]`, done+`"job_id":2,"steps":[{"step":{"name":"batch"}}]`,
			done+`"job_id":3,"submit_line":"salloc"`, done+`"job_id":4,"steps":[]`), "1 3"},
	} {
		var got []string
		for _, e := range readJobs(t, Settings{}, c.text).Events {
			if e.Spec.Interactive {
				got = append(got, e.Job)
			}
		}
		if slices.Sort(got); strings.Join(got, " ") != c.want {
			t.Errorf("%s\ngave %v, want %s", c.text, got, c.want)
		}
	}
}

func TestIndicesCanBeMinorNumbers(t *testing.T) {
	ingesttest.Want(t, readJobs(t, Settings{GPUIndex: "minor"}, document(old)), "12#1 running n1=minor:0,minor:2,minor:3 n2=minor:1")
}

func TestAJobKeepsItsOtherIDs(t *testing.T) {
	for fields, want := range map[string][]string{
		`"array_job_id":2653325,"array_task_id":1`:                              {"2653325_1"},
		`"array_job_id":2653325,"array_task_id":null,"array_task_string":"2-9"`: nil,
		`"het_job_id":88,"het_job_offset":{"set":true,"number":1}`:              {"88+1"},
	} {
		got := readJobs(t, Settings{}, document(`"job_id":2653326,"job_state":"PENDING",`+fields))
		if aliases := got.Events[0].Spec.Aliases; !slices.Equal(aliases, want) {
			t.Errorf("%s gave %v", fields, aliases)
		}
	}
}

func TestStatesAndExitCodes(t *testing.T) {
	for fields, want := range map[string]string{
		`"job_state":["COMPLETING","FAILED"],"exit_code":{"return_code":{"set":true,"number":3}}`:                       "failed 3 ",
		`"job_state":"FAILED","exit_code":768,"state_reason":"NonZeroExitCode"`:                                         "failed 3 NonZeroExitCode",
		`"job_state":"OUT_OF_MEMORY","exit_code":{"return_code":{"set":false},"signal":{"id":{"set":true,"number":9}}}`: "failed 137 OutOfMemory",
		`"job_state":["PENDING","REQUEUED"],"exit_code":256,"state_reason":"BeginTime"`:                                 "pending 0 BeginTime",
		`"job_state":"REQUEUED"`:                                "pending 0 ",
		`"state":{"current":["REQUEUED"],"reason":"Priority"}`:  "requeued 0 ",
		`"state":{"current":"FAILED","reason":"Dependency"}`:    "failed 0 ",
		`"job_state":"COMPLETING","state_reason":"TimeLimit"`:   "timeout 0 TimeLimit",
		`"job_state":["RUNNING","STOPPED"],"state_reason":null`: "suspended 0 ",
	} {
		spec := readJobs(t, Settings{}, document(`"job_id":1,`+fields)).Events[0].Spec
		if got := fmt.Sprintf("%s %d %s", spec.State, spec.ExitCode, spec.Reason); got != want {
			t.Errorf("%s gave %q", fields, got)
		}
	}
}

func TestGRESGivesTheCountAndIndicesOfGPUs(t *testing.T) {
	for gres, want := range map[string]string{
		"gpu:h100:2(IDX:0-1),gpu:h200:2(IDX:4,6)": "4 [0 1 4 6]",
		"gpumem:8,shard:2(0/8),gpu:1(IDX:3)":      "1 [3]",
		"gpu(CNT:2)":                              "2 []",
		"gpu:a100:4":                              "4 []",
		"gpu:1g.5gb:1(IDX:9)":                     "1 []",
		"gpu:0(IDX:N/A)":                          "0 []",
		"gpu(IDX:0-99999999)":                     "0 []",
		"gpu-mem:8":                               "0 []",
	} {
		if got := fmt.Sprint(readGRES(gres)); got != want {
			t.Errorf("%s gave %s", gres, got)
		}
	}
}

func TestLogPaths(t *testing.T) {
	r := record{workDir: "/w"}
	r.ID, r.Name, r.User = "12", "50%j", "u1"
	for pattern, want := range map[string]string{
		"%x-%u-%4j.out": "/w/50%j-u1-0012.out",
		"/l/%N/%A_%a":   "/l/*/12_4294967294",
		"./%%j-%99j%q":  "/w/%j-0000000012%q",
		`a\%j`:          "/w/a%j",
		"/dev/null":     "",
	} {
		if got := r.logPath(pattern); got != want {
			t.Errorf("%s gave %s", pattern, got)
		}
	}
}

func TestSlurmExpandsThePatternsThatDependOnItsRelease(t *testing.T) {
	for fields, want := range map[string]string{
		`"standard_output":"%j-%2r"`: "/w/12-01 /w/12-01",
		`"standard_output":"%S.out"`: "/w/*.out /w/*.out",
		`"standard_output":"%S-%%j","stdout_expanded":"/w/s8G-%j","standard_error":"%q","stderr_expanded":"/w/e"`: "/w/s8G-%j /w/e",
		`"standard_output":"%r","stdout_expanded":"/w/%r"`:                                                        "/w/%r /w/%r",
		`"standard_output":"%N-%r","stdout_expanded":"/w/alias-1"`:                                                "/w/*-1 /w/*-1",
	} {
		spec := readJobs(t, Settings{}, document(owner+`"job_state":"RUNNING","current_working_directory":"/w",`+fields)).Events[0].Spec
		if got := spec.Stdout + " " + spec.Stderr; got != want {
			t.Errorf("%s gave %s", fields, got)
		}
	}
}

func TestOnlyReleasesThatNeedItAreAskedForDetails(t *testing.T) {
	for release, want := range map[string]string{"23.02.2": "[3]", "23.02.3": "[]"} {
		dir := ingesttest.Folder(t, map[string]string{"squeue": `#!/bin/sh
case "$*" in *%C*) gres='"gpu:1(IDX:3)"';; esac
echo '{"meta":{"Slurm":{"release":"` + release + `"}},"jobs":[{"job_id":1,"job_state":"RUNNING","nodes":"n1","gres_detail":['"$gres"']}]}'`})
		listing, err := New(Settings{Squeue: filepath.Join(dir, "squeue")}).List(t.Context())
		if err != nil || fmt.Sprint(listing.Jobs[0].Nodes["n1"]) != want {
			t.Errorf("%s gave %+v, %v", release, listing, err)
		}
	}
}

func TestSlurmConfReachesTheCommandsAndPitfallsAreNamed(t *testing.T) {
	t.Setenv("SLURM_CONF", "/of/the/shell")
	squeue := filepath.Join(ingesttest.Folder(t, map[string]string{
		"squeue":   "#!/bin/sh\n" + `[ "$SLURM_CONF" = /site/slurm.conf ] && echo '{"jobs":[]}'`,
		"scontrol": "#!/bin/sh\n" + `[ "$SLURM_CONF" = /site/slurm.conf ] && echo 'PrivateData  = usage' || echo 'PrivateData  = accounts,jobs'`,
	}), "squeue")
	named := New(Settings{Squeue: squeue, Conf: "/site/slurm.conf"})
	if _, err := named.List(t.Context()); err != nil || named.Pitfalls(t.Context()) != nil {
		t.Errorf("got %v, %v", err, named.Pitfalls(t.Context()))
	}
	if got := fmt.Sprint(New(Settings{Squeue: squeue}).Pitfalls(t.Context())); !strings.Contains(got, "conf to /of/the/shell") || !strings.Contains(got, "PrivateData") {
		t.Errorf("got %s", got)
	}
}

func TestBadJobsAreNamedAndTheirNeighboursRead(t *testing.T) {
	text := document(`"job_id":1,"nodes":7`, `"job_id":2,"job_state":"RUNNING","nodes":"n[0-999999999]"`, `"job_state":"RUNNING"`, old, old)
	ingesttest.Want(t, readJobs(t, Settings{}, text[:len(text)-20]),
		"!in:2: job 1: nodes cannot be a JSON number", "!in:3: job 2: host list", "!in:4: an entry has no job id",
		"12#1 running n1=0,2,3 n2=1", "!cut short")
	ingesttest.Want(t, readJobs(t, Settings{}, `{"jobs":[],"errors":[{"error":"Unable to contact slurm controller"}]}`), "!Unable to contact")
}

func TestAListingCannotNameNodesWithoutEnd(t *testing.T) {
	nodes := nodeResolver{named: namesPerListing}
	for _, step := range []struct {
		list string
		want error
	}{{"n[1-8]", nil}, {"n[1-9999]", errTooManyNames}, {"n1", errTooManyNames}, {"", nil}} {
		if err := nodes.place(&record{nodeList: step.list}); !errors.Is(err, step.want) {
			t.Errorf("%q gave %v", step.list, err)
		}
	}
}

func TestAHostWithSlurmsCommandsAndNoClusterHasNoScheduler(t *testing.T) {
	t.Setenv("PATH", ingesttest.Folder(t, map[string]string{"squeue": "#!/bin/sh\necho 'squeue: fatal: " + unconfigured + "' >&2; exit 1"}))
	if _, err := New(Settings{}).List(t.Context()); !errors.Is(err, ingest.ErrAbsent) {
		t.Errorf("got %v", err)
	}
}

func TestSacctIsReadDelimitedQuotedAndInColumns(t *testing.T) {
	for _, delimiter := range []string{"|", "|#", ";", "\t", " | "} {
		ingesttest.Want(t, readJobs(t, Settings{}, strings.ReplaceAll(sacct, "|", delimiter)),
			"!in:6: the row's columns", "7#0 requeued n1=", "7#1 cancelled n2=", "89#0 failed n3=")
	}
	ingesttest.Want(t, readJobs(t, Settings{}, "\"JobID\",State,NodeList\n7,FAILED,\"n[1,3]\"\n"), "7#0 failed n1= n3=")
	ingesttest.Want(t, readJobs(t, Settings{}, `JobID           Account      State
------------ ---------- ----------
7                vision CANCELLED+
7.batch          vision  CANCELLED
8            computer_+  COMPLETED
`), "7#0 cancelled", "!in:5: sacct cut the account column short")
}

func TestAnIDThatASpreadsheetGaveAPointIsTheJobs(t *testing.T) {
	ingesttest.Want(t, readJobs(t, Settings{}, "JobID,User,State,NodeList\n7.0,ann,FAILED,n1\n8,ann,FAILED,n2\n8.0,,COMPLETED,n2\n"), "7#0 failed n1=", "8#0 failed n2=")
}

func TestALogThatPrintsItsJobIsNotScontrol(t *testing.T) {
	log := []byte(scontrol + strings.Repeat("iter 10: loss 2.3, time 100ms\n", 9))
	if slices.ContainsFunc(Formats(Settings{}), func(f ingest.Format) bool { return f.Recognise(log) }) {
		t.Error("the log was claimed")
	}
}

func TestRESTFindsTheVersionAndRereadsTheToken(t *testing.T) {
	accepted := make(chan [2]string, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		now := <-accepted
		accepted <- now
		switch {
		case r.Header.Get("X-SLURM-USER-TOKEN") == "expired":
			http.Error(w, "Protocol authentication error", http.StatusNetworkAuthenticationRequired)
		case r.Header.Get("X-SLURM-USER-TOKEN") != now[1] || r.Header.Get("X-SLURM-USER-NAME") != "watcher":
			http.Error(w, "Authentication failure", http.StatusUnauthorized)
		case r.URL.Path != "/slurm/"+now[0]+"/jobs":
			http.NotFound(w, r)
		default:
			fmt.Fprint(w, document(recent))
		}
	}))
	defer server.Close()
	file := filepath.Join(t.TempDir(), "token")
	queue := New(Settings{URL: server.URL, User: "watcher", TokenFile: file})
	for _, step := range []struct{ version, valid, saved, want string }{
		{"v0.0.41", "a", "SLURM_JWT=a\n", "1 <nil>"},
		{"v0.0.41", "b", "a", "may have expired"},
		{"v0.0.41", "b", "expired", "may have expired"},
		{"v0.0.45", "b", "b", "1 <nil>"},
		{"v9", "b", "b", "no API version"},
	} {
		accepted <- [2]string{step.version, step.valid}
		if err := os.WriteFile(file, []byte(step.saved), 0o600); err != nil {
			t.Fatal(err)
		}
		listing, err := queue.List(t.Context())
		if got := fmt.Sprintf("%d %v", len(listing.Jobs), err); !strings.Contains(got, step.want) {
			t.Errorf("%+v gave %s", step, got)
		}
		<-accepted
	}
}

func FuzzFormats(f *testing.F) {
	ingesttest.Fuzz(f, Formats(Settings{}), document(old, recent), scontrol, sacct)
}

func BenchmarkTenThousandJobs(b *testing.B) {
	unread := strings.Repeat(`,"tasks_per_core":{"set":false,"infinite":true,"number":0}`, 80)
	text := document(slices.Repeat([]string{recent + unread}, 10000)...)
	b.SetBytes(int64(len(text)))
	for b.Loop() {
		if _, err := readJSON(strings.NewReader(text), ingest.File{}, ""); err != nil {
			b.Fatal(err)
		}
	}
}
