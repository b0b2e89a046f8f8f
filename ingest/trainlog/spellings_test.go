package trainlog

import (
	"fmt"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// lastStep is "STEP LOSS" for the last step with a loss, or else the last step alone.
func lastStep(text string) (step string) {
	var withLoss string
	for _, e := range parse(Settings{}, text) {
		if loss, ok := e.Values.Get(event.Loss); ok {
			withLoss = fmt.Sprint(e.Step, " ", loss)
		} else if e.Type == event.TypeStep {
			step = fmt.Sprint(e.Step)
		}
	}
	if withLoss != "" {
		return withLoss
	}
	return step
}

func TestLossesInManySpellings(t *testing.T) {
	for _, c := range []struct{ header, line string }{
		{"", "[epoch: 1/9, iter: #/40] total: 0.#5"},
		{"", "iter # | rec: 0.2 | kl: 0.1 | total: 0.#5"},
		{"", "Epoch #: 2.1s/ep, [train, val]: [0.#5, 0.9]"},
		{"", "Epoch # (loss, acc) = (0.#5, 0.9)"},
		{"", "Epoch # train/val loss: 0.#5/0.9"},
		{"", "Epoch # loss/acc: 0.#5/0.9"},
		{"", "Epoch # loss (train/val): 0.#5 / 0.9"},
		{"", "Epoch #, MSE: 0.#5"},
		{"", "Epoch # RMSE 0.#5 val RMSE 0.9"},
		{"", "epoch # ELBO: 0.#5"},
		{"", "step # recon=0.#5 kld=0.01"},
		{"", "Iter #: L_total=0.#5 L_pde=0.1 L_bc=0.2"},
		{"", "iter # l_pix: 0.#5 lr: 0.001"},
		{"", "[#/20] errD: 0.9 errG: 0.#5"},
		{"", "Epoch # G: 0.#5 D: 0.9"},
		{"", "iteration #, error = 0.#5"},
		{"", "Iteration #: J = 0.#5"},
		{"", "Cost after iteration #: 0.#5"},
		{"", "Loss after epoch #: 0.#5"},
		{"", "Loss at step #: 0.#5"},
		{"", "Average loss for epoch # is 0.#5"},
		{"", "Epoch # training loss of 0.#5"},
		{"", "====> Epoch: # Average loss: 0.#5"},
		{"", "Epoch # - avg_train_loss: 0.#5  avg_val_loss: 0.9  time: 12s"},
		{"", "ep # trn_ls 0.#5 val_ls 0.9"},
		{"", "Epoch#: TrainLoss=0.#5 ValLoss=0.9"},
		{"", "('epoch', #, 'loss', 0.#5)"},
		{"", "Epoch # Loss tensor(0.#5, device='cuda:0', grad_fn=<MeanBackward0>)"},
		{"", "# [D loss: 0.9, acc.: 50.00%] [G loss: 0.#5]"},
		{"", "[#]\ttrain-logloss:0.#5\teval-logloss:0.9"},
		{"", "[#]\ttraining's l2: 0.#5\tvalid_1's l2: 0.9"},
		{"", "Época #, pérdida: 0.#5"},
		{"", "Epoche # Verlust: 0.#5"},
		{"", "Époque # perte : 0.#5"},
		{"", "epoch # 损失: 0.#5"},
		{"", "Epoch # | Train: 0.#5 | Val: 0.9"},
		{"", "step #: train 0.#5, val 0.9"},
		{"", "Epoch # criterion: 0.#5"},
		{"", "      1/30      3.1G      0.#5      1.2      0.9      41      640:  5%|=  | #/90 [00:0#<00:50, 1.00it/s]"},
		{"epoch     train_loss  valid_loss  accuracy  time", "#         0.#5    0.9    0.5  00:12"},
		{"  epoch    train_loss    valid_acc     dur\n-------  ------------  -----------  ------", "      #        0.#5       0.5  0.12"},
		{"epoch,loss,acc", "#,0.#5,0.9"},
		{"Epoch\tTraining Loss\tValidation Loss", "#\t0.#5\t0.9"},
		{"│ Epoch │ Train Loss │ Val Loss │", "│ # │ 0.#5 │ 0.9 │"},
		{"# step  loss  lr", "#  0.#5  0.001"},
		{"Iter   Cost   Time", "#   0.#5   1.2"},
		{"Epoch   Train MSE   Test MSE", "#   0.#5   0.9"},
		{"Step      Train loss    Test loss     Test metric", "#         [0.#5]    [0.9]    []"},
	} {
		if got := lastStep(c.header + "\n" + repeat(c.line, 1, 6, 1)); got != "6 0.65" {
			t.Errorf("%q: got %q", c.line, got)
		}
	}
}

func TestNumbersThatAreNoLoss(t *testing.T) {
	for _, line := range []string{
		"step # total: 0.#5s", "step # total: 0.#5 GB", "epoch # time: data 0.1, total: 0.#5", "step # memory used: 0.1, total: 0.#5", "total: 0.#5",
		"epoch # total: #", "Epoch # test MSE: 0.#5", "Validation: epoch # MSE: 0.#5", "Epoch # [val, test]: [0.#5, 0.9]", "MSE: 0.#5",
		"episode # reward: 0.1 total: 0.#5", "Step # kinetic: 0.1 potential: 0.2 total: 0.#5", "wandb: Run summary:\nwandb:  loss 0.#5",
	} {
		for _, e := range parse(Settings{}, repeat(line, 1, 6, 1)) {
			if loss, ok := e.Values.Get(event.Loss); ok {
				t.Errorf("%q: got a loss of %v", line, loss)
				break
			}
		}
	}
}

func TestProgressInManySpellings(t *testing.T) {
	for _, line := range []string{
		" Simulating batch #", "Processed # frames...", "Processing file #", "Finished chunk #", "Working on image #", "Solving case #",
		"Generated # samples so far", "Running simulation #", "Done with subject #", "Frame # of 50", "[#/50] rendering", "Completed # out of 50",
	} {
		if got := lastStep(repeat(line, 1, 15, 1)); got != "15" {
			t.Errorf("%q: got %q", line, got)
		}
	}
	for _, line := range []string{"Running on GPU #", "Created worker #", "Running rank #", "Loaded layer #"} {
		if got := lastStep(repeat(line, 1, 15, 1)); got != "" {
			t.Errorf("%q: got step %s", line, got)
		}
	}
}

func TestAGuessedLossMayBeNaN(t *testing.T) {
	if got := lastStep("iter 1 total: 2.5\niter 2 total: 2.4\niter 3 total: nan"); got != "3 NaN" {
		t.Errorf("got %q", got)
	}
}

func TestABarsLossOfNaNIsRead(t *testing.T) {
	const start = "\r10%|=| 1/9 [00:01<00:08, 1.00it/s, loss=2.5]\r20%|=| 2/9 [00:02<00:07, 1.00it/s, loss=2.4]"
	for _, end := range []string{
		"\r30%|=| 3/9 [00:03<00:06, 1.00it/s, loss=nan]",
		"\r30%|=| 3/9 [00:03<00:06, 1.00it/s, loss=2.4]\r30%|=| 3/9 [00:03<00:06, 1.00it/s, loss=nan]",
		"\r30%|=| 3/9 [00:03<00:06, 1.00it/s, loss=nan.0, lr=0.1]\r30%|=| 3/9 [00:03<00:06, 1.00it/s, loss=nan.0, lr=0.1]",
		"\r30%|=| 3/9 [00:03<00:06, 1.00it/s, loss=tensor(nan, device='cuda:0')]",
	} {
		if got := lastStep(start + end); got != "3 NaN" {
			t.Errorf("%q: got %q", end, got)
		}
	}
}
