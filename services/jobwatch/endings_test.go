package main

import (
	"encoding/json"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

// story writes the event lines of jobs that log a step every 10 s.
type story struct {
	strings.Builder
	job   string
	stage int
	at    time.Time
}

func newStory() *story {
	return &story{job: "7", stage: 1, at: time.Date(2026, 3, 2, 10, 0, 0, 0, time.UTC)}
}

func (s *story) steps(from, to int, loss func(step int) float64) *story {
	for step := from; step <= to; step++ {
		s.at = s.at.Add(10 * time.Second)
		fmt.Fprintf(s, `{"type":"step","time":%q,"job":%q,"step":%d,"stage":{"number":%d},"values":{"loss":%s}}`+"\n",
			s.at.Format(time.RFC3339), s.job, step, s.stage, strings.Replace(fmt.Sprint(loss(step)), "NaN", `"NaN"`, 1))
	}
	return s
}

func (s *story) state(state string) *story {
	s.at = s.at.Add(time.Second)
	fmt.Fprintf(s, `{"type":"job","time":%q,"job":%q,"state":%q,"user":"u1","array":"6"}`+"\n", s.at.Format(time.RFC3339), s.job, state)
	return s
}

func (s *story) nextStage() *story {
	s.stage++
	return s
}

func (s *story) task(job string) *story {
	s.job = job
	return s.state("running")
}

func falling(step int) float64 { return 2 + 8/float64(step) + 0.01*math.Sin(float64(step*step)) }
func diverged(int) float64     { return 9 }
func notANumber(int) float64   { return math.NaN() }

func TestOnlyAFaultThatWasSeenToClearHasRecovered(t *testing.T) {
	trained := func() *story { return newStory().state("running").steps(1, 100, falling) }
	// It blows up at once, dips under where it began, and climbs again to the end.
	relapse := func(step int) float64 {
		if step < 3 {
			return 12
		}
		return max(50-1.3*float64(step), 2+0.3*float64(step))
	}
	for name, c := range map[string]struct {
		story   *story
		outcome string
		says    string
	}{
		"it clears":                      {trained().steps(101, 150, diverged).steps(151, 300, falling), "recovered", "recovered"},
		"it clears before a new stage":   {trained().steps(101, 120, notANumber).steps(121, 150, falling).nextStage().steps(1, 30, falling), "recovered", "recovered"},
		"it goes back to before it":      {trained().steps(101, 150, diverged).steps(50, 150, falling), "recovered", "recovered"},
		"one NaN among good losses":      {trained().steps(101, 101, notANumber).steps(102, 110, falling), "recovered", "briefly"},
		"the input ends":                 {trained().steps(101, 150, diverged), "", "still open"},
		"the job ends":                   {trained().steps(101, 150, diverged).state("completed"), "job_ended", "job ended"},
		"it relapses":                    {newStory().steps(1, 62, relapse), "", "still open"},
		"it resumes from within it":      {trained().steps(101, 150, diverged).steps(130, 230, diverged), "", "still open"},
		"a new stage follows":            {trained().steps(101, 150, diverged).nextStage().steps(1, 30, falling), "unknown", "its stage ended"},
		"a new stage follows NaN":        {trained().steps(101, 120, notANumber).nextStage().steps(1, 30, falling).state("completed"), "unknown", "its stage ended"},
		"the last two losses are NaN":    {trained().steps(101, 102, notANumber), "unknown", "ended with a loss that was not finite"},
		"the last three losses jump":     {trained().steps(101, 103, diverged), "unknown", "ended with a loss spike"},
		"only another task's NaN clears": {trained().steps(101, 120, notANumber).state("completed").task("8").steps(1, 9, notANumber).steps(10, 50, falling), "job_ended", "job ended"},
	} {
		t.Run(name, func(t *testing.T) {
			var found incident.Incident
			apitest.Must(t, json.Unmarshal([]byte(expect(t, "replay - --json", c.story.String(), 0, "", "")), &found))
			text := expect(t, "replay -", c.story.String(), 0, c.says, "")
			account := expect(t, "explain --job 7 "+saved(t, "events.jsonl", c.story.String()), "", 0, "", "")
			if found.Outcome != c.outcome || c.outcome != "recovered" && strings.Contains(text+account, "recovered") {
				t.Errorf("the outcome is %q, want %q:\n%s%s", found.Outcome, c.outcome, text, account)
			}
		})
	}
	// A later job's events make the engine give up on a run that no scheduler spoke of.
	forgotten := newStory().steps(1, 100, falling).steps(101, 120, notANumber)
	forgotten.job, forgotten.at = "8", forgotten.at.Add(72*time.Hour)
	expect(t, "explain --job 7 "+saved(t, "events.jsonl", forgotten.steps(1, 9, falling).String()), "", 0, "Job 7 has a loss of NaN", "")

	nanThenEvaluation := trained().steps(101, 120, notANumber).nextStage().steps(1, 30, falling).state("completed")
	expect(t, "explain "+saved(t, "events.jsonl", nanThenEvaluation.String()), "", 0, "completed, but has a loss of NaN", "")
}
