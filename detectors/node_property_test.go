package detectors

import (
	"encoding/json"
	"math/rand/v2"
	"reflect"
	"strconv"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// anyEvents sends possible but senseless values: late, repeated, from several sources, with resets and silences.
func anyEvents(seed uint64) func(*rig) {
	random := rand.New(rand.NewPCG(seed, 0))
	signals := event.Signals()
	return func(r *rig) {
		if r.now%400 > 300 {
			return
		}
		source := []string{"a", "b", event.SourceSDK}[random.IntN(3)]
		if random.IntN(20) == 0 {
			statuses := []event.Status{event.StatusOK, event.StatusFailed, event.StatusStopped}
			r.health([]string{"", "n01"}[random.IntN(2)], source, statuses[random.IntN(3)])
		}
		states, reasons := event.States(), []string{"", "Priority", "JobHeldUser", "BadConstraints"}
		r.queued(strconv.Itoa(random.IntN(40)), states[random.IntN(3)*random.IntN(4)], reasons[random.IntN(4)])
		for _, family := range []event.Family{event.FamilyGPU, event.FamilyNetwork, event.FamilyStorage, event.FamilyNode} {
			e := deviceEvent(strconv.Itoa(random.IntN(3)))
			e.Source, e.Time = source, rigTime(r.now-random.IntN(4))
			for _, s := range signals {
				v := []float64{0, 1, 0.5, 90, 1500, 0x20, 1e6, float64(r.now * 100)}[random.IntN(8)]
				if s.Family() == family && s.Possible(v) && random.IntN(3) > 0 {
					e.Values.Set(s, v)
				}
			}
			r.send(e)
		}
	}
}

func TestAnyDeviceEventsGiveSoundFindingsThatSurviveRestarts(t *testing.T) {
	for seed := range uint64(8) {
		straight, restarted := newRig(t, 1+int(seed)), newRig(t, 1+int(seed))
		restarted.restore = rand.New(rand.NewPCG(seed, 1))
		straight.run(2000, anyEvents(seed))
		restarted.run(2000, anyEvents(seed))
		if len(straight.reports) == 0 || !reflect.DeepEqual(straight.reports, restarted.reports) {
			t.Fatalf("seed %d: %d reports, and %d with restarts", seed, len(straight.reports), len(restarted.reports))
		}
		open := map[string]event.Finding{}
		for _, f := range straight.reports {
			before, wasOpen := open[f.Key()]
			if _, err := json.Marshal(f); err != nil || f.Detected.Before(f.Onset) || f.Waste < 0 || f.Waste > 1 ||
				f.Closed && (!wasOpen || f.Ended.Before(f.Onset)) || wasOpen && !before.Detected.Equal(f.Detected) {
				t.Fatalf("seed %d: %+v after %+v: %v", seed, f, before, err)
			}
			if open[f.Key()] = f; f.Closed {
				delete(open, f.Key())
			}
		}
	}
}
