package main

import (
	"encoding/json"
	"fmt"
	"html"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/internal/account"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

// pageOf replays files, and returns the body of their page.
func pageOf(t *testing.T, files, stdin string) string {
	t.Helper()
	page := filepath.Join(t.TempDir(), "page.html")
	expect(t, "replay --html "+page+" "+files, stdin, 0, "", "")
	_, body, _ := strings.Cut(fileText(t, page), "<body>")
	return html.UnescapeString(body)
}

func expectPage(t *testing.T, page string, has, lacks []string) {
	t.Helper()
	text := regexp.MustCompile(`(?s)<svg.*?</svg>`).ReplaceAllString(page, "")
	for _, want := range has {
		if !strings.Contains(page, want) {
			t.Errorf("the page lacks %q:\n%s", want, text)
		}
	}
	for _, unwanted := range lacks {
		if strings.Contains(page, unwanted) {
			t.Errorf("the page has %q:\n%s", unwanted, text)
		}
	}
}

func logOf(from, to int, line func(step int) string) string {
	var log strings.Builder
	for step := from; step <= to; step++ {
		log.WriteString(line(step) + "\n")
	}
	return log.String()
}

func trains(step int) string {
	return fmt.Sprintf("step %d/400 | loss %.4f | grad_norm 1.2 | step_time 0.5s", step, falling(step))
}

var forOperators = []string{"If you run the cluster", "Drain", "drain", "would be told", "jobwatch route"}

func TestALogsPageHasItsAccountAndCurvesForItsOwner(t *testing.T) {
	for name, c := range map[string]struct {
		log string
		has []string
	}{
		"healthy.out": {logOf(1, 400, trains), []string{`verdict good`, "Nothing was found", "Step time", "Gradient norm", "steps 1 to 400 of 400", ">Steps<"}},
		"cut.out":     {logOf(1, 90, trains), []string{`verdict unknown`}},
		"slurm-42.out": {logOf(1, 90, trains) + "RuntimeError: CUDA error: uncorrectable ECC error encountered\n",
			[]string{"tell the operators", "If it is your job", "detected training crashed, step 90"}},
		"slowed.out": {logOf(1, 200, trains) + strings.ReplaceAll(logOf(201, 400, trains), "0.5s", "1.5s"),
			[]string{`verdict warning`, "onset of step slowdown, step 20", "Check whether the workload changed"}},
		"diverged.out": {logOf(1, 99, trains) + "step 100/400 | loss nan\n" + logOf(101, 200, trains) + logOf(201, 300, func(step int) string { return fmt.Sprintf("step %d/400 | loss 9.0", step) }),
			[]string{"What to do", "briefly had", "to 9", "onset of loss"}},
		"clocked.out": {logOf(1, 50, func(step int) string {
			return fmt.Sprintf("2026-03-02 10:%02d:00 step %d loss %.4f", step, step, falling(step))
		}), []string{"Mar 2026", "typically 60"}},
		"metrics.csv": {"step,train_loss\n" + logOf(1, 50, func(step int) string { return fmt.Sprintf("%d,%.4f", step, falling(step)) }), []string{"train_loss: from 10"}},
	} {
		t.Run(name, func(t *testing.T) {
			log := saved(t, name, c.log)
			var told account.Account
			apitest.Must(t, json.Unmarshal([]byte(expect(t, "explain --json "+log, "", 0, "", "")), &told))
			has := append(c.has, "<h1>Job "+told.Job+" "+told.Summary+"</h1>", told.Advice, "<b>Loss</b>", `class="focus`)
			expectPage(t, pageOf(t, log, ""), has, append(forOperators, "Recovered"))
		})
	}
	expectPage(t, pageOf(t, "-", logOf(1, 400, trains)), []string{"completed</h1>", "<b>Loss</b>"}, nil)
	expectPage(t, pageOf(t, saved(t, "quiet.out", "hello\n"), ""), []string{"Job quiet shows no sign", "No loss or step time was read"}, nil)
}

func TestManyLogsShareAPageWithTheWorstFirst(t *testing.T) {
	inFolder(t, map[string]string{
		"a.out": logOf(1, 400, trains), "slurm-7.out": logOf(1, 90, trains), "slurm-7.err": "OSError: [Errno 122] Disk quota exceeded\n",
		"sacct.txt": "JobID|JobName|User|State|Start|End|ExitCode\n7|resnet|u1|FAILED|2026-03-02T10:00:00|2026-03-02T11:00:00|1:0\n",
	})
	page := pageOf(t, "a.out slurm-7.out slurm-7.err sacct.txt", "")
	expectPage(t, page, []string{"<h1>2 jobs</h1>", `"#job-1">Job 7 (resnet) ran out of disk quota`, `"#job-2">Job a completed`}, forOperators)
	if n := strings.Count(page, "<b>Loss</b>"); n != 2 {
		t.Errorf("%d jobs have a loss curve", n)
	}
}

func TestStagesAndRestartsAreNotOneLine(t *testing.T) {
	staged := newStory().steps(1, 100, falling).steps(101, 120, notANumber).nextStage().steps(1, 30, falling)
	page := pageOf(t, "-", staged.String())
	second, first, _ := strings.Cut(page, "Stage 1: training, steps 1 to 120")
	expectPage(t, second, []string{"Stage 2: training, steps 1 to 30", "<b>Loss</b>"}, []string{`class="detected"`})
	expectPage(t, first, []string{"<b>Loss</b>", "detected loss nonfinite, step 103", "Stage ended"}, []string{"Recovered"})

	clockless := regexp.MustCompile(`"time":"[^"]*",`).ReplaceAllString(newStory().steps(1, 100, falling).steps(60, 150, falling).String(), "")
	expectPage(t, pageOf(t, "-", clockless), []string{"in 2 starts", `class="peer`, `class="focus`}, nil)
}

func TestAClustersEventsKeepTheOperatorsView(t *testing.T) {
	expectPage(t, pageOf(t, "../../examples/hot-gpu.jsonl", ""), []string{"If you run the cluster", "Who would be told", "The curves of job 4242"}, nil)
}
