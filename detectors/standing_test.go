package detectors

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func logged(signal event.Signal, code int, text string, more ...any) event.Event {
	e := deviceEvent("1", append([]any{signal, code}, more...)...)
	e.Source, e.Text = "kernel-log", text
	return e
}

func xid(code int) event.Event { return logged(event.GPUXid, code, "") }

func remapLine() event.Event {
	return logged(event.GPUXid, 63, "63, pid=7, Row Remapper: New row marked for remapping, reset gpu to activate.")
}

// earlierXid was logged an hour before the agent started.
func earlierXid(code int) event.Event {
	e := logged(event.GPUXid, code, "", event.GPUXidEarlier, 1)
	e.Time = rigTime(-3600)
	return e
}

func verdictLine(to int) event.Event {
	return logged(event.GPUXid, 154, fmt.Sprintf("NVRM: Xid (PCI:0000:01:00): 154, GPU recovery action changed from 0x4 (Drain and Reset) to 0x%x (Words)", to))
}

func bootedAt(second int) event.Event {
	return deviceEvent("host", event.NodeBootTime, rigTime(second).Unix())
}

func idleGPU(device, uuid string, pairs ...any) event.Event {
	e := deviceEvent(device, append([]any{event.GPUTemperature, 35}, pairs...)...)
	e.UUID = uuid
	return e
}

// outcomes lists each finding's variant, severity and need, and then "open" or the evidence that ended it.
func outcomes(found []event.Finding) string {
	var all []string
	for _, f := range found {
		all = append(all, strings.Join(strings.Fields(fmt.Sprint(f.Variant, " ", f.Severity, " ", f.Needs, " ",
			either(f.Closed, cmp.Or(string(f.Repair.Evidence), "ended"), "open"))), " "))
	}
	return strings.Join(all, "; ")
}

func TestAStandingFaultEndsOnEvidenceAlone(t *testing.T) {
	type (
		samples []event.Event
		lines   map[int]event.Event
	)
	idle := func(pairs ...any) samples { return samples{idleGPU("1", "GPU-a", pairs...)} }
	energy, ecc, action, pending := event.GPUEnergy, event.GPUECCUncorrected, event.GPURecoveryAction, event.GPURemapPending
	operator := event.Event{Type: event.TypeCommand, Command: &event.Command{Action: event.ActionRepaired}}
	marked := samples{deviceEvent("1", event.GPURequiresReset, 1, event.GPUMemoryUsed, 1)}
	for name, c := range map[string]struct {
		// The node sends well until 600 s, sick until 900 s, and after from then on. A nil one is as the one before.
		well, sick, after samples
		lines             lines
		want              string
	}{
		"samples are no evidence":       {well: idle(action, 0), lines: lines{600: xid(95)}, want: "95 critical reset open"},
		"the energy counter restarts":   {well: idle(energy, 9e6), after: idle(energy, 700), lines: lines{600: xid(119)}, want: "119 critical reset reset"},
		"the energy counter wavers":     {well: idle(energy, 9e6), after: idle(energy, 8.9e6), lines: lines{600: xid(119)}, want: "119 critical reset open"},
		"the energy counter reads zero": {well: idle(energy, 9e6), after: idle(energy, 0), lines: lines{600: xid(119)}, want: "119 critical reset open"},
		"an error after an unseen reset": {
			well: idle(energy, 9e6), sick: samples{}, after: idle(energy, 700), lines: lines{850: xid(119)}, want: "119 critical reset open",
		},
		"the ECC count restarts":     {well: idle(ecc, 0), sick: idle(ecc, 1), after: idle(ecc, 0), want: "ecc critical reset reset"},
		"the driver is loaded":       {lines: lines{600: xid(95), 900: logged(event.GPUDriverLoaded, 1, "")}, want: "95 critical reset reset"},
		"a reset is not a reboot":    {well: idle(energy, 9e6), after: idle(energy, 700), lines: lines{600: xid(79)}, want: "79 critical reboot open"},
		"a reboot":                   {well: samples{bootedAt(-99)}, after: samples{bootedAt(880)}, lines: lines{600: xid(79)}, want: "79 critical reboot reboot"},
		"a boot before the fault":    {well: samples{bootedAt(-99)}, after: samples{bootedAt(-90)}, lines: lines{600: xid(79)}, want: "79 critical reboot open"},
		"a reboot is not a repair":   {sick: idle(event.GPURemapFailed, 1), after: samples{bootedAt(880)}, want: "row_remap critical repair open"},
		"another card":               {well: idle(ecc, 0), after: samples{idleGPU("1", "GPU-b", ecc, 7)}, lines: lines{600: xid(54)}, want: "54 critical repair replaced"},
		"another spelling of a UUID": {well: idle(), after: samples{idleGPU("1", "A")}, lines: lines{600: xid(95)}, want: "95 critical reset open"},
		"the cards are renumbered": {
			well: samples{idleGPU("1", "GPU-a"), idleGPU("2", "GPU-b")}, after: samples{idleGPU("1", "GPU-b")}, lines: lines{600: xid(95)},
			want: "95 critical reset open; missing critical repair open",
		},
		"a lost GPU returns": {
			well: idle(), sick: samples{deviceEvent("1", event.GPUMissing, 1)}, after: idle(), lines: lines{600: xid(79)},
			want: "missing critical repair cleared; 79 critical reboot cleared",
		},
		"the verdict clears": {
			well: idle(action, 0), sick: idle(action, 1), after: idle(action, 0), lines: lines{600: xid(95)},
			want: "recovery_action critical reset cleared; 95 critical reset verdict",
		},
		"the verdict goes blank":     {well: idle(action, 2), after: idle(), want: "recovery_action critical reboot open"},
		"the verdict worsens":        {well: idle(action, 4), after: idle(action, 1), want: "recovery_action critical reset open"},
		"the verdict is logged":      {lines: lines{600: verdictLine(2)}, want: "recovery_action critical reboot open"},
		"the logged verdict clears":  {lines: lines{600: verdictLine(4), 900: verdictLine(0)}, want: "recovery_action warning reset cleared"},
		"the readings come back":     {well: marked, after: idle(), want: "recovery_action critical reset cleared"},
		"a remap is pending":         {well: idle(pending, 1), want: "remap_pending warning reset open"},
		"the remap is carried out":   {sick: idle(pending, 1), after: idle(pending, 0), lines: lines{600: xid(48)}, want: "remap_pending warning reset cleared; 48 critical reset reset"},
		"a line asks for a reset":    {well: idle(), lines: lines{600: remapLine()}, want: "63 warning reset open"},
		"and gets it":                {sick: idle(pending, 1), after: idle(pending, 0), lines: lines{600: remapLine()}, want: "remap_pending warning reset cleared; 63 warning reset reset"},
		"a page is retired":          {lines: lines{600: logged(event.GPUXid, 63, "Dynamic Page Retirement: New page retired, reboot to activate (0x1).")}, want: "63 warning reset open"},
		"a line asks for nothing":    {well: idle(), lines: lines{600: xid(63)}, want: "63 info ended"},
		"an operator's word":         {well: idle(), lines: lines{600: xid(54), 900: operator}, want: "54 critical repair operator"},
		"the driver knows better":    {well: idle(action, 1), lines: lines{900: operator}, want: "recovery_action critical reset operator; recovery_action critical reset open"},
		"broken before the start":    {well: idle(), lines: lines{0: earlierXid(95)}, want: "95 critical reset open"},
		"and not sampled":            {lines: lines{0: earlierXid(79)}, want: "79 critical reboot open"},
		"but reset since":            {well: idle(action, 0), lines: lines{0: earlierXid(95)}, want: "95 info reset cleared"},
		"but working":                {well: idle(event.GPUMemoryBandwidth, 0.4), lines: lines{0: earlierXid(95)}, want: "95 info reset cleared"},
		"an old error of a program":  {well: idle(), lines: lines{0: earlierXid(31)}},
		"read again after a repair":  {well: idle(), lines: lines{0: earlierXid(95), 600: operator, 900: earlierXid(95)}, want: "95 critical reset operator"},
		"a contained error":          {well: idle(), lines: lines{600: xid(94)}, want: "94 warning ended"},
		"a gauge's NVLink error":     {well: idle(event.GPULastXid, 0), after: idle(event.GPULastXid, 145), want: "145 warning ended"},
		"a switch's fatal error":     {lines: lines{600: logged(event.GPUSXid, 20034, "20034, Fatal, Link 30 LTSSM Fault Up")}, want: "sxid_20034 critical reboot open"},
		"a switch's corrected error": {lines: lines{600: logged(event.GPUSXid, 28006, "28006, Non-fatal, Link 4"), 610: logged(event.GPUSXid, 28006, "28006, Data {0x1}")}, want: "sxid_28006 info ended"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 10)
			r.restore = rand.New(rand.NewPCG(1, 2))
			noTelemetryLost(&r.settings)
			r.run(1500, func(r *rig) {
				sent := either(r.now >= 600 && c.sick != nil, c.sick, c.well)
				for _, e := range either(r.now >= 900 && c.after != nil, c.after, sent) {
					r.send(e)
				}
				if e, ok := c.lines[r.now]; ok && e.Command != nil {
					e.Time = rigTime(r.now)
					r.state.Node.Repair(r.check(), &e)
				} else if ok {
					r.send(e)
				}
			})
			if got := outcomes(r.findings()); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestAProgramsXidIsItsOwnOnlyOnASoundGPU(t *testing.T) {
	for _, c := range []struct {
		before event.Event
		own    bool
	}{{xid(95), false}, {xid(94), false}, {xid(13), true}, {xid(63), true}, {remapLine(), true}, {deviceEvent("1", event.GPURemapPending, 1), true}, {deviceEvent("2", event.GPUXid, 95), true}} {
		r := newRig(t, 10)
		r.send(c.before)
		r.run(60, func(*rig) {})
		r.send(xid(31))
		if found := r.findings(); len(found) != 2 || found[1].OwnFault != c.own {
			t.Errorf("after %v: %+v", c.before.Values, found)
		}
	}
}

func TestTheRunbookAgreesOnEveryXid(t *testing.T) {
	page, err := os.ReadFile("../alerting/runbooks/pages/gpu_fault.md")
	if err != nil {
		t.Fatal(err)
	}
	documented := map[int]string{154: "none"}
	for _, row := range regexp.MustCompile(`(?m)^\| (.+?) \| (\d.+?) \|`).FindAllStringSubmatch(string(page), -1) {
		for _, span := range regexp.MustCompile(`(\d+)(?: to (\d+))?`).FindAllStringSubmatch(row[2], -1) {
			first, _ := strconv.Atoi(span[1])
			last, _ := strconv.Atoi(cmp.Or(span[2], span[1]))
			for code := first; code <= last; code++ {
				documented[code] = strings.ReplaceAll(row[1], "`", "")
			}
		}
	}
	for code := 1; code < 200; code++ {
		r, got := newRig(t, 10), "none"
		r.send(xid(code))
		for _, f := range r.findings() {
			got = string(f.Severity) + either(f.OwnFault, ", the application's", "") + either(f.Needs != "", ", needs "+string(f.Needs), "")
		}
		if want := cmp.Or(documented[code], "warning"); got != want {
			t.Errorf("Xid %d gives %q, and the runbook says %q", code, got, want)
		}
	}
}
