package replay

import (
	"strings"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// gpuJob runs on n01 from the second minute. Given an error, it dies of that in the tenth.
func gpuJob(job, gpus string, class event.ErrorClass, text string) Input {
	spec := event.JobSpec{State: event.StateRunning, User: "u" + job, Nodes: map[string][]string{"n01": strings.Fields(gpus)}}
	events := []event.Event{{Type: event.TypeJob, Time: at(120), Job: job, Spec: new(spec)}}
	if text != "" {
		spec.State, spec.ExitCode = event.StateFailed, 1
		events = append(events, event.Event{Type: event.TypeError, Time: at(600), Job: job, Class: class, Text: text},
			event.Event{Type: event.TypeJob, Time: at(601), Job: job, Spec: &spec})
	}
	return inputOf(events, nil)
}

const launchFailure = "RuntimeError: CUDA error: unspecified launch failure"

func TestWhoseIsAGPUKnownOnlyByItsAddress(t *testing.T) {
	const ecc, joined, apart = "RuntimeError: CUDA error: uncorrectable ECC error encountered", "n01:0000:9b:00 1", "1; n01:0000:9b:00"
	for name, c := range map[string]struct {
		jobs       []Input
		want, hurt string
	}{
		"a job lands on them all":  {[]Input{gpuJob("1", "0 1 2 3", "", "")}, "n01:0000:9b:00", "1"},
		"and crashes":              {[]Input{gpuJob("1", "0 1 2 3", event.ClassECC, ecc)}, joined, "1"},
		"a job lands on one":       {[]Input{gpuJob("1", "0", "", "")}, "n01:0000:9b:00", ""},
		"alone, with an ECC error": {[]Input{gpuJob("1", "2", event.ClassECC, ecc), gpuJob("2", "", "", "")}, joined, "1"},
		"alone, with a CUDA error": {[]Input{gpuJob("1", "2", event.ClassCUDAError, launchFailure)}, joined, "1"},
		"alone, with its own bug":  {[]Input{gpuJob("1", "2", event.ClassException, "KeyError: 'lr'")}, apart, ""},
		"alone, with a bad index":  {[]Input{gpuJob("1", "2", event.ClassCUDAError, "RuntimeError: CUDA error: device-side assert triggered")}, apart, ""},
		"beside another":           {[]Input{gpuJob("1", "0 1", event.ClassCUDAError, launchFailure), gpuJob("2", "2 3", "", "")}, apart, ""},
	} {
		broken := journal("10 NVRM: Xid (PCI:0000:9b:00): 95, pid=1, Uncontained: FBHUB. RST: Yes")
		found := run(t, engine.DefaultSettings(), append(c.jobs, broken)...)
		hurt := ""
		for _, i := range found {
			for _, job := range i.Jobs {
				if i.Cause.Kind == "gpu_fault" {
					hurt += job.Job
				}
			}
		}
		if got := outline(found); got != c.want || hurt != c.hurt {
			t.Errorf("%s: got %s, which hurts %q; want %s and %q", name, got, hurt, c.want, c.hurt)
		}
	}
}

func TestATitleCountsOnlyTheGPUsWithTheSameFault(t *testing.T) {
	const fell, verdict = ": 79, GPU has fallen off the bus.", ": 154, GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot Required)"
	for second, want := range map[string]string{verdict: "off the bus", fell: "off the bus, like 1 more GPU there"} {
		found := run(t, engine.DefaultSettings(), journal("10 NVRM: Xid (PCI:0000:1b:00)"+fell, "11 NVRM: Xid (PCI:0000:3b:00)"+second,
			"11 NVRM: Xid (PCI:0000:5b:00)"+verdict, "11 NVRM: Xid (PCI:0000:9b:00)"+verdict))
		if len(found) != 1 || !strings.HasSuffix(found[0].Title, want) {
			t.Errorf("got %+v, want one title that ends in %q", found, want)
		}
	}
}

func TestTheTimelineSendsNobodyToDebugTheClustersFault(t *testing.T) {
	for line, advised := range map[string]bool{"599 NVRM: Xid (PCI:0000:9b:00): 79, GPU has fallen off the bus.": false, "599 usb 1-1: new device": true} {
		var out strings.Builder
		found := run(t, engine.DefaultSettings(), journal(line), gpuJob("1", "0 1", event.ClassCUDAError, launchFailure))
		if err := WriteTimeline(&out, found); err != nil || len(found) != 1 || strings.Contains(out.String(), "CUDA_LAUNCH_BLOCKING") != advised {
			t.Errorf("after %q: %v\n%s", line, err, &out)
		}
	}
}
