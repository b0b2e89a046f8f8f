package sim

import "strings"

// work is what a stage of a job does.
type work int

const (
	trains work = iota
	// duels is the training of a GAN, whose losses rise and fall as it learns.
	duels
	simulates
	// solves takes steps whose length differs by nature.
	solves
	prepares
	// serves uses its GPU now and then, with rests of up to 25 minutes.
	serves
)

// program is one stage of a job, and what it prints. Each $name is filled in by job.figure.
type program struct {
	name string
	work work
	// Each record redraws the bar on standard error, and prints the line on standard output.
	begin, bar, line, end string
	// evaluated is always printed, and the other three only by a job that announces its pauses.
	evaluating, evaluated, saving, saved string
	// resumed is printed by an attempt that begins from a checkpoint.
	resumed string
	// mishap is an error that the program outlives.
	mishap string
}

func (p *program) learns() bool { return p.work <= duels }

func (p *program) prints(name string) bool { return strings.Contains(p.bar+p.line, "$"+name) }

// The layouts are those of the programs that they are named for.
var (
	// instrumented prints nothing, and reports through the SDK.
	instrumented = &program{name: "training"}

	trainers = []*program{
		{
			name:       "tqdm",
			bar:        "\rTraining: $bar, $rate, loss=$short]",
			evaluating: "\nValidating...\n", evaluated: "\nval_loss=$held val_acc=0.8125\n", saved: "\nSaved checkpoint to ckpt/step_$step.pt\n",
			end: "\n", mishap: retry,
		},
		{
			name:       "Hugging Face",
			bar:        "\r$bar, $rate]",
			line:       "\r{'loss': $loss, 'grad_norm': $norm, 'learning_rate': 4.2e-05, 'epoch': $epochs}\n",
			evaluating: "\n***** Running Evaluation *****\n  Num examples = 872\n  Batch size = 8\n",
			evaluated: "\n\r  0%|          | 0/109 [00:00<?, ?it/s]\x1b[A\n\r100%|██████████| 109/109 [00:41<00:00,  2.66it/s]\x1b[A" +
				"\r{'eval_loss': $held, 'eval_runtime': 41.02, 'eval_samples_per_second': 21.258, 'epoch': $epochs}\n",
			saving: "Saving model checkpoint to out/checkpoint-$step\n", saved: "Model weights saved in out/checkpoint-$step/model.safetensors\n",
			end:    "\r{'train_runtime': $seconds, 'train_samples_per_second': 11.9, 'train_loss': $held, 'epoch': 3.0}\n",
			mishap: finaliser,
		},
		{
			name:  "Megatron",
			begin: "[before the start of training step] datetime: $time\n",
			line: " [$time] iteration $step/ $steps | consumed samples: $samples | elapsed time per iteration (ms): $ms | learning rate: 1.500E-04 |" +
				" global batch size: $batch | lm loss: $exact | loss scale: 1.0 | grad norm: $norm | number of skipped iterations: $skipped |" +
				" number of nan iterations:   0 |\n",
			evaluating: "Evaluating on 2560 samples\n", evaluated: " validation loss at iteration $step | lm loss value: $held | lm loss PPL: 1.2E+01 |\n",
			saving: "saving checkpoint at iteration $step to /scratch/gpt\n", saved: "  successfully saved checkpoint from iteration $step to /scratch/gpt\n",
			resumed: "  successfully loaded checkpoint from /scratch/gpt at iteration $step\n",
			end:     "[after training is done] datetime: $time\n", mishap: finaliser,
		},
		{
			name:       "logging",
			line:       "$time,113 INFO step $step/$steps loss $loss grad_norm $norm lr 3.0e-04\n",
			evaluating: "$time,113 INFO Running validation\n", evaluated: "$time,113 INFO step $step val_loss $held\n",
			saving: "$time,113 INFO Saving checkpoint to run/last.pt\n", end: "$time,113 INFO Finished\n", mishap: retry,
		},
		{
			name:      "print",
			line:      "Epoch [$epoch/$lastEpoch], Step [$within/$perEpoch], Loss: $loss\n",
			evaluated: "Test set: Average loss: $held, Accuracy: 9120/10000 (91%)\n", saving: "Saving model...\n", end: "Done.\n", mishap: retry,
		},
	}
	gan = &program{
		name: "GAN", work: duels, begin: "Starting Training Loop...\n",
		line: "[$epoch/$lastEpoch][$within/$perEpoch]\tLoss_D: $rival\tLoss_G: $loss\tD(x): 0.8121\tD(G(z)): 0.1934 / 0.0712\n",
	}
	tokeniser = &program{name: "data preparation", work: prepares, bar: "\rMap: $bar, $perSecond examples/s]", end: "\n"}

	simulations = []*program{
		{
			name: "LAMMPS", work: simulates,
			begin: "LAMMPS (2 Aug 2023)\nSetting up Verlet run ...\n   Step          Temp          E_pair         TotEng         Press\n",
			line:  "  $step   $rival   -$held   -4.6218056   $norm\n", end: "Loop time of $seconds on 1 procs for $steps steps with 32000 atoms\n",
		},
		{
			name: "GROMACS", work: simulates,
			begin: "starting mdrun 'Protein in water'\n$steps steps,  10000.0 ps.\n", bar: "\rstep $step, will finish Tue Mar  3 09:12:40 2026",
			end: "\nWriting final coordinates.\n                 (ns/day)    (hour/ns)\nPerformance:       88.412        0.271\n",
		},
		{
			name: "VASP", work: solves,
			begin: " entering main loop\n       N       E                     dE             d eps       ncg     rms\n",
			line:  "DAV:  $cycle    -0.108405E+03   -0.21372E-02   -0.2131E-02  1184   0.512E-01\n", end: " writing wavefunctions\n",
		},
		mute,
	}
	// mute has no counter: it writes its results to files of its own.
	mute = &program{name: "silent work", work: simulates, begin: "Reading the input\nRunning on 1 GPU\n", end: "Wrote results.h5\n"}

	jupyter = &program{
		name: "Jupyter", work: serves,
		begin:  "[I $time.113 ServerApp] Use Control-C to stop this server and shut down all kernels (twice to skip confirmation).\n",
		line:   "[I $time.113 ServerApp] Saving file at /analysis.ipynb\n",
		mishap: "Task exception was never retrieved\n" + traceback("/env/lib/python3.11/site-packages/tornado/websocket.py", "tornado.websocket.WebSocketClosedError"),
	}
	uvicorn = &program{
		name: "Uvicorn", work: serves,
		begin:  "INFO:     Application startup complete.\nINFO:     Uvicorn running on http://0.0.0.0:8000 (Press CTRL+C to quit)\n",
		line:   "INFO:     10.1.0.7:51234 - \"POST /generate HTTP/1.1\" 200 OK\n",
		mishap: "ERROR:    Exception in ASGI application\n" + traceback("serve.py", "ValueError: the prompt is too long"),
	}
	snakemake = &program{
		name: "Snakemake", work: serves,
		begin: "Building DAG of jobs...\n", line: "Finished job $step.\n$step of $steps steps ($percent%) done\nrule fold:\n    jobid: 7\n",
		end: "Complete log: .snakemake/log/run.snakemake.log\n",
	}

	retry     = traceback("data.py", "ConnectionResetError: [Errno 104] Connection reset by peer") + "Attempt 1 of 5 failed, trying again\n"
	finaliser = "Exception ignored in: <function _MultiProcessingDataLoaderIter.__del__ at 0x7f3a1c2b5e40>\n" +
		traceback("/env/lib/python3.11/site-packages/torch/utils/data/dataloader.py", "AssertionError: can only test a child process")
)

func traceback(file, exception string) string {
	return "Traceback (most recent call last):\n  File \"" + file + "\", line 88, in main\n    result = run(batch)\n" + exception + "\n"
}

// drawPrograms draws the stages of a job that is watched by its log.
func (c *Cluster) drawPrograms(ranks int) []*program {
	trainer := pick(c.random, trainers)
	switch {
	case ranks == 1 && c.quirk("notebook", 0.12):
		return []*program{jupyter}
	case ranks == 1 && c.quirk("server", 0.05):
		return []*program{uvicorn}
	case ranks == 1 && c.quirk("pipeline", 0.05):
		return []*program{snakemake}
	case c.quirk("simulation", 0.18):
		return []*program{pick(c.random, simulations)}
	case c.quirk("GAN", 0.07):
		return []*program{gan}
	case c.quirk("data preparation, then training", 0.2):
		return []*program{tokeniser, trainer}
	case c.quirk("two models", 0.15):
		return []*program{trainer, trainer}
	case c.quirk("training, then silent work", 0.1):
		return []*program{trainer, mute}
	}
	return []*program{trainer}
}
