"""Trains with Lightning for three epochs of 20 batches, with validation and its default bar."""

import sys

import lightning
import torch
from lightning.pytorch.callbacks import TQDMProgressBar
from pace import Pace
from torch.utils.data import DataLoader

pace = Pace(0.3)


class Autoencoder(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(8, 8)

    def training_step(self, batch: torch.Tensor) -> torch.Tensor:
        pace.wait()
        loss = torch.nn.functional.mse_loss(self.layer(batch), batch)
        self.log("train_loss", loss, prog_bar=True)
        return loss

    def validation_step(self, batch: torch.Tensor) -> None:
        pace.wait()
        self.log("val_loss", torch.nn.functional.mse_loss(self.layer(batch), batch), prog_bar=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.1)


torch.manual_seed(0)
# The default bar is rich's where that is installed, as it is here, and otherwise tqdm's.
callbacks = [TQDMProgressBar()] if sys.argv[1:] == ["tqdm"] else []
lightning.Trainer(max_epochs=3, callbacks=callbacks).fit(
    Autoencoder(), DataLoader(torch.randn(160, 8), batch_size=8), DataLoader(torch.randn(40, 8), batch_size=8)
)
