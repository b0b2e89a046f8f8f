package detectors

import (
	"testing"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func TestWhatTheKernelLogs(t *testing.T) {
	logs := func(device string, signal event.Signal, number int, also func(*rig)) func(*rig) {
		return func(r *rig) {
			r.sample("host", event.NodeMemoryAvailable, 0.5)
			if r.first(faultAt) {
				r.sample(device, signal, number)
			}
			if also != nil {
				also(r)
			}
		}
	}
	const lost, failed = "metadata_stall/server_lost/big", "link_degraded/adapter_failed/mlx5_0/1"
	runNodeCases(t, []nodeCase{
		{name: "a server that stays away", want: lost, lasts: true, poll: logs("big", event.FSServerLost, 1, nil)},
		{name: "a server that returns", want: lost, poll: logs("big", event.FSServerLost, 1, func(r *rig) {
			if r.first(900) {
				r.sample("big", event.FSServerLost, 0)
			}
		})},
		{name: "a return that is not logged", want: lost, poll: logs("big", event.FSServerLost, 1, func(r *rig) { r.sample("big", event.FSProbe, 0.001) })},
		{name: "a return alone", poll: logs("big", event.FSServerLost, 0, nil)},
		{name: "an eviction", want: "metadata_stall/calls_failed/big", poll: logs("big", event.FSCallsFailed, 1, nil)},
		{name: "an adapter that is not seen again", want: failed, lasts: true, poll: logs("mlx5_0/1", event.NetAdapterFault, event.AdapterFailed, nil)},
		{name: "an adapter that recovers", want: failed, poll: logs("mlx5_0/1", event.NetAdapterFault, event.AdapterFailed, func(r *rig) {
			r.sample("mlx5_0/1", event.NetLinkUp, 1)
		})},
		{name: "a node with no memory left", want: "out_of_memory/node/memory", poll: logs("memory", event.NodeOOMKill, event.OOMOfNode, nil)},
	})
}
