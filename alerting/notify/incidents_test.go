package notify

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func TestAThrottledGPUItsStragglerAndTheSlowStepsAreOneIncident(t *testing.T) {
	w := newWorld(t)
	w.Start("4242", "vision", on("n01:0", "n01:1"))
	w.Start("7", "speech", on("n01:2"))
	straggler, slow := w.InJob("straggler", "4242", "has a slow rank"), w.InJob("step_slowdown", "4242", "is 38% slower")
	straggler.Rank, straggler.Node, straggler.Device, slow.Waste = new(1), "n01", "1", 0.25
	hot := w.Throttled("n01", "1")
	w.Report(slow, straggler, hot)
	w.expect(4 * time.Second)
	w.expect(soon, "u4242 opened", "#vision opened", "#oncall opened")
	equal(t, "the title", w.Incidents(1)[0].Title, "Job 4242 is 38% slower: GPU 1 on n01 is thermally throttled")

	w.expect(time.Hour - 49*time.Second)
	w.close(hot, straggler, slow)
	w.expect(soon, "u4242 resolved", "#vision resolved", "#oncall resolved")
	equal(t, "the outcome", w.Incidents(1)[0].Outcome, incident.OutcomeRecovered)
	equal(t, "the loss of 2 GPUs a quarter wasted for an hour", w.Incidents(1)[0].GPUHoursLost, 0.5)
}

func TestACauseAfterItsSymptomUpdatesTheIncident(t *testing.T) {
	w := newWorld(t)
	w.Start("1", "vision", on("n01:0"))
	w.Report(w.InJob("step_slowdown", "1", "is 20% slower"))
	w.expect(soon, "u1 opened", "#vision opened")
	first := w.lastTo("#vision")
	w.Report(w.Throttled("n01", "0"))
	w.expect(soon, "u1 updated", "#vision updated", "#oncall opened")
	equal(t, "the id", w.Incidents(1)[0].ID, first.Incident.ID)
	equal(t, "the thread", w.lastTo("#vision").Thread, first.Thread)
	equal(t, "the runbook", w.Incidents(1)[0].Runbook, "jobwatch runbook gpu_throttling")
}

func TestASickFileSystemIsOnePageAndOneNoteForEachAccount(t *testing.T) {
	w := newWorld(t)
	w.settings.Site.MailDomain = ""
	for n := range 200 {
		id, node := fmt.Sprint(n), fmt.Sprintf("n%03d", n)
		w.Start(id, []string{"vision", "speech"}[n%2], on(node+":0"))
		w.Report(w.OnDevice("metadata_stall", event.FamilyStorage, node, "scratch"), w.InJob("training_stalled", id, "has stalled"))
	}
	w.expect(time.Minute, "#vision opened", "#speech opened", "#oncall opened")
	equal(t, "the operators' jobs", len(w.lastTo("#oncall").Incident.Jobs), 200)
	note := w.lastTo("#speech").Incident
	if line, _ := json.Marshal(note); len(note.Jobs) != 100 || strings.Contains(string(line), "vision") || strings.Contains(string(line), "n000") {
		t.Errorf("the note to speech has %d jobs: %.300s", len(note.Jobs), line)
	}
	equal(t, "shared, and not their code", note.Shared && note.Infrastructure, true)
	equal(t, "the title", note.Title, "Jobs 1, 3 and 98 more: scratch has metadata_stall across 100 nodes")
}

func TestAnArrayThatFails500TimesIsOneMessage(t *testing.T) {
	w := newWorld(t)
	for n := range 500 {
		id := fmt.Sprint(1000 + n)
		w.Start(id, "vision", on("n01:0"), func(s *event.JobSpec) { s.User, s.Array = "u1", "99" })
		w.Report(w.Crash(id, event.ClassException))
		if n%25 == 0 {
			w.Pass(10 * time.Second)
		}
		w.end(id, event.StateFailed)
	}
	w.expect(time.Minute, "u1 opened", "#vision opened")
	equal(t, "the title", w.Incidents(1)[0].Title, "Job 1000 has crashed, like 499 more tasks of array 99")
	equal(t, "the post, kept current", w.lastTo("#vision").Incident.Title, w.Incidents(1)[0].Title)
}

func TestANodeWideFindingReachesEveryJobThereAndBlamesNone(t *testing.T) {
	w := newWorld(t)
	w.Start("1", "vision", on("n01:0"))
	w.Start("2", "speech", on("n01:1"))
	w.Report(w.OnDevice("retransmit_spike", event.FamilyNetwork, "n01", "tcp"))
	w.expect(soon, "u1 opened", "u2 opened", "#vision opened", "#speech opened", "#oncall opened")
	view := w.lastTo("u2@example.org").Incident
	if !view.Shared || view.Cause.Job != "" || len(view.Jobs) != 1 {
		t.Errorf("the neighbour sees %+v", view)
	}
}

func TestTheSchedulersLateWordFindsTheOwner(t *testing.T) {
	w := newWorld(t)
	w.Report(w.Throttled("n01", "0"))
	w.expect(soon, "#oncall opened")
	w.Start("1", "vision", on("n01:0"))
	w.expect(soon, "u1 opened", "#vision opened")
}

func TestTheNextJobIsNotChargedWithAFaultThatIsOver(t *testing.T) {
	w := newWorld(t)
	w.Start("1", "vision", on("n01:0"))
	xid := w.OnDevice("gpu_fault", event.FamilyGPU, "n01", "0")
	w.Report(xid)
	w.expect(soon, "u1 opened", "#vision opened", "#oncall opened")
	w.end("1", event.StateFailed)
	w.Start("2", "speech", on("n01:0"), func(s *event.JobSpec) { s.Started = w.Now })
	w.expect(100*time.Second, "u1 resolved", "#vision resolved")
	equal(t, "the owner's outcome", w.lastTo("u1@example.org").Incident.Outcome, incident.OutcomeJobEnded)
	xid.Closed, xid.Ended = true, xid.Detected
	w.Report(xid)
	w.expect(5*time.Minute, "#oncall resolved")
}

func TestAJobThatLandsOnASickGPUIsTold(t *testing.T) {
	w := newWorld(t)
	w.Report(w.Throttled("n01", "0"))
	w.expect(soon, "#oncall opened")
	w.Start("2", "speech", on("n01:0"), func(s *event.JobSpec) { s.Started = w.Now })
	w.expect(3*time.Minute, "u2 opened", "#speech opened")
}

func TestADeviceThatWasTheCauseBeforeIsNamedAsSuch(t *testing.T) {
	w := newWorld(t)
	for _, gpu := range []string{"0", "1", "0", "0"} {
		f := w.Throttled("n01", gpu)
		w.Report(f)
		w.close(f)
		w.Pass(45 * time.Minute)
	}
	for n, want := range []int{0, 0, 1, 2} {
		equal(t, "the repeats", w.Incidents(4)[n].Repeats, want)
	}
	w.Pass(26 * time.Hour)
	equal(t, "what is still held", len(w.State.Correlator.Records)+len(w.notifier.Entries)+len(w.notifier.Inboxes), 0)
}
