package demo

import (
	_ "embed"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/sim"
)

// outOfMemory is the end of the log of a job that torchrun launched.
//
//go:embed out_of_memory.txt
var outOfMemory string

// plans are the jobs that the story is about. Drawn jobs fill the rest of the cluster.
func plans() []sim.Plan {
	trains := func(program string, step, length time.Duration) []sim.Stage {
		return []sim.Stage{{Program: program, Step: step, Length: length, SaveEvery: 10 * time.Minute}}
	}
	all := []sim.Plan{
		{
			Name: "overnight-pretrain", User: "u1002", Account: "language", Nodes: []string{"n01", "n02"}, GPUs: 4, Limit: 14 * time.Hour,
			Comment: "jobwatch:on.training_stalled=requeue", Stages: trains("Megatron", 1200*time.Millisecond, 11*time.Hour), Spared: true,
		},
		{
			Name: "video-encoder", User: "u1001", Account: "vision", Nodes: []string{"n03", "n04"}, GPUs: 4, Limit: 8 * time.Hour,
			Stages: trains("logging", 800*time.Millisecond, 6*time.Hour),
		},
		{
			Name: "long-context", User: "u1006", Account: "language", Nodes: []string{"n05"}, GPUs: 4, Limit: 4 * time.Hour,
			Stages: trains("Hugging Face", 2500*time.Millisecond, 3*time.Hour),
		},
		{
			Name: "protein-pipeline", User: "u1003", Account: "biology", Nodes: []string{"n06"}, GPUs: 4, Limit: 4 * time.Hour, Spared: true,
			Stages: []sim.Stage{
				{Program: "data preparation", Step: 2 * time.Millisecond, Length: 5 * time.Minute},
				trains("Hugging Face", time.Second, 22*time.Minute)[0], trains("tqdm", 600*time.Millisecond, 2*time.Hour)[0],
			},
		},
		{
			Name: "lr-sweep", User: "u1004", Account: "robotics", Nodes: []string{"n08"}, GPUs: 1, Limit: 30 * time.Minute, Tasks: 40,
			Stages: trains("logging", 500*time.Millisecond, 6*time.Minute), Spared: true,
		},
		{
			Name: "diffusion", User: "u1005", Account: "vision", Nodes: []string{"n09", "n10"}, GPUs: 4, Limit: 12 * time.Hour,
			Stages: trains("SDK", 1500*time.Millisecond, 7*time.Hour),
		},
		{
			Name: "grasp-policy", User: "u1008", Account: "robotics", Nodes: []string{"n11"}, GPUs: 4, Limit: 12 * time.Hour,
			Stages: trains("SDK", 2*time.Second, 5*time.Hour),
		},
	}
	// These take turns on the node that kills them.
	for i, owner := range []struct{ job, user, account string }{
		{"segmenter", "u1009", "vision"}, {"translator", "u1010", "language"}, {"docking", "u1011", "biology"}, {"world-model", "u1012", "robotics"},
	} {
		all = append(all, sim.Plan{
			Name: owner.job, User: owner.user, Account: owner.account, After: time.Duration(i) * 8 * time.Minute,
			Nodes: []string{"n07"}, GPUs: 4, Limit: 4 * time.Hour, Stages: trains("tqdm", time.Second, 2*time.Hour),
		})
	}
	return all
}

// cue is something that happens a while before the first start. One that fails is tried again.
type cue struct {
	before time.Duration
	happen func(*sim.Cluster) error
}

// story is in the order of time.
func story() []cue {
	strike := func(plan string, rank int, scenario string, size float64, lasts time.Duration) func(*sim.Cluster) error {
		return func(c *sim.Cluster) error {
			_, err := c.InjectInto(plan, rank, scenario, size, lasts)
			return err
		}
	}
	anywhere := func(scenario string, size float64, lasts time.Duration) func(*sim.Cluster) error {
		return func(c *sim.Cluster) error {
			_, err := c.Inject(scenario, size, lasts)
			return err
		}
	}
	drain := func(node, reason string, lasts time.Duration) func(*sim.Cluster) error {
		return func(c *sim.Cluster) error {
			c.Drain(node, reason, lasts)
			return nil
		}
	}
	return []cue{
		{38 * time.Minute, strike("segmenter", 2, "node kills jobs", 0, 2*time.Hour)},
		{30 * time.Minute, anywhere("metadata server overloaded", 0.9, 4*time.Minute)},
		{19 * time.Minute, strike("diffusion", 1, "RDMA loses packets", 0.05, 7*time.Minute)},
		{17 * time.Minute, drain("n07", "jobs keep failing, to be tested", 100*time.Minute)},
		{14 * time.Minute, func(c *sim.Cluster) error { return c.Crash("long-context", outOfMemory) }},
		{11 * time.Minute, strike("grasp-policy", 2, "cooling fails under a parallel job", 0.4, 30*time.Minute)},
		{6 * time.Minute, strike("video-encoder", 5, "one rank's loader blocks", 0, 40*time.Minute)},
		{3 * time.Minute, anywhere("loss becomes NaN", 0, 15*time.Minute)},
		// jobwatch does not act on a backlog, so this hang is found as the demo opens.
		{40 * time.Second, strike("overnight-pretrain", 3, "a rank skips a collective", 0, 40*time.Minute)},
	}
}
