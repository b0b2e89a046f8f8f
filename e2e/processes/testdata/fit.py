"""Lightning's own launcher, with two ranks. Rank 0 polls for a file that never comes."""

import os
import time

import lightning
import torch


class Model(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, batch: torch.Tensor) -> torch.Tensor:
        while self.global_rank == 0 and self.global_step == 2 and not os.path.exists("never"):
            time.sleep(0.2)  # stuck
        return self.layer(batch).sum()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.1)


trainer = lightning.Trainer(
    accelerator="cpu", devices=2, strategy="ddp", max_epochs=1, logger=False, enable_checkpointing=False
)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(100, 1)))
