package trainlog

import (
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// repeat writes a line for each number of a range, which stands in for its "#".
func repeat(format string, from, to, by int) string {
	var text strings.Builder
	for n := from; n <= to; n += by {
		text.WriteString(strings.ReplaceAll(format, "#", fmt.Sprint(n)) + "\n")
	}
	return text.String()
}

// outline writes each stage as "WORK FIRST-LAST/PLANNED LOSS", among the waits and checkpoints.
// A "~" marks uneven steps, and a "^" a loss that may rise.
func outline(events []event.Event) string {
	var all []string
	stage, place, first := 0, 0, int64(0)
	for _, e := range events {
		if e.Phase == event.PhaseWaiting {
			all = append(all, "waiting")
		}
		if e.Checkpoint != "" {
			all = append(all, e.Checkpoint)
		}
		if e.Type != event.TypeStep {
			continue
		}
		if e.Stage.Number != stage {
			stage, place, first, all = e.Stage.Number, len(all), e.Step, append(all, "")
		}
		text := string(e.Stage.Work)
		if e.Stage.Uneven {
			text += "~"
		}
		text += strings.TrimSuffix(fmt.Sprintf(" %d-%d/%d", first, e.Step, e.PlannedSteps), "/0") + " " + e.Stage.Loss
		if e.Stage.LossRises {
			text += "^"
		}
		all[place] = strings.TrimSpace(text)
	}
	return strings.Join(all, "; ")
}

var stageSamples = []sample{
	{"data, then training", repeat("Map: 5%|=| #/900 [00:#<09:00, 1.0 examples/s]", 28, 33, 1) + repeat("step #/4 loss 2.5", 1, 4, 1),
		"prepare~ 30-33/900; train 1-4/4 loss"},
	{"folds", strings.Repeat(repeat("Epoch #/3 loss 2.5", 1, 3, 1), 2), "train 1-3/3 loss; train 1-3/3 loss"},
	{"folds with the epoch above the batch", strings.Repeat(repeat("Epoch #/2\nBatch 5/10 loss 2.5\nBatch 10/10 loss 2.5", 1, 2, 1), 2), "train 5-20/20 loss; train 5-20/20 loss"},
	{"folds with the epoch above the loss", strings.Repeat(repeat("Epoch #/2\ntrain Loss: 2.5\nval Loss: 3.5", 0, 2, 1), 2), "train 0-2 train Loss; train 0-2 train Loss"},
	{"a bar for each model", strings.Repeat("\r33%|=| 1/3 [00:01<00:01, loss=2.5]\r66%|=| 2/3 [00:02<00:01, loss=1.5]\r100%|=| 3/3 [00:03<00:00, loss=0.5]\n", 2),
		"train 1-3/3 loss; train 1-3/3 loss"},
	{"a resume is no new stage", repeat("step #/90 loss 2.5", 10, 50, 10) + "Resuming from checkpoint out/40.pt\n" + repeat("step #/90 loss 2.5", 41, 43, 1),
		"train 10-43/90 loss; out/40.pt"},
	{"a resume after an early stop's summary", repeat("\r5%|=| #/57 [00:0#<00:09, 1.00it/s]", 1, 4, 1) + "{'train_runtime': '3.7', 'train_loss': '3.0', 'epoch': '0.04'}\n" +
		repeat("\r9%|=| #/57 [00:0#<00:09, 1.00it/s]\n{'loss': '2.5', 'epoch': '0.0#'}", 5, 8, 1), "train 1-8/57 loss"},
	{"lightning's rich bar counts epochs from 0", "Epoch 2/2  ━━━━━━ 20/20 0:00:05 • 0:00:00 3.33it/s v_num: 0.000 train_loss: 0.060", "train 60-60/60 train_loss"},
	{"models with no counter", strings.Repeat("loss 6.5\nloss 2.5\nloss 0.5\nloss 0.25\n"+strings.Repeat("editing\n", 20), 2), "train 1-4 loss; train 1-4 loss"},
	{"a jump with no break is no new model", "loss 6.5\nloss 2.5\nloss 0.5\nloss 0.25\nloss 6.5", "train 1-5 loss"},
	{"start-up's bar is not the training's", "100%|=| 90/90 [00:00<00:00, 900it/s]\n" + strings.Repeat("setting\n", 20) + repeat("Epoch #: loss=1.5", 0, 4, 2),
		"compute 90-90/90; train 0-4 loss"},
	{"a summary in a second model's first epoch", repeat("Epoch: [#] [5/9] loss: 2.5\nstats: loss: 2.5", 0, 3, 1) + repeat("Epoch: [#] [5/6] loss: 2.5\nstats: loss: 2.5", 0, 1, 1),
		"train 5-32 loss; train 5-11 loss"},
	{"a term that stands alone", "aux_loss: 0.1\n" + repeat("recon_loss: 0.#", 1, 32, 1), "train 1-3 recon_loss"},
	{"an error of the training", repeat("Epoch #/9 train_mse_scaled=0.5 val_mae=5.5", 1, 2, 1), "train 1-2/9 train_mse_scaled"},
	{"yolov5", "  Epoch   gpu_mem       box       obj     total  img_size\n   0/19    0.514G   0.01744  0.005827   0.02327   640: 50%|=| 4/8 [00:02<00:02,  2.00it/s]", "train 4-4/152 total_loss"},
	{"a warning from loss.py", "nn/modules/loss.py:96: UserWarning: sizes differ\n" + repeat("iter # loss 1.5", 1, 2, 1), "train 1-2 loss"},
	{"epochs with no loss", repeat("Epoch #/9 accuracy 0.5", 1, 5, 1), "train 3-5/9"},
	{"a test of each saved model", repeat("Testing model #", 1, 12, 1), "compute~ 9-12"},
	{"inference has no training loss", repeat("Inference: [#/40] loss: 2.5", 10, 40, 10), "compute~ 10-40/40"},
	{"the time of inference in a training", repeat("step # inference: 0.5 loss 2.5", 1, 2, 1), "train 1-2 loss"},
	{"an evaluation's summary", repeat("Test: [#/40] loss: 2.5", 10, 40, 10) + "top1 0.75 loss 2.25", "compute~ 30-40/40"},
	{"a training after an evaluation", "Test: [40/40] loss: 2.5\n" + repeat("step # loss 2.5", 1, 2, 1), "train 1-2 loss"},
	{"ticks", repeat("tick # kimg 50.5 sec/tick 300.5", 0, 5, 1), "compute 2-5"},
	{"rounds", repeat("INFO : [ROUND #]", 1, 5, 1), "compute~ 3-5"},
	{"items with a total", repeat("Processing protein # of 40", 1, 5, 1), "compute~ 3-5/40"},
	{"an unnamed number that rises for long", repeat("frame #", 1, 105, 1), "compute~ 101-105"},
	{"a numbered list at start-up", repeat("Loading block #", 1, 200, 1) + repeat("worker #", 0, 63, 1), ""},
	{"a table's index", repeat("#,4,25,476", 0, 200, 1), ""},
	{"gromacs", repeat("Step= #, Dmax= 1.0e-02 nm, Epot= -3.8e+03", 0, 5, 1) + "writing lowest energy coordinates.\n3000 steps,      3.0 ps.\nstep 0\n" +
		repeat("\rimb F  2% step #, will finish Mon Mar  2 10:00:00 2026", 100, 2900, 100) + "Writing final coordinates.\nstep 3000, remaining wall clock time:     0 s\n",
		"compute 2-5; compute 100-3000/3000"},
	{"gromacs's own log", repeat("           Step           Time\n  #  0.30000\n\n   Energies (kJ/mol)\n    2.3e+03   -2.2e+04", 0, 900, 300), "compute 0-900"},
	{"amber", "     nstlim  =   2000, nscm    =      1000\n" + repeat(" NSTEP =  #   TIME(PS) =  1.000  TEMP(K) =  300.10", 500, 1500, 500), "compute 500-1500/2000"},
	{"vasp", strings.Repeat(repeat("DAV:   #    -0.1E+03   -0.1E+03   -0.2E+04  1200", 1, 3, 1)+"   1 F= -.1E+03 E0= -.1E+03\n", 2), "compute~ 1-6"},
	{"openfoam", repeat("Time = 0.#\nGAMG:  Solving for p, Initial residual = 0.5, No Iterations #\nExecutionTime = #.5 s  ClockTime = # s", 1, 4, 1), "compute~ 1-4"},
	{"namd", repeat("ENERGY:     #      1.5      2.5", 100, 300, 100), "compute 100-300"},
	{"cp2k", repeat(" MD| Step number      #", 1, 3, 1), "compute 1-3"},
	{"gaussian", repeat(" SCF Done:  E(RB3LYP) =  -76.4     A.U. after    # cycles", 7, 9, 1), "compute~ 1-3"},
	{"quantum espresso", strings.Repeat("     iteration #  1     ecut=    80.00 Ry     beta= 0.70\n", 3), "compute~ 1-3"},
	{"ase", repeat("BFGS:    # 10:00:00     -3.5      0.5", 0, 2, 1), "compute~ 1-3"},
	{"nextflow", repeat("[ab/12cd3#] Submitted process > ALIGN (#)", 1, 3, 1), "compute~ 1-3"},
	{"snakemake", repeat("# of 12 steps (8%) done", 1, 3, 1), "compute~ 1-3/12"},
	{"a solver's table", "Iter  Residual\n" + repeat("#  1.0e-03", 1, 3, 1), "compute~ 1-3"},
	{"stable-baselines", repeat("| ep_rew_mean | 5.5 |\n| total_timesteps | # |\n"+strings.Repeat("| other | 0.5 |\n", 9)+"| loss | 9.5 |\n---", 2048, 6144, 2048), "train 2048-6144 loss^"},
	{"an episode's mean length", "ep=10 steps=119.4 ploss=-0.5\nep=20 steps=90.0 ploss=-0.25\nep=30 steps=150.0 ploss=-0.5", "train 10-30 ploss"},
	{"a policy's loss", repeat("step # policy_loss 0.5", 1, 2, 1), "train 1-2 policy_loss^"},
	{"preferences are no game", repeat("step # loss 0.5 rewards/chosen 0.25", 1, 2, 1), "train 1-2 loss"},
	{"a detector's batches", repeat("  1/2   3.1G   2.5   1.5   40   640:  5%|=| #/90 [00:0#<00:50, 1.00it/s]", 1, 3, 1), "train~ 1-3/180 box_loss"},
	{"a notebook", "[I 2026-03-02 10:00:00.5 ServerApp] Use Control-C to stop this server and shut down all kernels", "waiting"},
	{"a server's requests", "INFO:     Uvicorn running on http://n1:8000\n" + repeat("request # served", 1, 200, 1), "waiting"},
	{"a debugger", "step 1 loss 2.5\n(Pdb) \nstep 2 loss 2.5", "train 1-2 loss; waiting"},
	{"a save that ended", "step 1 loss 2.5\nSaving model checkpoint to out/checkpoint-1\nTrainer.model is plain, only saving its state.\nstep 2 loss 2.5", "train 1-2 loss; out/checkpoint-1"},
	{"a save that did not", "step 1 loss 2.5\nSaving model checkpoint to out/checkpoint-1", "train 1-1 loss"},
}

func TestAResumedBarsRateIsNoPace(t *testing.T) {
	var steps []event.Event
	log := New(Settings{}, Options{Job: "1"}, func(e event.Event) { steps = append(steps, e) })
	out := log.Stream()
	fmt.Fprint(out, repeat("\r5%|=| #/57 [00:0#<00:09, 1.00it/s]", 1, 4, 1)+"\r9%|=| 5/57 [00:00<00:05, 9.00it/s]\r9%|=| 6/57 [00:01<00:13, 3.80it/s]\n")
	out.Close()
	for _, e := range steps {
		if seconds, timed := e.Values.Get(event.StepSeconds); timed && seconds != 1 {
			t.Errorf("step %d took %g s", e.Step, seconds)
		}
	}
	if len(steps) != 6 {
		t.Errorf("got %d steps", len(steps))
	}
}

func TestStages(t *testing.T) {
	for _, s := range stageSamples {
		if got := outline(parse(Settings{}, s.text)); got != s.want {
			t.Errorf("%s:\n got %s\nwant %s", s.name, got, s.want)
		}
	}
}

func TestADebuggersPromptNeedsNoLineEnding(t *testing.T) {
	var events []event.Event
	log := New(Settings{}, Options{Now: time.Now}, func(e event.Event) { events = append(events, e) })
	fmt.Fprint(log.Stream(), "> t.py(4)train()\n(Pdb) ")
	log.Flush()
	if got := outline(events); got != "waiting" {
		t.Errorf("got %q", got)
	}
}

// A bar is drawn as tqdm draws it: with a smoothed rate, and again when its loss is set.
func TestABarsPaceIsTrueWhateverItsPauses(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 50 {
		var text strings.Builder
		each, pause, every := 0.2+5*random.Float64(), 30+300*random.Float64(), 40+random.IntN(60)
		elapsed, smoothed := 0.0, each
		for step := 1; step <= 300; step++ {
			took := each
			if step%every == 0 {
				took += pause
			}
			elapsed, smoothed = elapsed+took, 0.3*took+0.7*smoothed
			clock := time.Unix(int64(elapsed), 0).UTC().Format(time.TimeOnly)
			for _, loss := range []float64{2.5, 2.25} {
				fmt.Fprintf(&text, "\r 5%%|=| %d/300 [%s<01:00, %.2fs/it, loss=%v]", step, clock, smoothed, loss)
			}
		}
		for _, e := range parse(Settings{}, text.String()) {
			if seconds, timed := e.Values.Get(event.StepSeconds); timed && int(e.Step)%every != 0 && (seconds > 1.6*each || seconds < each/1.6) {
				t.Fatalf("steps of %.2f s with a pause every %d: step %d took %v", each, every, e.Step, seconds)
			}
		}
	}
}

func TestPlainDecimalsAreExact(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	for range 20000 {
		text := strconv.FormatFloat(random.ExpFloat64()*math.Pow10(random.IntN(12)-4), 'f', random.IntN(15), 64)
		want, _ := strconv.ParseFloat(text, 64)
		if got, ok := (&field{number: []byte(text)}).float(); !ok || got != want {
			t.Fatalf("%s is read as %v", text, got)
		}
	}
}

func TestMemoryStaysFlat(t *testing.T) {
	stream := New(Settings{}, Options{}, func(event.Event) {}).Stream()
	heapAfter := func(from, to int) int64 {
		for n := from; n < to; n++ {
			fmt.Fprintf(stream, "item%d %d of 9\nstep %d loss_a%d 2.5 loss_b%d 1.5\nSaved model out/%d.pt\n", n, n, n%50, n, n, n)
		}
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	early, late := heapAfter(0, 4000), heapAfter(4000, 40000)
	if late-early > 2<<20 {
		t.Errorf("the heap grew from %d to %d bytes", early, late)
	}
	stream.Close()
}

func TestStepsCarryAnAnnouncedRequeue(t *testing.T) {
	for opening, want := range map[string]event.Bearing{"SLURM auto-requeueing enabled. Setting signal handlers.\n": event.BearingRequeues, "Saving checkpoint to a.pt\n": ""} {
		if got := parse(Settings{}, opening, "step 1 loss 2.0\nstep 2 loss 1.9\n"); len(got) != 2 || got[1].Bearing != want {
			t.Errorf("%q gave %+v", opening, got)
		}
	}
}
