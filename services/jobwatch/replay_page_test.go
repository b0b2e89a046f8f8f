package main

import (
	"encoding/json"
	"fmt"
	"html"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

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

// stamped is a step's line with a time, and nothing on how long it took.
func stamped(day, second, step int, loss float64) string {
	return fmt.Sprintf("%s step %d/1000 loss %.4f", time.Date(2026, 3, day, 10, 0, second, 0, time.UTC).Format(time.DateTime), step, loss)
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
		"clocked-slow.out": {logOf(1, 400, func(step int) string { return stamped(2, 2*step+4*max(0, step-250), step, falling(step)) }), []string{"from 2 to 6"}},
		"slurm-43.out": {logOf(1, 90, trains) + "slurmstepd: error: *** JOB 43 ON n01 CANCELLED AT 2026-03-02T10:51:00 DUE TO TIME LIMIT ***\n",
			[]string{"detected time limit, step 90", "typically 0.5"}},
		"diverged.out": {logOf(1, 99, trains) + "step 100/400 | loss nan\n" + logOf(101, 200, trains) + logOf(201, 300, func(step int) string { return fmt.Sprintf("step %d/400 | loss 9.0", step) }),
			[]string{"What to do", "briefly had", "to 9", "is diverging, and does not say", "onset of loss"}},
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

func TestAJobReadsTheSameBesideALaterLog(t *testing.T) {
	healthy := func(day, from int) string {
		return logOf(from, from+99, func(step int) string { return stamped(day, 2*step, step, falling(step)) })
	}
	nan := healthy(2, 1) + logOf(101, 200, func(step int) string { return stamped(2, 2*step, step, notANumber(step)) })
	inFolder(t, map[string]string{
		"nan.out": nan, "crash.out": healthy(2, 1) + "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB\n",
		"resumed.out": nan + healthy(8, 201), "later.out": healthy(5, 1),
	})
	incidents := regexp.MustCompile(`(?s)<h2>Incidents</h2>.*?</section>`)
	for _, log := range []string{"nan.out", "crash.out"} {
		alone, beside := incidents.FindString(pageOf(t, log, "")), incidents.FindString(pageOf(t, log+" later.out", ""))
		if alone != beside || !strings.Contains(alone, "<li") {
			t.Errorf("%s alone:\n%s\nbeside a later log:\n%s", log, alone, beside)
		}
	}
	// It was given up and then went on, so its fault does not last to its end.
	expectPage(t, pageOf(t, "resumed.out later.out", ""), []string{"Outcome unknown"}, nil)
}

func TestAJobThatHasEndedIsNotToBeStopped(t *testing.T) {
	const stop, resume = "Stop the job before", "Do not use what the job saved"
	nan := func(to int) string {
		return logOf(1, 99, trains) + logOf(100, to, func(step int) string { return fmt.Sprintf("step %d/400 | loss nan", step) })
	}
	expectPage(t, pageOf(t, "-", nan(200)), []string{"<dd>" + stop}, []string{"<dd>" + resume, "<b>" + resume})
	expectPage(t, pageOf(t, "-", nan(400)), []string{"<dd>" + resume}, []string{"<dd>" + stop, "<b>" + stop})
	expectPage(t, pageOf(t, "-", nan(200)+"slurmstepd: error: *** JOB 43 ON n01 CANCELLED AT 2026-03-02T10:51:00 ***\n"), []string{"<b>" + resume}, []string{"<b>" + stop})
}

func TestAnEarlierAttemptsCrashIsOverAndHasTheJobsOwnID(t *testing.T) {
	inFolder(t, map[string]string{"slurm-43.out": logOf(1, 100, trains) + "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB\n" +
		"slurmstepd: error: *** JOB 43 ON n01 CANCELLED AT 2026-03-02T10:51:00 DUE TO JOB REQUEUE ***\n" + logOf(90, 400, trains)})
	expectPage(t, pageOf(t, "slurm-43.out", ""), []string{"Job 43 completed", "Earlier", "Job 43 ran out of GPU memory"}, []string{"Job slurm-43", ">Warning<"})
}

func TestEachErrorIsQuotedOnce(t *testing.T) {
	fatal := []string{"torch.OutOfMemoryError: CUDA out of memory", "OSError: [Errno 122] Disk quota exceeded", "RuntimeError: CUDA error: uncorrectable ECC error encountered"}
	var log string
	for i, text := range fatal {
		log += logOf(1, 100, func(step int) string { return stamped(2, 3600*i+2*step, step, falling(step)) })
		log += "Traceback (most recent call last):\n  File \"train.py\", line 8, in <module>\n" + text + "\n"
	}
	page := pageOf(t, "-", log)
	for _, text := range fatal {
		if n := strings.Count(page, text); n != 1 {
			t.Errorf("%q is quoted %d times", text, n)
		}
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
