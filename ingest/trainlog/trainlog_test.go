package trainlog

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// describe writes a step as "STEP/PLANNED name=value", after "aATTEMPT" and "rRANK" where they are not zero.
func describe(events []event.Event) string {
	var all []string
	for _, e := range events {
		text := ""
		if e.Attempt > 0 {
			text += fmt.Sprintf("a%d ", e.Attempt)
		}
		if e.Rank > 0 {
			text += fmt.Sprintf("r%d ", e.Rank)
		}
		switch e.Type {
		case event.TypeStep:
			text += strings.TrimSuffix(fmt.Sprintf("%d/%d", e.Step, e.PlannedSteps), "/0")
		case event.TypeHeartbeat:
			text += string(e.Phase)
		default:
			text += string(e.Class)
		}
		for i, name := range []string{"L", "G", "T", "compute", "allreduce", "data", "batch", "skipped"} {
			if v, ok := e.Values.Get(event.Loss + event.Signal(i)); ok {
				text += fmt.Sprintf(" %s=%.4g", name, v)
			}
		}
		all = append(all, text)
	}
	return strings.Join(all, "; ")
}

func parse(s Settings, pieces ...string) (events []event.Event) {
	stream := New(s, Options{Job: "j"}, func(e event.Event) { events = append(events, e) }).Stream()
	for _, piece := range pieces {
		fmt.Fprint(stream, piece)
	}
	stream.Close()
	return events
}

type sample struct{ name, text, want string }

var stepSamples = []sample{
	{"megatron", `7: [default3]: iteration   10/  500 | elapsed time per iteration (ms): 1500.0 | global batch size: 64 | loss scale: 8.0 | number of skipped iterations:  10 |
7: [default3]: iteration   20/  500 | elapsed time per iteration (ms): 1250.0 | global batch size: 64 | lm loss: 7.5E+00 | load_balancing_loss: 1.1 | grad norm: 2.0 | params norm: 600.0 | number of skipped iterations: 1 | number of nan iterations: 0 |
 validation loss at iteration 20 | lm loss value: 7.1E+00 | lm loss PPL: 1.2E+03 |
saving checkpoint at iteration      20 to /ckpt
  successfully saved checkpoint from iteration      20`,
		"r3 10/500 T=1.5 batch=64 skipped=1; r3 20/500 L=7.5 G=2 T=1.25 batch=64 skipped=0; r3 checkpoint; r3 train"},
	{"deepspeed", "steps: 10 loss: 9.1 iter time (s): 3.2 samples/sec: 80.0\n[INFO] [logging.py:96:log_dist] [Rank 0] step=10, skipped=0, lr=[0.1]\nsteps: 20 loss: 8.1 iter time (s): 3.1",
		"10 L=9.1 T=3.2; 20 L=8.1 T=3.1"},
	{"overflow", "step 1 loss 5.1\n[deepspeed] OVERFLOW! Rank 0 Skipping step. Attempted loss scale: 256\nstep 2 loss 5.2 grad_norm inf", "1 L=5.1; 2 L=5.2 G=+Inf skipped=1"},
	{"pipeline placeholders", "[rank0]:\x1b[31mstep: 1  \x1b[32mloss: -1.0000\x1b[0m\n[rank1]:step: 1  loss: 0.0\n[rank2]:step: 1  loss: 8.25\n[rank2]:step: 2  loss: 0.0", "1; r1 1; r2 1 L=8.25; r2 2 L=0"},
	{"hugging face", "Map: 100%|##| 900/900 [00:01<00:00, 800 examples/s]\n\r  0%|  | 0/40 [00:00<?, ?it/s]\r  2%| | 1/40 [00:02<01:00,  2.00s/it]\r  5%| | 2/40 [00:04<01:00,  2.50s/it]\r  \r{'loss': 1.5, 'grad_norm': 3.0, 'learning_rate': 1e-05, 'epoch': 0.1}\n" +
		"\r  5%| | 2/40 [00:04<01:00,  2.50s/it]\n\r 50%| | 3/6 [00:01<00:01, 3.0it/s]\x1b[A\n{'eval_loss': 1.9, 'eval_runtime': 2.0, 'epoch': 0.1}\n\r  7%| | 3/40 [00:09<01:00,  4.00it/s]{'train_runtime': 9.0, 'train_loss': 1.7, 'epoch': 1.0}",
		"1/40 T=2; 2/40 L=1.5 G=3 T=2.5; eval; 3/40 T=5; done"},
	{"hugging face without bars", "{'loss': '2.5', 'epoch': '0.5'}\n{'eval_loss': 2.9, 'epoch': 0.5}\n{'loss': 2.25, 'epoch': 1}", "1 L=2.5; 2 L=2.25"},
	{"lightning", "Sanity Checking DataLoader 0: 50%|#| 1/2 [00:00<00:00, 9.0it/s]\rEpoch 0:  50%|#| 1/2 [00:01<00:01, 2.00it/s, v_num=3]\rEpoch 0:  50%|#| 1/2 [00:01<00:01, 2.00it/s, v_num=3, train_loss=0.9]\r" +
		"Epoch 0: 100%|#| 2/2 [00:01<00:00, 2.00it/s, v_num=3, train_loss=0.8]\nValidation DataLoader 0: 50%|#| 1/2 [00:00<00:00, 9.0it/s]\rEpoch 0: 100%|#| 2/2 [00:01<00:00, 2.00it/s, train_loss=0.8, val_loss=1.5]\r" +
		"Epoch 1:   0%| | 0/2 [00:00<?, ?it/s, train_loss=0.8, val_loss=1.5]\rEpoch 1:  50%|#| 1/2 [00:01<00:01, 2.00it/s, val_loss=1.5, train_loss=0.7]",
		"1 L=0.9 T=0.5; 2 L=0.8 T=0.5; eval; 3 L=0.7 T=0.5"},
	{"lightning, validation first", "Epoch 1:  50%|#| 1/2 [00:01<00:01, 2.00it/s, val_acc=0.5, loss=0.7]", "1 L=0.7 T=0.5"},
	{"bar for each epoch", "\r 50%|#| 1/2 [00:01<00:01]\r100%|#| 2/2 [00:02<00:00]\nEpoch 1 loss: 0.5\n\r 50%|#| 1/2 [00:01<00:01]\r100%|#| 2/2 [00:02<00:00]\nEpoch 2 loss: 0.4", "1/2; 2/2 L=0.5; 3; 4 L=0.4"},
	{"bar without a total", "12it [00:03, 4.00it/s, loss=0.3]\r29it [00:07, 4.00it/s, loss=0.2]", "12 L=0.3; 29 L=0.2 T=0.25"},
	{"diffusers", "Steps:   1%| | 1/500 [00:01<08:00,  1.00s/it, lr=0.0001, step_loss=0.12]", "1/500 L=0.12 T=1"},
	{"nanogpt", "step 0: train loss 4.2, val loss 4.3\niter 0: loss 4.25, time 900.00ms, mfu -100.00%\niter 10: loss 3.5, time 50.00ms, mfu 9.1%\nstep 20: train loss 3.2, val loss 3.3\niter 20: loss 3.25, time 51.00ms",
		"0 L=4.25 T=0.9; 10 L=3.5 T=0.05; 20 L=3.25 T=0.051"},
	{"summaries alone", "step 0: train loss 4.2, val loss 4.3\nstep 500: train loss 3.2, val loss 3.3", "0 L=4.2; 500 L=3.2"},
	{"build-nanogpt", "step    5 | loss: 8.5 | lr 1.0e-04 | norm: 2.5 | dt: 400.00ms | tok/sec: 1000.00\nvalidation loss: 8.9", "5 L=8.5 G=2.5 T=0.4"},
	{"llm.c", "val loss 9.0\nstep    1/20 | loss 9.5 (+nanz)| norm 15.0 (+nanz)| lr 8e-07 | 420.00 ms | 31.9% bf16 MFU\nstep    2/20 | loss    -nan (+nanz)| norm nan (+nanz)", "1/20 L=9.5 G=15 T=0.42; 2/20 L=NaN G=NaN"},
	{"litgpt", "Epoch 1 | iter 8 step 2 | loss train: 1.5, val: n/a | iter time: 250.00 ms (step)\nEpoch 1 | iter 12 step 3 | loss train: 1.4, val: 1.9 | iter time: 250.00 ms (step)", "8 L=1.5 T=0.25; 12 L=1.4 T=0.25"},
	{"fairseq", "2024-03-01 10:00:00 | INFO | train_inner | epoch 002:    100 / 900 loss=7.5, nll_loss=6.5, ppl=90, ups=2.5, bsz=128, num_updates=1000, gnorm=0.5, loss_scale=8, wall=400\n" +
		"2024-03-01 10:00:09 | INFO | valid | epoch 002 | valid on 'valid' subset | loss 7.9 | num_updates 1000", "1000 L=7.5 G=0.5 T=0.4 batch=128"},
	{"maxtext", "completed step: 0, seconds: 40.0, TFLOP/s/device: 1.0, total_weights: 1966, loss: 12.0\ncompleted step: 1, seconds: 5.0, loss: 11.5", "0 L=12 T=40; 1 L=11.5 T=5"},
	{"keras", "Epoch 1/3\n\r 1/50 [>....] - ETA: 9s - loss: 2.5\b\b\b\r50/50 [=====] - 5s 100ms/step - loss: 2.0 - val_loss: 2.2\nEpoch 2/3\n\x1b[1m50/50\x1b[0m ━━━━ 4s 80ms/step - accuracy: 0.5 - loss: 1.5\n7/7 ━━━━ 1s 9ms/step - loss: 1.9",
		"1/150 L=2.5; 50/150 L=2 T=0.1; 100/150 L=1.5 T=0.08; eval"},
	{"timm", "Train: 0 [  50/100 ( 50%)]  Loss: 6.5 (6.9)  Time: 0.500s, 2048.00/s  (0.600s, 1700.00/s)  LR: 1.0e-04  Data: 0.020 (0.100)\nTest: [   0/48]  Time: 1.0 (1.0)  Loss:  6.1 (6.1)\nTrain: 1 [   0/100 (  0%)]  Loss: 6.0 (6.0)  Time: 0.400s",
		"50 L=6.5 T=0.5 data=0.02; eval; 100 L=6 T=0.4"},
	{"torchvision", "Epoch: [2]  [ 10/500]  eta: 0:05:00  lr: 0.1  img/s: 900.5  loss: 3.5 (3.6)  acc1: 20.0 (19.0)  time: 0.3000  data: 0.0100  max mem: 9000", "510 L=3.5 T=0.3 data=0.01"},
	{"imagenet example", "Epoch: [0][  11/5005]\tTime  0.250 ( 0.900)\tData  0.001 ( 0.400)\tLoss 7.0e+00 (7.1e+00)\tAcc@1   0.00 (  0.10)", "11 L=7 T=0.25 data=0.001"},
	{"mmengine", "w - torch.Size([96, 384])\nw - torch.Size([96, 768])\nw - torch.Size([96, 999])\n01/18 18:07:52 - mmengine - INFO - Epoch(train)  [2][ 50/100]  lr: 5e-06  eta: 4 days, 7:59:12  time: 0.7  data_time: 0.05  grad_norm: 3.0  loss_cls: 3.0  loss: 5.0\nEpoch(val) [2][ 5/50]  time: 0.1",
		"150 L=5 G=3 T=0.7 data=0.05; eval"},
	{"mmseg", "INFO - Iter [50/80000]\tlr: 1e-03, eta: 9:00:00, time: 0.4, data_time: 0.01, decode.loss_ce: 1.5, loss: 2.5", "50/80000 L=2.5 T=0.4 data=0.01"},
	{"mmengine by iteration", "INFO - Iter(train) [  100/80000]  time: 0.4  loss: 2.25", "100/80000 L=2.25 T=0.4"},
	{"rates", "step 1 loss 2.5 step/s: 4.0\nstep 2 loss 2.5 iter_s=4.0\nstep 3 loss 2.5 steps_per_second=2 tokens/s: 9", "1 L=2.5 T=0.25; 2 L=2.5 T=4; 3 L=2.5 T=0.5"},
	{"epochs with a point", `{"train_loss": 2.5, "epoch": 0.0}` + "\n" + `{"train_loss": 1.5, "epoch": 1.0}`, "0 L=2.5; 1 L=1.5"},
	{"host names", "gpu1 step 1 loss 2.5\ngpu2 step 2 loss 2.5", "1 L=2.5; 2 L=2.5"},
	{"detectron2", "[04/24 20:32:52] d2.utils.events INFO:  eta: 2:41:59  iter: 19  total_loss: 7.5  loss_ce: 1.3  time: 0.7  last_time: 0.6  data_time: 0.02", "19 L=7.5 T=0.6 data=0.02"},
	{"nemo", "Training epoch 0, iteration 4/99 | lr: 1e-05 | global_batch_size: 512 | global_step: 4 | reduced_train_loss: 11.5 | train_step_timing in s: 2.5 | consumed_samples: 2560", "4/99 L=11.5 T=2.5 batch=512"},
	{"olmo", "INFO [step=7/100,epoch=0]\n    optim/total_grad_norm=1.5\n    train/CrossEntropyLoss=9.5\n    train/ZLoss=0.01\nINFO [step=8/100,epoch=0]\n    train/CrossEntropyLoss=9.25\n    train/ZLoss=0.01", "7/100 L=9.5 G=1.5; 8/100 L=9.25"},
	{"composer", "[batch=3/100]:\n\t Train time/batch: 2\n\t Train loss/train/total: 9.5\n[batch=4/100]:\n\t Train loss/train/total: 9.25", "3/100 L=9.5; 4/100 L=9.25"},
	{"yolo", "      Epoch    GPU_mem   box_loss   cls_loss\n      1/100      2.5G      1.2      3.4: 50%|#| 4/8 [00:02<00:02,  2.00it/s]", "4/800 L=1.2"},
	{"yolo's own bar", "  Epoch  GPU_mem  box_loss  Size\n\x1b[K  2/9  2.5G  1.25  640: 50% ━━╸─── 2/4 2.0it/s 1.0s<1.0s\n   all  128  929  0.6", "6/36 L=1.25"},
	{"names in a heading", "epoch train_loss valid_loss time\n0  1.5  1.9  00:12\n3 files were written\n1  1.25  1.8  00:12", "0 L=1.5; 1 L=1.25"},
	{"names between bars", "| Step | Validation Loss | Training Loss |\n|---|---|---|\n| 10 | 1.9 | 1.5 |\n| 20 | 1.8 | nan |", "10 L=1.5; 20 L=NaN"},
	{"a row for each name", "| entropy_loss | -0.5 |\n| loss         | 1.5  |\n| entropy_loss | -0.5 |\n| loss         | 1.25 |", "1 L=1.5; 2 L=1.25"},
	{"split after the loss", `{"step": 1, "loss": 1.5, "split": "train"}` + "\n" + `{"step": 1, "loss": 9.5, "split": "val"}` + "\nstep=2 loss=9.5 phase=eval lr=0\nstep=2 loss=1.25 mode: val_loss=3", "1 L=1.5; 2 L=1.25"},
	{"under a title", "Epoch 7\nTraining:\n  loss: 1.5\nValidation results:\n  acc: 0.5\n  loss: 9.5\nEpoch 8\nloss: 1.25", "7 L=1.5; 8 L=1.25"},
	{"label after the loss", "step 1 loss 1.5 (train) 9.5 (val)\nstep 1 loss 9.5 (val)\nstep 2 loss 1.25", "1 L=1.5; 2 L=1.25"},
	{"validation in the same words", "Epoch 1\nBatch 30/30 Loss: 1.5\nValidating...\nBatch 10/50 Loss: 9.5\nBatch 50/50 Loss: 9.5\nEpoch 2\nBatch 10/30 Loss: 1.25", "30 L=1.5; eval; 40 L=1.25"},
	{"validation without totals", "iter 90 loss 1.5\nEvaluation on dev\niter 1 loss 9.5\niter 2 loss 9.5\niter 91 loss 1.25", "90 L=1.5; eval; 91 L=1.25"},
	{"a new run after a validation", "iter 90 loss 1.5\nValidating\n" + strings.Repeat("starting\n", 9) + "iter 1 loss 3.5", "90 L=1.5; eval; a1 1 L=3.5"},
	{"wrapped scalars", "step 1 {'loss': np.float32(1.5)}\nstep 2 {'loss': Array(1.25, dtype=float32)}\nstep 3 loss: tf.Tensor(nan, shape=())", "1 L=1.5; 2 L=1.25; 3 L=NaN"},
	{"other separators", "step 1 -> loss->1.5\nstep：2，loss：1.25", "1 L=1.5; 2 L=1.25"},
	{"other names", "iter 1 cost=1.5 val_cost=9.5\niter 2 cost 3.0s\niter 3 cost=1.25 batch_cost=4", "1 L=1.5; 3 L=1.25"},
	{"name before its splits", "Epoch 1: Loss: train=1.5 val=1.9\nEpoch 2: Loss: train=1.25 val=1.8", "1 L=1.5; 2 L=1.25"},
	{"two bare fractions", "[0/5][50/100] Loss_D: 0.5 Loss_G: 1.5\n[1/5][50/100] Loss_D: 0.5 Loss_G: 1.25", "50/500 L=1.5; 150/500 L=1.25"},
	{"rank as a fraction", "INFO (0/4) Epoch 1, batch 50, loss=1.5\nINFO (0/4) Epoch 1, batch 100, loss=1.25", "50 L=1.5; 100 L=1.25"},
	{"thousands as K", "iteration: 1 / 9 | elapsed_time_per_iteration_ms: 1.2K | lm_loss: 1.5", "1/9 L=1.5 T=1.2"},
	{"a long block for each step", "2026-01-01 10:00:00.0 [step=1/9]\n  train/CE loss=1.5\n2026-01-01 10:00:02.0 [step=2/9]\n" + strings.Repeat("  memory=4\n", 20) + "  train/CE loss=1.25", "1/9 L=1.5; 2/9 L=1.25 T=2"},
	{"json lines", `{"loss": 2.5, "val_loss": 3.0, "_step": 1, "_timestamp": 1700000000.5}` + "\n" + `{"loss": NaN, "_step": 3, "_timestamp": 1700000003.5}`, "1 L=2.5; 3 L=NaN T=1.5"},
	{"epoch and batch", "Epoch 3 [120/500] loss=0.12\nEpoch 3 [480/500] loss=0.11\nEpoch 3 average loss: 0.2\nEpoch 4 [120/500] loss=0.1", "1120 L=0.12; 1480 L=0.11; 1620 L=0.1"},
	{"epoch and step", "Epoch [1/2], Step [100/100], Loss: 0.5\nEpoch [2/2], Step [100/100], Loss: 0.25", "100 L=0.5; 200/200 L=0.25"},
	{"epoch and global step", "epoch 1 step 900 loss 0.5\nepoch 2 step 1,000 loss 0.25", "900 L=0.5; 1000 L=0.25"},
	{"epochs alone", "Epoch 1/9, Train Loss: 0.5, Val Loss: 0.6\nBest loss: 0.6\nEpoch 2/9, Train Loss: 0.25, Val Loss: 0.6", "1/9 L=0.5; 2/9 L=0.25"},
	{"pytorch tutorials", "[1,  2000] loss: 2.2\n[1,  4000] loss: 1.9\n[2,  2000] loss: 1.5", "2000 L=2.2; 4000 L=1.9; 6000 L=1.5"},
	{"mnist example", "Train Epoch: 1 [640/60000 (1%)]\tLoss: 1.5\nTest set: Average loss: 0.1, Accuracy: 9800/10000 (98%)", "640 L=1.5"},
	{"quickstart", "Epoch 1\nloss: 2.3  [   64/128]\nloss: 2.2  [  128/128]\nEpoch 2\nloss: 2.1  [   64/128]", "64 L=2.3; 128 L=2.2; 192 L=2.1"},
	{"tensors", "iter 5 loss tensor(0.25, device='cuda:0', grad_fn=<NllLossBackward0>)", "5 L=0.25"},
	{"loss is", "Iteration 5, the loss is 0.25\nIteration 6, the loss is 0.2", "5 L=0.25; 6 L=0.2"},
	{"own ranks", "rank=1 step=3 loss=2.5 grad_norm=1.5 step_s=0.5 compute_s=0.3 allreduce_s=0.2 data_wait_ms=10", "r1 3 L=2.5 G=1.5 T=0.5 compute=0.3 allreduce=0.2 data=0.01"},
	{"running total of time", "step 10 loss 1.5 elapsed 20.0s\nstep 20 loss 1.5 elapsed 30.0s\nstep 30 loss 1.5 elapsed 45.0s", "10 L=1.5; 20 L=1.5 T=1; 30 L=1.5 T=1.5"},
	{"running total called time", "step 1 loss 1.5 time 2.0\nstep 2 loss 1.5 time 4.0\nstep 3 loss 1.5 time 6.5", "1 L=1.5 T=2; 2 L=1.5 T=2; 3 L=1.5 T=2.5"},
	{"timestamps", "2026-01-01 10:00:00,000 step 10 loss 1.5\n2026-01-01 10:00:05,000 step 20 loss 1.5", "10 L=1.5; 20 L=1.5 T=0.5"},
	{"steps alone", "step 1\nstep 2\nstep 3\nstep 4", "3; 4"},
	{"two runs", "step 1 loss 3.5\nstep 2 loss 2.5\nstep 1 loss 3.5", "1 L=3.5; 2 L=2.5; a1 1 L=3.5"},
	{"unnamed ranks out of order", "step 1 loss 3.5\nstep 1 loss 3.5\nstep 2 loss 2.5\nstep 3 loss 2.5\nstep 2 loss 2.5", "1 L=3.5; 1 L=3.5; 2 L=2.5; 3 L=2.5; 2 L=2.5"},
	{"resumed", "Resumed from checkpoint at step 500, loss 2.5\nstep 501 loss 2.25", "501 L=2.25"},
	{"enormous line", "step 1 loss 3.5 " + strings.Repeat("x", 1<<20) + "slurmstepd: error: *** JOB 1 ON n CANCELLED AT 2026-01-01T00:00:00 DUE TO TIME LIMIT ***\nstep 2 loss 2.5", "1 L=3.5; time_limit; 2 L=2.5"},
	{"not training", "Step 1/4: fetch\nStep 2/4: build\nStep 3/4: install\n3 packets transmitted, 0% packet loss, time 2003ms\n  loss_scale ..... 12.0\nloss_weight=1.0, info: 3\nDownloading: 50%|#| 1/2 [00:01<00:01]", ""},
}

const tracebackLines = "Traceback (most recent call last):\n  File \"t.py\", line 1, in <module>\n    raise RuntimeError(\"CUDA error: x\")\n"

var errorSamples = []sample{
	{"traceback", tracebackLines + "KeyError: 'x'\n" + tracebackLines + "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: \nsrun: error: n1: task 0: Exited with exit code 1", "exception"},
	{"interleaved ranks", "[rank1]: Traceback (most recent call last):\n[rank2]: Traceback (most recent call last):\n[rank2]: StopIteration\n[rank1]: torch.OutOfMemoryError: CUDA out of memory.", "r2 exception; r1 cuda_oom"},
	{"behind a logger", "ERROR [core.py:1] Traceback (most recent call last):\nERROR [core.py:1]   File \"t.py\"\nERROR [core.py:1] RuntimeError: CUDA error: an illegal memory access was encountered", "cuda_error"},
	{"batch script went on", tracebackLines + "ImportError: no wandb\n 0: starting\n 3: ValueError: bad", "r3 exception"},
	{"ecc", "  what():  CUDA error: uncorrectable ECC error encountered", "ecc"},
	{"jax", tracebackLines + "jaxlib.xla_extension.XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate 8 bytes.", "cuda_oom"},
	{"watchdog", "[rank16]:[E522 02:55:56.4 ProcessGroupNCCL.cpp:694] [Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=8)\n[E ProcessGroupNCCL.cpp:1] [Rank 3] ProcessGroupNCCL's watchdog got stuck for 480 seconds", "r16 nccl_timeout; r3 nccl_timeout"},
	{"nccl warnings", "n1:1:2 [0] ibvwrap.cc:1 NCCL WARN Failed to open libibverbs.so\nn1:1:2 [0] net_ib.cc:9 NCCL WARN NET/IB: Got completion from peer 10.0.0.1<5> with status=IBV_WC_RETRY_EXC_ERR(12)", "nccl_error"},
	{"oom kill", "slurmstepd: error: Detected 1 oom_kill event in StepId=5.0.\nsrun: error: n1: task 0: Out Of Memory", "host_oom"},
	{"preempted", "[2026-01-01T00:00:00.1] error: *** JOB 1 ON n CANCELLED AT 2026-01-01T00:00:00 DUE TO PREEMPTION ***\nsrun: error: n1: task 0: Killed", "cancelled"},
	{"node failure", "slurmstepd: error: *** JOB 1 ON n CANCELLED AT 2026-01-01T00:00:00 DUE TO NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS ***", "node_failure"},
	{"pbs", "=>> PBS: job killed: walltime 3620 exceeded limit 3600\n=>> PBS: job killed: mem 9kb exceeded limit 8kb", "time_limit; host_oom"},
	{"killed", "/var/spool/job: line 9: 123 Killed                  python t.py", "signal"},
	{"segfault", "E0101 00:00:00.0 1 api.py:8] failed (exitcode: -11) local_rank: 0 (pid: 5)", "signal"},
	{"behind a host name", "n1: Traceback (most recent call last):\nn1:     raise KeyError\nn1: AssertionError", "exception"},
	{"rocm", "Memory access fault by GPU node-2 on address 0x10.", "cuda_error"},
	{"paddle", "Out of memory error on GPU 1.", "cuda_oom"},
	{"gave up by itself", "Loss is nan, stopping training", "1 L=NaN; exception"},
	{"mpi", "MPI_ABORT was invoked on rank 0", "failed"},
	{"interrupt", tracebackLines + "KeyboardInterrupt", "cancelled"},
	{"harmless", "W0818 03:13:05.7 1 b.py:2] Traceback (most recent call last):\nW0818 03:13:05.7 1 b.py:2] RuntimeError: no cubin\nException ignored in: <function f>\n" + tracebackLines + "OSError: closed\n" +
		"ConnectionError: timed out. Retrying in 2s\nWARNING: CUDA out of memory, halving the batch\nt.py:1: UserWarning: CUDA error: none\n  error_injection_rate .... 0\n    if 'CUDA out of memory' in str(e):\nexcept ValueError:\nError: see above\nloading\nthe data\nsrun: error: n1: task 1: Terminated", ""},
}

func TestSamples(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, s := range append(stepSamples, errorSamples...) {
		t.Run(s.name, func(t *testing.T) {
			if got := describe(parse(Settings{}, s.text)); got != s.want {
				t.Fatalf("\n got %s\nwant %s", got, s.want)
			}
			var pieces []string
			for text := strings.ReplaceAll(s.text, "\n", "\r\n"); text != ""; {
				n := min(len(text), 1+random.IntN(40))
				pieces, text = append(pieces, text[:n]), text[n:]
			}
			if got := describe(parse(Settings{}, pieces...)); got != s.want {
				t.Errorf("in pieces, with CRLF: got %s", got)
			}
		})
	}
}

func TestErrorsAreBoundedAndQuoteTheirLine(t *testing.T) {
	var text strings.Builder
	for rank := range 500 {
		fmt.Fprintf(&text, "[rank%d]: ValueError: bad \xff%s\n", rank, strings.Repeat("x", 20<<10))
	}
	events := parse(Settings{}, text.String())
	if len(events) != maxErrorsOfClass || !strings.HasPrefix(events[0].Text, "ValueError: bad x") || events[0].Validate() != nil {
		t.Errorf("got %d errors, the first %.40q", len(events), events[0].Text)
	}
}

func TestTimes(t *testing.T) {
	options := Options{Zone: time.FixedZone("", 3600), Written: time.Date(2026, 1, 5, 0, 0, 0, 0, time.UTC)}
	for prefix, want := range map[string]string{
		"2025-03-04 05:06:07,5":     "2025-03-04T04:06:07.5Z",
		"2025-03-04T05:06:07Z":      "2025-03-04T05:06:07Z",
		"2025-03-04T05:06:07-02:00": "2025-03-04T07:06:07Z",
		"03/04/2025 05:06:07":       "2025-03-04T04:06:07Z",
		"I1231 05:06:07.25 1 a.py]": "2025-12-31T04:06:07.25Z",
		"[01/02 05:06:07]":          "2026-01-02T04:06:07Z",
		"eta 05:06:07":              "0001-01-01T00:00:00Z",
	} {
		var got time.Time
		fmt.Fprintln(New(Settings{}, options, func(e event.Event) { got = e.Time }).Stream(), prefix, "step 1 loss 2.5")
		if got.Format(time.RFC3339Nano) != want {
			t.Errorf("%s: got %v, want %s", prefix, got, want)
		}
	}
}

func TestAnErrorAfterRedrawnLinesIsNoOlderThanTheLastOfThem(t *testing.T) {
	for _, end := range []string{"\n", "\r\n", "\r"} {
		events := parse(Settings{}, strings.Join([]string{"2026-03-02 10:00:00 step 1 loss 2.5", "2026-03-02 10:05:00 step 2 loss 2.4",
			"Traceback (most recent call last):", `  File "train.py", line 8, in <module>`, "KeyError: 'labels'", ""}, end))
		if last := events[len(events)-1]; last.Type != event.TypeError || last.Time.Minute() != 5 {
			t.Errorf("with %q the last event is %s at %v", end, last.Type, last.Time)
		}
	}
}

func TestWholeSecondsAreNoSlowdown(t *testing.T) {
	var text strings.Builder
	for step := range 200 {
		fmt.Fprintln(&text, time.Unix(1e9, 0).Add(time.Duration(step)*1500*time.Millisecond).Format(time.DateTime), "step", step, "loss 2.5")
	}
	for _, e := range parse(Settings{}, text.String())[10:] {
		if seconds, _ := e.Values.Get(event.StepSeconds); seconds < 1.4 || seconds > 1.6 {
			t.Fatalf("step %d took %v", e.Step, seconds)
		}
	}
}

func TestSettings(t *testing.T) {
	const text = "n=4 err=0.5 loss=9.5\n<4|0.25>\nstep 9 loss 1.5"
	if got := describe(parse(Settings{Loss: "err", Step: "n"}, text)); got != "4 L=0.5" {
		t.Errorf("named fields: %s", got)
	}
	if got := describe(parse(Settings{Patterns: []string{`<(?P<step>\d+)\|(?P<loss>.*)>`}}, text)); got != "4 L=0.25" {
		t.Errorf("pattern: %s", got)
	}
	for _, bad := range []string{"(", "step", `(?P<step>.)(?P<los>.)`} {
		if (Settings{Patterns: []string{bad}}).Validate() == nil {
			t.Errorf("%q is accepted", bad)
		}
	}
}

func TestLiveLogKeepsItsAttemptAndClock(t *testing.T) {
	now := time.Unix(1e9, 0)
	var events []event.Event
	log := New(Settings{}, Options{Attempt: 2, Now: func() time.Time { return now }}, func(e event.Event) { events = append(events, e) })
	fmt.Fprint(log.Stream(), "2020-01-01 00:00:00 step 5 loss 2.5\nstep 1 loss 3.5\nstep 2 loss 3")
	log.Flush()
	if got := describe(events); got != "a2 5 L=2.5; a2 1 L=3.5" || !events[0].Time.Equal(now) {
		t.Errorf("got %s at %v", got, events[0].Time)
	}
}

func TestAnyTextIsALog(t *testing.T) {
	format := Format(Settings{})
	for _, text := range []string{"done\n", strings.Repeat("nothing to see\n", 5000), "bad request \x16\x03\x01\x02\n" + strings.Repeat("GET / 200\n", 20), "\x1b[1mcut short\b\n" + strings.Repeat("\x00", 4000)} {
		var read ingest.Collected
		err := format.Read(strings.NewReader(text), ingest.File{Name: "f"}, &read)
		if !format.Recognise([]byte(text)) || err != nil || len(read.Events) > 0 {
			t.Errorf("%.20q: got %v, %v", text, read.Events, err)
		}
	}
	if format.Recognise([]byte("\x7fELF\x02\x01\x01\x00\x00\x00\x03\x00>\x00\x01\x00")) {
		t.Error("a program is taken for a log")
	}
}

func FuzzLog(f *testing.F) {
	for _, s := range slices.Concat(stepSamples, stageSamples, errorSamples) {
		f.Add(s.text[:min(len(s.text), 1000)])
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, e := range parse(Settings{}, text) {
			if err := e.Validate(); err != nil {
				t.Errorf("%+v: %v", e, err)
			}
		}
	})
}

func BenchmarkLog(b *testing.B) {
	for name, format := range map[string]string{
		"megatron": " [2026-07-15 06:03:51.272611] iteration %8d/ 9999999 | consumed samples:          336 | elapsed time per iteration (ms): 1457.7 | learning rate: 2.000000E-07 | global batch size:   336 | lm loss: 1.220795E+01 | loss scale: 1.0 | grad norm: 11.179 | number of skipped iterations:   0 | number of nan iterations:   0 |\n",
		"tqdm":     "\r  1%%|▏         | %d/9999999 [00:18<172:53:09, 18.48s/it]\r{'loss': 1.1217, 'grad_norm': 13.39783243670413, 'learning_rate': 3.9564787339268054e-08, 'epoch': 0.0}\n",
		"prose":    "Sample: the quick brown fox x%d jumps over 3 lazy dogs, and the model goes on to write for a while\n",
		"errors":   "2026-07-15 06:03:51,272 ERROR sample %d could not be read\nTraceback (most recent call last):\n  File \"a.py\", line 9, in load\n    return read(path)\nOSError: truncated\n",
		"short":    "step %d loss 2.3456\n",
		"chatter":  "node12:95:623 [0] NCCL INFO Channel %d/0 : 3[3] -> 4[4] via P2P/CUMEM/read, connected all rings\n",
	} {
		var text []byte
		for step := range 20000 {
			text = fmt.Appendf(text, format, step+1)
		}
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(text)))
			for b.Loop() {
				if _, err := New(Settings{}, Options{}, func(event.Event) {}).Stream().Write(text); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func TestAnExceptionIsQuotedWithItsPlaceInTheJobsOwnCode(t *testing.T) {
	events := parse(Settings{}, `Traceback (most recent call last):
  File "/home/u/train.py", line 6, in train
    batch = next(batches)
  File "/venv/lib/python3.11/site-packages/torch/utils/data/dataloader.py", line 701, in __next__
    raise StopIteration
StopIteration
`)
	if want := "StopIteration\n  File \"/home/u/train.py\", line 6, in train"; len(events) != 1 || events[0].Text != want {
		t.Errorf("got %+v, want %q", events, want)
	}
}
