package detectors

import (
	"testing"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func (r *rig) metadataCalls(perSecond, seconds float64) {
	r.rates("/lustre/scratch", event.FSMetadataOps, perSecond, event.FSMetadataSeconds, perSecond*seconds)
}

const stallLabel = "metadata_stall///lustre/scratch"

func TestMetadataStall(t *testing.T) {
	stall := func(r *rig) { r.metadataCalls(either(r.sick(), 5., 200), either(r.sick(), 0.3, 0.002)) }
	share := func(r *rig, node, job string, perSecond int) {
		e := deviceEvent("scratch", event.FSMetadataOps, perSecond, event.FSMetadataSeconds, perSecond)
		e.Node, e.Job = node, job
		r.send(r.grown(e))
	}
	runNodeCases(t, []nodeCase{
		{name: "latency", want: stallLabel, within: 40, poll: stall},
		{name: "latency while the probe is answered from a cache", want: stallLabel, within: 40, poll: func(r *rig) {
			stall(r)
			r.sample("/lustre/scratch", event.FSProbe, 0.001)
		}},
		{name: "slow probes", want: stallLabel, within: 60, poll: func(r *rig) { r.sample("/lustre/scratch", event.FSProbe, either(r.sick(), 0.9, 0.001)) }},
		{name: "sick from the start", want: stallLabel, within: 40, fromStart: true, poll: func(r *rig) { r.metadataCalls(5, 0.8) }},
		{name: "a storm's job", want: stallLabel, within: 40, verify: func(f event.Finding) bool { return f.Suspect == "7" }, poll: func(r *rig) {
			stall(r)
			share(r, "n01", "7", either(r.sick(), 40_000, 10))
			share(r, "n01", "8", 100)
		}},
		{name: "one slow call", poll: func(r *rig) {
			r.rates("/lustre/scratch", event.FSMetadataOps, 1, event.FSMetadataSeconds, either(r.first(faultAt), 9/float64(r.every), 0.002))
		}},
		{name: "idle", poll: func(r *rig) { r.metadataCalls(either(r.sick(), 0., 200), 0.002) }},
		{name: "a checkpoint's burst", poll: func(r *rig) { r.metadataCalls(either(r.sick(), 2e4, 20), 0.002) }},
		{name: "slower but quick", poll: func(r *rig) { r.metadataCalls(200, either(r.sick(), 0.05, 0.001)) }},
		{name: "always distant", poll: func(r *rig) { r.metadataCalls(20, 0.15) }},
	})
	t.Run("the cluster names the storm's job", func(t *testing.T) {
		r := newRig(t, 10)
		r.run(60, func(r *rig) { share(r, "", "7", 40_000); share(r, "", "8", 100) })
		suspect := func(fileSystem string, second int) string {
			f := event.Finding{Kind: "metadata_stall", Device: fileSystem, Detected: rigTime(second)}
			r.state.Cluster.Amend(&f)
			return f.Suspect
		}
		if suspect("/lustre/scratch", 60) != "7" || suspect("/home", 60) != "" || suspect("scratch", 900) != "" {
			t.Error("wrong suspects")
		}
	})
}

func TestUnansweredProbe(t *testing.T) {
	hungFor := func(seconds int) func(*rig) {
		return func(r *rig) {
			hung := r.during(faultAt+1, faultAt+seconds)
			r.sample("/lustre/scratch", event.FSProbe, either(hung, float64(r.now-faultAt), 0.001))
			r.metadataCalls(either(hung, 0., 100), 0.002)
		}
	}
	runNodeCases(t, []nodeCase{
		{name: "hung", want: stallLabel, within: 30, poll: hungFor(300), verify: func(f event.Finding) bool {
			return f.Severity == event.Critical && f.Onset.Equal(rigTime(faultAt))
		}},
		{name: "one slow probe", poll: hungFor(25)},
	})
}

func TestStorageSlow(t *testing.T) {
	writes := func(r *rig, bytes, seconds float64) {
		r.rates("/home", event.FSWriteOps, 50, event.FSWriteSeconds, 50*seconds, event.FSWriteBytes, bytes,
			event.FSReadOps, 50, event.FSReadSeconds, 0.1)
	}
	runNodeCases(t, []nodeCase{
		{name: "writes", want: "storage_slow///home", within: 120, poll: func(r *rig) { writes(r, 1e7, either(r.sick(), 0.3, 0.005)) }},
		{name: "a checkpoint", poll: func(r *rig) { writes(r, either(r.sick(), 2e9, 1e7), either(r.sick(), 0.3, 0.005)) }},
	})
}

func TestStorageSlowStarvesAJob(t *testing.T) {
	for name, c := range map[string]struct {
		bytes, wait float64
		want        int
	}{"starved": {1e7, 2, 1}, "stops reading": {0, 0.01, 0}, "a slow loader": {4e8, 2, 0}} {
		var job detect.Job
		r := newRig(t, 10)
		r.run(1200, func(r *rig) {
			step := event.Event{Type: event.TypeStep, Values: readings(event.DataWaitSeconds, either(r.sick(), c.wait, 0.01))}
			for _, e := range []event.Event{step, r.grown(deviceEvent("/data", event.FSReadBytes, either(r.sick(), c.bytes, 5e8)))} {
				e.Time = rigTime(r.now)
				job.Observe(r.check(), &e)
			}
		})
		if found := r.findings(); len(found) != c.want || c.want == 1 && (!found[0].Closed || found[0].Detected.After(rigTime(faultAt+120))) {
			t.Errorf("%s: %+v", name, found)
		}
	}
}

func TestStorageFull(t *testing.T) {
	disk := func(r *rig, percent float64, more ...any) {
		r.sample("/tmp", append([]any{event.FSSize, 1e12, event.FSFree, percent * 1e10}, more...)...)
	}
	runNodeCases(t, []nodeCase{
		{name: "a local disk", want: "storage_full/local//tmp", within: 10, poll: func(r *rig) { disk(r, either(r.sick(), 1., 40), event.FSLocal, 1) }},
		{name: "inodes", want: "storage_full///tmp", within: 10, poll: func(r *rig) { disk(r, 50, event.FSInodes, 1e6, event.FSFreeInodes, either(r.sick(), 0, 5e5)) }},
		{name: "hovering", want: "storage_full///tmp", within: 10, fromStart: true, only: []int{10}, poll: func(r *rig) { disk(r, either(r.now%400 < 100, 1.9, 2.2)) }},
		{name: "filling", want: "storage_full///tmp", within: 240, fromStart: true, poll: func(r *rig) { disk(r, 10-float64(r.now)/200) }},
		{name: "a checkpoint", poll: func(r *rig) { disk(r, 50-float64(min(max(r.now-faultAt, 0), 120))/20) }},
		{name: "an image", poll: func(r *rig) { disk(r, 0, event.FSReadOnly, 1) }},
		{name: "no inode limit", poll: func(r *rig) { disk(r, 50, event.FSInodes, 0, event.FSFreeInodes, 0) }},
	})
}
