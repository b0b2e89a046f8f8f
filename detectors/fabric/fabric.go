// Package fabric has the kinds that are found on network ports: RDMA ports, interfaces, and the host's TCP stack.
package fabric

import (
	"fmt"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// hostTCP is the device that stands for a node's TCP stack.
const hostTCP = "tcp"

// groups join this family's findings on one link, under one job, or on the same port of several nodes.
var groups = []*kind.Group{
	{Places: sameLink},
	{Places: diedOnNode, Within: time.Minute},
	{Places: kind.SameJob, Within: 2 * time.Minute},
	{
		Places: func(f *event.Finding, _ []*jobs.Run) []string { return []string{f.Device} }, Within: 2 * time.Minute, Least: 3,
		Hint: func(f *event.Finding) string { return words.If(f.Device != hostTCP, "which points at one leaf switch") },
	},
}

// linkFact names the fact that an RDMA port shares with its own interface.
const linkFact = "link"

// onLink adds to a port's finding which link the port is on.
func onLink(c *detect.Check, f event.Finding) event.Finding {
	if f.Facts == nil {
		f.Facts = event.Facts{}
	}
	f.Facts[linkFact] = c.Device.Link
	return f
}

func sameLink(f *event.Finding, _ []*jobs.Run) []string {
	places := kind.SameDevice(f, nil)
	if link := f.Facts.Int(linkFact); link != 0 {
		places = append(places, fmt.Sprintf("%s link %d", f.Node, link))
	}
	return places
}

// diedOnNode joins the ports that fail together, for sources that do not say which share a cable or an adapter.
func diedOnNode(f *event.Finding, _ []*jobs.Run) []string {
	if f.Variant != linkDown && f.Signal != event.NetAdapterFault {
		return nil
	}
	return kind.SameNode(f, nil)
}

// upsetsNode is the link by which a port that is dead or loses packets explains its node's TCP retransmits and stalled
// mounts. TCP's retransmits explain nothing in turn, because a file server that has died causes them too.
var upsetsNode = kind.Link{
	Signals: []event.Signal{
		event.NetRetransmits, event.FSProbe, event.FSMetadataSeconds, event.FSReadSeconds, event.FSWriteSeconds, event.FSServerLost, event.FSCallsFailed,
	},
	When: func(cause, symptom *event.Finding) bool {
		loses := cause.Device != hostTCP && cause.Variant != linkRate && cause.Variant != linkMissing
		remote := symptom.Device == hostTCP || symptom.Family == event.FamilyStorage && !symptom.OnLocalDisk()
		return loses && remote && kind.Together(cause, symptom)
	},
}

// describe completes the description of a kind that slows collectives.
func describe(spec kind.Spec) kind.Spec {
	spec.Explains = append(spec.Explains, kind.Link{Effects: kind.Effects(event.SlowSteps, event.SlowCollective)})
	spec.Groups, spec.Charts = groups, kind.Beside(event.NetTransmitBytes)
	return spec
}

// stopsJobs are the links of a kind that can stop a job altogether.
func stopsJobs(tier kind.Tier) []kind.Link {
	return []kind.Link{
		{Effects: kind.Effects(event.Stalled, event.IdleGPUs), When: kind.Acute, Tier: tier},
		{Effects: kind.Effects(event.Crashed), When: kind.Both(kind.Acute, kind.CrashOf(event.ClassNCCLTimeout, event.ClassNCCLError)), Tier: tier},
	}
}

func portWords(f *event.Finding, predicate, summary string, args ...any) kind.Words {
	w := kind.Words{Subject: "Port " + f.Device, Predicate: predicate, Summary: fmt.Sprintf(summary, args...)}
	if f.Device == hostTCP {
		w.Subject = "TCP"
	}
	return w
}

// alike reports whether two ports have one model and one driver, as mlx5_0/1 and mlx5_3/1 do.
func alike(a, b *detect.Device) bool {
	driver := func(name string) string {
		return strings.TrimRightFunc(name, func(r rune) bool { return r >= '/' && r <= '9' })
	}
	return a != b && a.Model == b.Model && driver(a.Name) == driver(b.Name)
}
