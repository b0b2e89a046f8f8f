"""Trains with Lightning and its default bar until it is ended. From step 60 its loss is NaN, if it is told so."""

import sys
import time

import lightning
import torch
from lightning.pytorch.loggers import CSVLogger
from torch.utils.data import DataLoader


class Autoencoder(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(8, 8)

    def training_step(self, batch: torch.Tensor) -> torch.Tensor:
        time.sleep(0.1)
        loss = torch.nn.functional.mse_loss(self.layer(batch), batch)
        self.log("train_loss", loss * float("nan") if "nan" in sys.argv and self.global_step >= 60 else loss)
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.01)


logger = CSVLogger("logs") if "csv" in sys.argv else True
trainer = lightning.Trainer(max_epochs=1, logger=logger, log_every_n_steps=5)
trainer.fit(Autoencoder(), DataLoader(torch.randn(16000, 8), batch_size=8))
