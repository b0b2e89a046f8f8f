package trainlog

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func readWanting(text string, wanted ...string) (metrics string, others []event.Event) {
	log := New(Settings{Metrics: wanted}, Options{Job: "1"}, func(e event.Event) {
		if err := e.Validate(); e.Type == event.TypeMetrics && err != nil {
			panic(err)
		} else if e.Type != event.TypeMetrics {
			others = append(others, e)
		}
		for _, m := range e.Metrics {
			if slices.Contains(wanted, m.Name) {
				metrics += fmt.Sprint(m.Number, " ")
			}
		}
	})
	out := log.Stream()
	_, _ = out.Write([]byte(text))
	out.Close()
	return strings.TrimSpace(metrics), others
}

var metricLines = []struct{ text, name, want string }{
	{"step 10 loss 2.5 val_loss nan", "val_loss", "NaN"},
	{"step 500: train loss 2.1, val loss 2.4", "val_loss", "2.4"},
	{"2026-03-02 10:00:00 INFO Epoch 3 | Val Loss: 0.31 | Val Acc: 91.5%", "val_acc", "91.5"},
	{"{'eval_loss': 1.25, 'eval_runtime': 3.1, 'epoch': 1.0}", "eval_loss", "1.25"},
	{`{"step": 4, "rewards/mean": -0.5}`, "rewards_mean", "-0.5"},
	{"step:4 - critic/score/mean:0.125 - actor/lr:0.0", "critic_score_mean", "0.125"},
	{"|    ep_rew_mean     | 21.5     |", "ep_rew_mean", "21.5"},
	{"iteration 7 took long, and the reward=tensor(0.75)", "reward", "0.75"},
	{"[val] loss: inf", "val_loss", "+Inf"},
	{"Epoch  Loss  Score\n1  0.9  0.25\n2  0.8  0.5", "score", "0.25 0.5"},
	{"step 1 loss 1 reward 0\nstep 2 loss 1 reward 0", "reward", "0 0"},
	{"Epoch 1:  10%|#| 1/10 [00:01<00:09, 1.0it/s, val_loss=0.5]\rEpoch 1:  20%|#| 2/10 [00:02<00:08, 1.0it/s, val_loss=0.5]", "val_loss", "0.5"},
	{"best val_loss: inf", "val_loss", ""},
	{"train acc 0.9 val acc 0.8", "acc", ""},
	{"prev_val_loss=3 eval_loss=2", "val_loss", ""},
	{"val_loss information follows", "val_loss", ""},
}

func TestAWantedMetricIsReadByItsWholeName(t *testing.T) {
	for _, c := range metricLines {
		if got, _ := readWanting(c.text+"\n", c.name); got != c.want {
			t.Errorf("%s in %q is %q, want %q", c.name, c.text, got, c.want)
		}
	}
}

func TestAMetricComesBetweenItsStepAndTheNext(t *testing.T) {
	var order []string
	out := New(Settings{Metrics: []string{"reward"}}, Options{Job: "1"}, func(e event.Event) {
		if reward, ok := e.Metrics.Get("reward"); ok {
			order = append(order, fmt.Sprint("reward=", reward))
		} else if e.Type == event.TypeStep {
			order = append(order, fmt.Sprint(e.Step))
		}
	}).Stream()
	_, _ = out.Write([]byte("step 1 loss 2 reward 10\nstep 2 loss 2\nreward: 20\nstep 3 loss 2 reward 30\nstep 4 loss 2\n"))
	out.Close()
	if got, want := strings.Join(order, " "), "1 reward=10 2 reward=20 3 reward=30 4"; got != want {
		t.Errorf("the order is %s, want %s", got, want)
	}
}

func FuzzMetricsChangeNothingElse(f *testing.F) {
	for _, c := range metricLines {
		f.Add(c.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		_, with := readWanting(text, "val_loss", "reward")
		if _, without := readWanting(text); len(with) != len(without) {
			t.Errorf("%d other events with a rule, and %d without", len(with), len(without))
		}
	})
}

func TestAWantedColumnFollowsItsStep(t *testing.T) {
	var got []string
	c := NewColumns(Settings{Metrics: []string{"val_loss"}}, ingest.File{Job: "1"}, []string{"step", "loss", "val/loss", "lr"}, func(e event.Event) {
		got = append(got, fmt.Sprint(e.Type, e.Step, e.Metrics))
	})
	for _, row := range []map[int]float64{{0: 1, 1: 3, 3: 0.1}, {0: 1, 2: 4}, {0: 2, 1: 2}} {
		for column, number := range row {
			c.Set(column, number)
		}
		c.EndRow(true)
	}
	c.Close()
	if want := []string{"step1 []", "metrics1 [{val_loss 4}]", "step2 []"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
