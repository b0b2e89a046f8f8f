package detectors

import (
	"math"
	"strconv"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/detectors/fabric"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func (r *rig) traffic(packets, retransmits float64) {
	r.rates("mlx5_0/1", event.NetTransmitPackets, packets, event.NetRetransmits, retransmits)
}

const spikeLabel = "retransmit_spike//mlx5_0/1"

func TestRetransmitSpike(t *testing.T) {
	runNodeCases(t, []nodeCase{
		{name: "spike", want: spikeLabel, within: 40, poll: func(r *rig) { r.traffic(1e5, either(r.sick(), 1000., 10)) }},
		{name: "from none", want: spikeLabel, within: 40, poll: func(r *rig) { r.traffic(1e5, either(r.sick(), 1000., 0)) }},
		{name: "sick from the start", want: spikeLabel, within: 40, fromStart: true, poll: func(r *rig) { r.traffic(1e4, 2000) }},
		{name: "bytes but no packets", want: spikeLabel, within: 40, poll: func(r *rig) {
			r.rates("mlx5_0/1", event.NetTransmitBytes, 1e8, event.NetRetransmits, either(r.sick(), 1000, 1))
		}},
		{name: "repeated values in separate events", want: spikeLabel, within: 60, only: []int{10}, poll: func(r *rig) {
			refreshed := either(r.now%30 == 0, 3., 0)
			r.rates("mlx5_0/1", event.NetRetransmits, refreshed*either(r.during(610, 900), 1000., 10)+either(r.now == 600, 3000., 0))
			r.rates("mlx5_0/1", event.NetTransmitPackets, refreshed*1e5)
		}},
		{name: "steady background", poll: func(r *rig) { r.traffic(1e5, 2000) }},
		{name: "traffic rises with its retransmits", poll: func(r *rig) { k := either(r.sick(), 50., 1); r.traffic(k*1e4, k*50) }},
		{name: "under the floor", poll: func(r *rig) { r.traffic(1e6, either(r.sick(), 200., 1)) }},
		{name: "one burst", poll: func(r *rig) { r.traffic(1e5, either(r.first(faultAt), 5000., 10)) }},
		{name: "two sources with different bases", poll: func(r *rig) {
			r.traffic(1e5, 10)
			e := deviceEvent("mlx5_0/1", event.NetTransmitPackets, 1e5*float64(r.now), event.NetRetransmits, 1e9+10*float64(r.now))
			e.Source = "exporter"
			r.send(e)
		}},
	})
}

func TestSaturatedCounterAndItsReset(t *testing.T) {
	runNodeCases(t, []nodeCase{
		{name: "no spike", poll: func(r *rig) {
			since := float64(r.now % 900)
			r.sample("mlx5_0/1", event.NetTransmitPackets, 1e5*float64(r.now), event.NetRetransmits, either(r.sick(), math.MaxUint32, since),
				event.NetTransmitWait, either(r.sick(), math.MaxUint32, since), event.NetSymbolErrors, either(r.sick(), math.MaxUint16, 0))
		}},
		{name: "pinned is not clean", want: "link_degraded/errors/mlx5_0/1", within: 30, lasts: true, poll: func(r *rig) {
			r.sample("mlx5_0/1", event.NetSymbolErrors, min(200*max(r.now-faultAt+r.every, 0), math.MaxUint16))
		}},
	})
}

func TestRetransmitsOnAQuietLink(t *testing.T) {
	runNodeCases(t, []nodeCase{
		{name: "2 in 10", poll: func(r *rig) { r.traffic(1, either(r.sick(), 0.2, 0)) }},
		{name: "20,000 in 100,000", want: spikeLabel, within: 40, poll: func(r *rig) { r.traffic(either(r.sick(), 1e4, 1), either(r.sick(), 2000., 0)) }},
	})
}

func TestLinkDegraded(t *testing.T) {
	// A rate of zero is a port that is down.
	ports := func(r *rig, rates ...int) {
		for i, rate := range rates {
			r.sample("mlx5_"+strconv.Itoa(i)+"/1", event.NetLinkUp, min(rate, 1), event.NetLinkRate, max(rate, 10))
		}
	}
	always := func(rates ...int) func(*rig) { return func(r *rig) { ports(r, rates...) } }
	expect := func(s *Settings) { s.LinkDegraded.Expect = []fabric.Expected{{Nodes: "n0?", Ports: 2, RateGbps: 400}} }
	runNodeCases(t, []nodeCase{
		{name: "down", want: "link_degraded/down/mlx5_1/1", tune: expect, poll: func(r *rig) { ports(r, 400, either(r.sick(), 0, 400), 100) }},
		{name: "flapping", want: "link_degraded/down/mlx5_0/1", poll: func(r *rig) {
			r.sample("mlx5_0/1", event.NetLinkUp, 1, event.NetLinkDowned, min(max(r.now/60-9, 0), 5))
		}},
		{name: "retrained slower", want: "link_degraded/rate/mlx5_0/1", within: 30, poll: func(r *rig) { ports(r, either(r.sick(), 200, 400)) }},
		{name: "under its peers", want: "link_degraded/rate/mlx5_2/1", within: 30, fromStart: true, poll: always(400, 400, 100, 400)},
		{name: "under the expected rate", want: "link_degraded/rate/mlx5_0/1", within: 30, fromStart: true, tune: expect, poll: always(200, 400, 100)},
		{name: "fewer than expected", want: "link_degraded/missing/", within: 30, fromStart: true, tune: expect, poll: always(400, 0)},
		{name: "an RDMA port and its interface count once", want: "link_degraded/missing/", within: 30, fromStart: true, tune: expect, poll: func(r *rig) {
			r.sample("ens1", event.NetLinkUp, 1, event.NetLinkRate, 400, event.NetInterface, 4)
			r.sample("mlx5_0/1", event.NetLinkUp, 1, event.NetLinkRate, 400, event.NetInterface, 4)
		}},
		{name: "symbol errors", want: "link_degraded/errors/mlx5_0/1", within: 30, poll: func(r *rig) {
			r.rates("mlx5_0/1", event.NetSymbolErrors, either(r.sick(), 5, 0), event.NetReceiveErrors, 0)
		}},
		{name: "never cabled", poll: always(400, 400, 0)},
		{name: "a slower storage network", poll: always(400, 400, 400, 100, 100)},
		{name: "a slower port beside the expected ones", tune: expect, poll: always(100, 400, 400)},
		{name: "a rare symbol error", poll: func(r *rig) { r.sample("mlx5_0/1", event.NetSymbolErrors, 900+r.now/200) }},
	})
}

func TestFabricCongestion(t *testing.T) {
	const want = "fabric_congestion//mlx5_0/1"
	runNodeCases(t, []nodeCase{
		{name: "pauses", want: want, within: 60, poll: func(r *rig) {
			r.rates("mlx5_0/1", event.NetPause, either(r.sick(), 0.4, 0.001), event.NetTransmitWait, 5)
		}},
		{name: "transmit waits", want: want, within: 60, poll: func(r *rig) { r.rates("mlx5_0/1", event.NetTransmitWait, either(r.sick(), 1e8, 1e3)) }},
		{name: "short bursts", only: []int{1, 10}, poll: func(r *rig) { r.rates("mlx5_0/1", event.NetPause, either(r.now%120 < 20, 0.6, 0)) }},
		{name: "ECN marks alone", poll: func(r *rig) { r.rates("mlx5_0/1", event.NetPause, 0, event.NetECNMarked, 1e6) }},
	})
}

func TestCongestionThatFillsItsCounter(t *testing.T) {
	const want = "fabric_congestion//mlx5_0/1"
	// waits counts ticks a second from faultAt, in 32 bits that stick. sysfs leaves a full counter out, and an event line may give it.
	waits := func(gbps, perSecond float64, leftOut bool) func(*rig) {
		return func(r *rig) {
			e := deviceEvent("mlx5_0/1", event.NetSaturated, 1)
			if total := min(float64(r.now)+perSecond*float64(max(r.now-faultAt+r.every, 0)), math.MaxUint32); total < math.MaxUint32 || !leftOut {
				e.Values = readings(event.NetTransmitWait, total, event.NetSaturated, 0)
			}
			if gbps > 0 {
				e.Values.Set(event.NetLinkRate, gbps)
			}
			r.send(e)
		}
	}
	fast := []int{1, 10}
	runNodeCases(t, []nodeCase{
		{name: "40% at 4 ns", want: want, within: 50, lasts: true, only: fast, poll: waits(0, 1e8, true)},
		{name: "90% at 4 ns", want: want, within: 20, lasts: true, only: fast, poll: waits(0, 2.25e8, true)},
		{name: "90% with the full counter given", want: want, within: 20, lasts: true, only: fast, poll: waits(0, 2.25e8, false)},
		{name: "90% of 400 Gb/s", want: want, within: 10, lasts: true, poll: waits(400, 0.9*400e9/64, true)},
		{name: "2% of 400 Gb/s", only: fast, poll: waits(400, 0.02*400e9/64, true)},
		{name: "10% at 4 ns", poll: waits(0, 2.5e7, true)},
		{name: "a wide counter gives the share", want: want, within: 60, verify: func(f event.Finding) bool { return math.Round(f.Value) == 30 }, poll: func(r *rig) {
			r.rates("mlx5_0/1", event.NetLinkRate, 400, event.NetTransmitWait, either(r.sick(), 0.3*400e9/64, 1e3))
		}},
	})
}
