import importlib
import pickle

import pytest
import torch
import transformers

import jobwatch


class Model(torch.nn.Module):
    """Has a loss of 2 in training, until it turns NaN, and of 100 in evaluation."""

    def __init__(self):
        super().__init__()
        self.weight, self.batches = torch.nn.Parameter(torch.ones(1)), 0

    def forward(self, labels):
        self.batches += self.training
        level = 100 if not self.training else 2 if self.batches <= 10 else float("nan")
        return {"loss": (self.weight - self.weight.detach()).sum() + level}


@pytest.fixture
def process_group(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("gloo", init_method=f"file://{tmp_path}/store", rank=0, world_size=1)
    yield
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


def test_hugging_face_gives_each_steps_loss_with_nan_unfiltered(service, tmp_path, warnings):
    arguments = transformers.TrainingArguments(
        str(tmp_path),
        max_steps=6,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=2,
        eval_strategy="steps",
        eval_steps=2,
        save_steps=3,
        use_cpu=True,
        report_to=[],
    )
    data = [{"labels": torch.zeros(1)}] * 8
    run = jobwatch.init()
    run.rule("overfit", "eval_loss > 2 * loss")
    run.instrument(transformers.Trainer(Model(), arguments, train_dataset=data, eval_dataset=data)).train()
    run.finish()
    assert service.progress("metrics") == [{"values": {"eval_loss": 100}}] * 3
    assert service.values("loss") == [2, 2, 2, 2, 2, "NaN"]
    assert service.values("grad_norm")[:5] == [1] * 5
    assert all(service.values("data_wait_seconds")[1:])
    long_phases = [phase for phase in service.phases() if phase != "train"]
    assert long_phases == ["eval", "checkpoint", "eval", "eval", "checkpoint", "done"]
    assert service.bodies("Report")[-1]["plannedSteps"] == 6
    assert warnings() == []


def test_hugging_face_on_two_ranks_times_allreduce(service, script):
    result = script("""
        import os, torch, jobwatch
        from transformers import Trainer, TrainingArguments

        class Model(torch.nn.Linear):
            def forward(self, labels):
                return {"loss": super().forward(labels).sum()}

        def main(rank):
            os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
            os.environ.update(MASTER_ADDR="127.0.0.1", OMP_NUM_THREADS="1")
            torch.distributed.init_process_group("gloo", init_method=f"file://{__file__}s", rank=rank, world_size=2)
            arguments = TrainingArguments("out", max_steps=4, use_cpu=True, report_to=[], save_strategy="no")
            trainer = Trainer(Model(1, 1), arguments, train_dataset=[{"labels": torch.ones(1)}] * 64)
            jobwatch.init().instrument(trainer).train()
            jobwatch.init().finish()

        torch.multiprocessing.start_processes(main, nprocs=2, start_method="fork")
    """)
    assert "jobwatch:" not in result.stderr
    for rank in (0, 1):
        for name in ("allreduce_seconds", "compute_seconds"):
            assert [seconds is not None for seconds in service.values(name, rank)] == [False, True, True, True]


@pytest.mark.parametrize(("package", "distributed"), [("lightning", True), ("pytorch_lightning", False)])
def test_lightning_gives_each_optimizer_steps_loss(service, tmp_path, warnings, request, package, distributed):
    lightning = importlib.import_module(package)
    if distributed:
        request.getfixturevalue("process_group")

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Model()

        def training_step(self, batch):
            return self.model(batch)["loss"]

        def validation_step(self, batch):
            self.log("val/loss", self.training_step(batch), batch_size=1)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    run = jobwatch.init()
    trainer = lightning.Trainer(
        default_root_dir=tmp_path,
        max_epochs=2,
        accumulate_grad_batches=2,
        strategy="ddp" if distributed else "auto",
        devices=1,
        logger=False,
        enable_progress_bar=False,
    )
    run.instrument(trainer)
    assert type(pickle.loads(pickle.dumps(trainer.callbacks[-1]))).__name__ == "JobwatchCallback"
    loader = torch.utils.data.DataLoader(range(6))
    run.rule("val_nan", "isnan(val_loss)")
    trainer.fit(Module(), loader, loader)
    run.finish()
    assert service.progress("metrics") == [{"values": {"val/loss": 100}}] * 2
    assert service.values("loss") == [2, 2, 2, 2, 2, "NaN"]
    assert all(service.values("data_wait_seconds")[1:])
    assert all(service.values("allreduce_seconds")[1:]) == distributed
    long_phases = [phase for phase in service.phases() if phase != "train"]
    assert long_phases[-4:] == ["checkpoint", "eval", "checkpoint", "done"]
    assert warnings() == []
