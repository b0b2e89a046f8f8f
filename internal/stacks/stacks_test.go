package stacks

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func at(own string, library ...string) event.RankGroup {
	return event.RankGroup{State: event.ProcessSleeping, Motion: event.MotionStill, Own: own, Frames: append(library, own, "<module> (train.py:99)")}
}

func (g group) with(state event.ProcessState, busy bool) group {
	g.State, g.Busy = state, busy
	return g
}

type group event.RankGroup

var (
	reducing = group(at("main (train.py:30)", "all_reduce (distributed_c10d.py:3252)", "wrapper (c10d_logger.py:83)"))
	barrier  = group(at("main (train.py:41)", "barrier (distributed_c10d.py:4881)", "wrapper (c10d_logger.py:83)"))
	backward = group(at("main (train.py:28)", "_engine_run_backward (graph.py:829)", "backward (__init__.py:354)", "backward (_tensor.py:647)"))
	joining  = group(at("main (train.py:12)", "_new_process_group_helper (distributed_c10d.py:1991)", "init_process_group (distributed_c10d.py:1764)"))
	reading  = group(at("main (train.py:33)")).with(event.ProcessRunning, true)
	sleeping = group(at("upload (train.py:60)"))
	loading  = group{State: event.ProcessSleeping, Worker: true, Own: "load_batch (data.py:88)", Frames: []string{"load_batch (data.py:88)", "fetch (fetch.py:52)"}}
	exited   = group{State: event.ProcessGone}
	onMount  = group{State: event.ProcessBlocked, Mount: "/scratch", Wait: "rpc_wait_bit_killable"}
	polling  = group{State: event.ProcessRunning, Busy: true}
)

// job puts two ranks on each node.
func job(ranks ...group) map[string]*event.Processes {
	nodes := map[string]*event.Processes{}
	for rank, g := range ranks {
		name := fmt.Sprint("n", rank/2)
		if nodes[name] == nil {
			nodes[name] = &event.Processes{Size: len(ranks)}
		}
		if g.Ranks = []int{rank}; g.State != "" {
			nodes[name].Groups = append(nodes[name].Groups, event.RankGroup(g))
		}
	}
	return nodes
}

func TestTheOddRankIsNamedOnlyWhereOneStandsOut(t *testing.T) {
	spinning := backward.with(event.ProcessRunning, true)
	for clause, c := range map[string]struct {
		ranks []group
		odd   []int
	}{
		"rank 2 on n1 is in load_batch (data.py:88), and the other 3 wait in all_reduce":                          {[]group{reducing, reducing, loading, reducing}, []int{2}},
		"rank 1 on n0 is in load_batch (data.py:88), and the other 3 are in main (train.py:33)":                   {[]group{reading, loading, reading, reading}, []int{1}},
		"rank 0 on n0 is in upload (train.py:60), and the other waits in barrier":                                 {[]group{sleeping, barrier}, []int{0}},
		"rank 3 on n1 is in upload (train.py:60), and the other 3 wait in collectives":                            {[]group{reducing, backward, reducing, sleeping}, []int{3}},
		"rank 1 on n0 is stopped in main (train.py:28), and the other 2 wait in all_reduce (train.py:30)":         {[]group{reducing, backward.with(event.ProcessStopped, false), reducing}, []int{1}},
		"rank 1 on n0 is stopped, and the other 2 are using the CPU":                                              {[]group{polling, {State: event.ProcessStopped}, polling}, []int{1}},
		"rank 2 on n1 waits in barrier (train.py:41), and the other 3 wait in all_reduce (train.py:30)":           {[]group{reducing, reducing, barrier, reducing}, []int{2}},
		"rank 2 on n1 has exited, and the other 2 wait in the backward pass":                                      {[]group{backward, backward, exited}, []int{2}},
		"rank 1 on n0 has exited, and the other 2 are in main (train.py:33)":                                      {[]group{reading, exited, reading}, []int{1}},
		"rank 1 on n0 is in upload (train.py:60), and the other 3 have exited":                                    {[]group{exited, sleeping, exited, exited}, []int{1}},
		"rank 2 has not joined, and the other 3 wait in init_process_group":                                       {[]group{joining, joining, {}, joining}, []int{2}},
		"ranks 2-3 on n1 are waiting for /scratch in rpc_wait_bit_killable, and the other 2 wait in all_reduce":   {[]group{reducing, reducing, onMount, onMount}, []int{2, 3}},
		"3 of its 4 ranks are waiting for /scratch in rpc_wait_bit_killable":                                      {[]group{onMount, reducing, onMount, onMount}, nil},
		"ranks 0, 2 on n0 and n1 wait in all_reduce (train.py:30), and the other 2 wait in barrier (train.py:41)": {[]group{reducing, barrier, reducing, barrier}, nil},
		"all 3 ranks wait in all_reduce (train.py:30)":                                                            {[]group{reducing, reducing, reducing}, nil},
		"both ranks wait in init_process_group (train.py:12)":                                                     {[]group{joining, joining, {}, {}}, nil},
		"it is in load_batch (data.py:88)":                                                                        {[]group{loading}, nil},
		"":                                                                                                        {[]group{reading, spinning, spinning, spinning}, nil},
	} {
		groups := Merge(job(c.ranks...))
		v := Judge(groups)
		if v.Clause != clause || !slices.Equal(v.Odd.Ranks, c.odd) || c.odd != nil && !slices.Equal(groups[0].Ranks, c.odd) {
			t.Errorf("blamed %v with %q, want %v with %q, in:\n%s", v.Odd.Ranks, v.Clause, c.odd, clause, Text(groups))
		}
	}
	if v := Judge(Merge(job(sleeping, sleeping, barrier, sleeping))); len(v.Odd.Ranks) > 0 {
		t.Errorf("the one rank that reached the barrier is blamed: %s", v.Clause)
	}
}

func TestMergeKeepsEveryRankOnceAndIsBounded(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 50 {
		ranks := make([]group, 2+random.IntN(300))
		for i := range ranks {
			ranks[i] = []group{reducing, barrier, exited, polling, group(at(fmt.Sprintf("f (a.py:%d)", random.IntN(40))))}[random.IntN(5)]
		}
		stopped := random.IntN(len(ranks))
		ranks[stopped] = sleeping.with(event.ProcessStopped, false)
		groups := Merge(job(ranks...))
		all := together(groups).Ranks
		if len(groups) > event.MaxRankGroups || len(all) != len(ranks) || len(slices.Compact(all)) != len(ranks) {
			t.Fatalf("%d ranks came back as %d in %d groups", len(ranks), len(all), len(groups))
		}
		if odd := Judge(groups).Odd.Ranks; !slices.Equal(odd, []int{stopped}) {
			t.Fatalf("blamed %v, not the stopped rank %d", odd, stopped)
		}
	}
}

func TestTheSDKsStacksAreRead(t *testing.T) {
	for stack, want := range map[string]string{
		"all_reduce (torch/distributed/distributed_c10d.py:9)\nmain (/home/a/train.py:3)":                               fmt.Sprint(Collective, "main (train.py:3)"),
		"wait (/usr/lib/python3.11/threading.py:3)\n__next__ (torch/utils/data/dataloader.py:7)\n<module> (train.py:4)": fmt.Sprint(Loading, "<module> (train.py:4)"),
		"cmdloop (/usr/lib/python3.11/cmd.py:1)\ntrace_dispatch (/usr/lib/python3.11/bdb.py:9)\nf (./a/b.py:2)":         fmt.Sprint(Prompt, "f (b.py:2)"),
		"run_forever (/e/lib/python3.12/asyncio/base_events.py:6)\nstart (ipykernel/kernelapp.py:7)":                    fmt.Sprint(Prompt, ""),
		"serve_forever (/e/lib/python3.12/socketserver.py:6)\n<module> (/a/app.py:7)":                                   fmt.Sprint(Prompt, "<module> (app.py:7)"),
		"step (/a/train.py:5)\nrun_forever (/e/lib/python3.12/asyncio/base_events.py:6)":                                fmt.Sprint(Other, "step (train.py:5)"),
		"goroutine 1 [select (no cases)]:\nmain.main()":                                                                 fmt.Sprint(Unknown, ""),
	} {
		var g event.RankGroup
		g.Frames, g.Own = FromSDK(stack)
		if got := fmt.Sprint(DoingOf(&g), g.Own); got != want {
			t.Errorf("%q reads as %s, want %s", stack, got, want)
		}
	}
}

func FuzzFromSDK(f *testing.F) {
	f.Add("all_reduce (torch/distributed/distributed_c10d.py:9)\nmain (/home/a/train.py:3)", " (distributed_c10d.py:1)")
	f.Fuzz(func(t *testing.T, first, second string) {
		a, b := group{State: event.ProcessSleeping}, group{State: event.ProcessSleeping}
		a.Frames, a.Own = FromSDK(first)
		b.Frames, b.Own = FromSDK(second)
		groups := Merge(job(a, b, b))
		if text := Text(groups); count(groups) != 3 || strings.Count(text, "\n") > 2*event.MaxFrames+1 {
			t.Errorf("three ranks read as:\n%s", text)
		}
	})
}
