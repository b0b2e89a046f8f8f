package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/jobwatch-hpc/jobwatch/internal/app/access"
	"github.com/jobwatch-hpc/jobwatch/internal/slacktest"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

// expect runs a command line, and checks its status and that its two outputs hold the texts.
func expect(t *testing.T, line, stdin string, status int, inStdout, inStderr string) string {
	t.Helper()
	var stdout, stderr bytes.Buffer
	got := execute(t.Context(), strings.Fields(line), strings.NewReader(stdin), &stdout, &stderr)
	if got != status || !strings.Contains(stdout.String(), inStdout) || !strings.Contains(stderr.String(), inStderr) {
		t.Errorf("jobwatch %s: status %d, want %d with %q and %q\nstdout: %s\nstderr: %s", line, got, status, inStdout, inStderr, &stdout, &stderr)
	}
	return stdout.String()
}

func saved(t *testing.T, name, content string) string {
	path := filepath.Join(t.TempDir(), name)
	apitest.Must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestWrongUsageAndSettingsExitWith2(t *testing.T) {
	misspelt := saved(t, "a.yaml", "\nshadwo: true")
	for line, want := range map[string]string{
		"frobnicate":                    "unknown command",
		"inspect":                       "one or more files",
		"incidents --frob":              "unknown flag",
		"token":                         "create, list or revoke",
		"token frob":                    "unknown command",
		"subscribe 1":                   "email slack",
		"silence --job 1 --job 2":       "one --job",
		"silence --job 1 --for soon":    "30m, 4h or 7d",
		"runbook frob":                  "training_stalled",
		"route":                         "one job's id",
		"serve --listen nowhere":        "HOST:PORT",
		"incidents --server head":       "must be a URL",
		"version --config " + misspelt:  `a.yaml:2: unknown key "shadwo"`,
		"version --config /nonexistent": "no such file",
	} {
		expect(t, line, "", exitUsage, "", want)
	}
}

func TestActionsThatCouldNeverBeTakenAreRefused(t *testing.T) {
	t.Setenv("SLURM_JOB_ID", "")
	drain := func(keys string) string {
		return "version --config " + saved(t, "a.yaml", "actions:\n  drain: {"+keys+"}")
	}
	for line, want := range map[string]string{
		"run --on stop true":                                "not KIND=ACTION",
		"run --on hang=stop true":                           "unknown kind",
		"run --on gpu_idle=kill true":                       "unknown action",
		"run --on gpu_idle=requeue true":                    "use restart",
		"run --on gpu_idle=exec:a>b true":                   "no shell",
		"run --on gpu_idle=stop --on gpu_idle=restart true": "twice",
		"run --max-restarts -1 true":                        "from 0 to 100",
		"run --warn 10m true":                               "USR1@10m",
		"run --warn USR1@10m true":                          "needs a time limit",
		drain("kinds: [gpu_fault, training_stalled]"):       "a.yaml:2: actions.drain.kinds: training_stalled never shows a node at fault",
		drain("kinds: [gpu_falt]"):                          "unknown kind",
		drain("kinds: [gpu_fault], per_hour: 0"):            "at least 1",
		drain("kinds: [gpu_fault], max_share: 10"):          "from 0 to 1",
	} {
		expect(t, line, "", exitUsage, "", want)
	}
}

func TestAReplayListsTheDrainsOfSparseEvents(t *testing.T) {
	settings := saved(t, "a.yaml", "actions: {drain: {kinds: [gpu_fault]}}")
	events := saved(t, "a.jsonl", `{"type":"device","time":"2026-03-02T10:00:00Z","node":"n03","device":"0","values":{"gpu_xid":79}}
{"type":"node","time":"2026-03-02T10:30:00Z","node":"n03","state":"drained"}`)
	expect(t, "replay --json --config "+settings+" "+events, "", 0, `"actions":[{"action":"drain","node":"n03","status":"dry_run"`, "")
}

func TestInspectShowsEachStageOrThatThereIsNone(t *testing.T) {
	log := saved(t, "two.log", "step 1/2 loss 2.5\nstep 2/2 loss 2\nSaved model out/a.pt\nstep 1/9 policy_loss 1.5\nstep 2/9 policy_loss 1.5\nstep 3/9 policy_loss 1.5\n")
	expect(t, "inspect "+log, "", 0, `steps of job two: 2 read, from 1 to 2 of 2; train; the loss is "loss"`, "")
	expect(t, "inspect "+log, "", 0, `stage 2: 1 read, from 3 to 3 of 9; train; the loss is "policy_loss", which may rise`, "")
	expect(t, "inspect "+log, "", 0, "last checkpoint: out/a.pt", "")
	expect(t, "inspect "+saved(t, "quiet.out", "done\n"), "", 0, "no step, loss or error was found", "")
}

func TestInspectReadsTheNeighboursOfWhatIsBad(t *testing.T) {
	good := saved(t, "good.jsonl", `{"type":"step","job":"1","step":1,"values":{"loss":2.5}}`+"\n{oops\n"+`{"type":"step","job":"1","step":2}`)
	expect(t, "inspect "+good, "", 0, "2 read, from 1 to 2", "good.jsonl:2: not valid JSON")
	if out := expect(t, "inspect --json /nonexistent "+good, "", exitFailed, `"loss":2.5`, "/nonexistent"); strings.Count(out, "\n") != 2 {
		t.Errorf("printed %s", out)
	}
}

func TestOnlyAnOperatorEndsAStandingFault(t *testing.T) {
	s := apitest.Start(t, "alerts: {wait: 1ms}\napi: {patience: 4s}")
	t.Setenv("JOBWATCH_SERVER", s.URL)
	t.Setenv("JOBWATCH_TOKEN", s.Admin)
	s.StartJob(t, "4242", "ann", "vision", "n01")
	s.Send(t, apitest.Line("device", 0, `"node":"n01","device":"0","values":{"gpu_xid":95}`))
	s.Incident(t, "4242")
	asOwner := " --token-file " + saved(t, "token", expect(t, "token create --user ann", "", 0, "jw_", ""))

	expect(t, "repaired n01"+asOwner, "", exitFailed, "", "only an operator")
	expect(t, "repaired n99", "", exitFailed, "", `no node "n99"`)
	expect(t, "repaired n01 --note reseated", "", 0, "GPU 0 on n01 reported Xid 95", "")
	apitest.Await(t, "the note", func() bool {
		return strings.Contains(expect(t, "incidents --json", "", 0, "", ""), `"note":"reseated"`)
	})
	apitest.Await(t, "the overview to list the node", func() bool {
		var stderr strings.Builder
		return execute(t.Context(), []string{"repaired", "n01"}, nil, &stderr, &stderr) == exitFailed && strings.Contains(stderr.String(), "nothing to end")
	})
}

func TestCommandsAgainstAServer(t *testing.T) {
	s := apitest.Start(t, "email: {domain: example.org}\nalerts: {wait: 1ms}\napi: {patience: 4s}")
	t.Setenv("JOBWATCH_SERVER", s.URL)
	t.Setenv("JOBWATCH_TOKEN", s.Admin)
	s.StartJob(t, "4242", "ann", "vision", "n01")
	token := expect(t, "token create --user lead --account vision", "", 0, "jw_", "")
	asLead := " --token-file " + saved(t, "token", "\ufeff"+strings.TrimSpace(token)+"\r\n")

	var file strings.Builder
	for n := range 2 * access.MaxLines {
		fmt.Fprintf(&file, `{"type":"step","job":"4242","step":%d,"values":{"loss":2}}`+"\r\n", n)
	}
	expect(t, "send -"+asLead, file.String()+"\n{oops", exitFailed, "", "stdin:20002: not valid JSON")
	expect(t, "send -", apitest.Line("device", 0, `"node":"n01","device":"0","values":{"gpu_xid":79,"gpu_colour":1}`), 0, "", "1 event stored")
	id := s.Incident(t, "4242").Id

	expect(t, "incidents"+asLead, "", 0, id, "")
	expect(t, "incidents "+id+asLead, "", 0, "/runbooks/gpu_fault", "")
	expect(t, "jobs"+asLead, "", 0, "4242", "")
	expect(t, "ack --false-alarm "+id+asLead, "", 0, "false alarm", "")
	expect(t, "incidents --json"+asLead, "", 0, `"acknowledged":{`, "")
	if listed := expect(t, "incidents"+asLead, "", 0, id, ""); !strings.Contains(listed, "taken by lead") && !strings.Contains(listed, "false alarm") {
		t.Errorf("the list shows no mark: %s", listed)
	}
	expect(t, "incidents", "", 0, "false alarm by lead (for vision only)", "")
	expect(t, "ack --note cable "+id, "", 0, "by lead, for vision", "")
	expect(t, "incidents "+id+asLead, "", 0, ": cable", "")
	expect(t, "ack --undo --note why "+id+asLead, "", exitUsage, "", "takes no --note")
	expect(t, "ack --undo --by nobody "+id, "", exitFailed, "", "no such mark")
	if left := expect(t, "ack --false-alarm --undo "+id+asLead, "", 0, "undone", ""); strings.Contains(left, "by lead") {
		t.Errorf("the marks are still there: %s", left)
	}
	expect(t, "subscribe 4242 --email nonsense"+asLead, "", exitUsage, "", "not a mail address")
	expect(t, "subscribe 4242 --email x@example.org"+asLead, "", 0, "", "")
	expect(t, "route 4242"+asLead, "", 0, "x@example.org", "")
	expect(t, "unsubscribe 4242 --email x@example.org"+asLead, "", 0, "", "")
	if routes := expect(t, "route 4242"+asLead, "", 0, "ann@example.org", ""); strings.Contains(routes, "x@") {
		t.Errorf("still subscribed: %s", routes)
	}
	row := strings.Split(expect(t, "silence --job 4242 --for 2d", "", 0, "4242", ""), "\n")[1]
	expect(t, "silence end "+strings.Fields(row)[0]+asLead, "", exitFailed, "", "only an operator")
	expect(t, "silence end "+strings.Fields(row)[0], "", 0, "ended", "")
	expect(t, "silence list", "", 0, "", "No silences")
	expect(t, "silence --node n98 --node n99 --from 1h", "", 0, "n98,n99", "no known node")

	backup := filepath.Join(t.TempDir(), "backup")
	expect(t, "backup --data-dir "+s.Settings.Server.DataDir+" "+backup, "", 0, "", "")
	expect(t, "token revoke "+strings.Split(token, "_")[1], "", 0, "revoked", "")
	expect(t, "incidents"+asLead, "", exitFailed, "", "it was revoked")
	s.Stop()
	expect(t, "incidents", "", exitFailed, "", "no answer from "+s.URL)
	s.Settings.Server.DataDir = t.TempDir()
	expect(t, "restore --data-dir "+s.Settings.Server.DataDir+" "+backup, "", 0, "", "")
	s.Restart(t)
	expect(t, "incidents"+asLead, "", 0, id, "")
}

func TestDoctorTestsAChannelAndSaysHowToMendOne(t *testing.T) {
	slack := slacktest.New(t)
	config := apitest.Quiet + fmt.Sprintf("slack: {api_url: %q, token_file: ", slack.URL)
	expect(t, "doctor --slack #ops --config "+saved(t, "a.yaml", config+slack.TokenFile+"}"), "", 0, "sent to #ops", "")
	if posts := slack.MessagesTo("#ops"); len(posts) != 1 {
		t.Errorf("Slack got %v", posts)
	}
	expect(t, "doctor --config "+saved(t, "a.yaml", config+"/nonexistent}"), "", exitFailed, "To mend", "1 check failed")
}

func TestManualNamesEveryCommand(t *testing.T) {
	manual, err := os.ReadFile("../../docs/commands.md")
	apitest.Must(t, err)
	var check func(*cobra.Command)
	check = func(cmd *cobra.Command) {
		for _, sub := range cmd.Commands() {
			if name := strings.TrimPrefix(sub.CommandPath(), "jobwatch "); !sub.Hidden && !bytes.Contains(manual, []byte("`"+name)) {
				t.Errorf("docs/commands.md lacks %s", name)
			}
			check(sub)
		}
	}
	check(new(app).root())
}
