"""An ordinary Lightning script, which starts its own ranks. Rank 1 is slow in steps 30 to 59."""

import time

import lightning
import torch


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 8)

    def training_step(self, batch, _):
        until = time.thread_time() + 0.015
        while time.thread_time() < until:
            pass
        time.sleep(0.03 * (self.global_rank == 1 and 30 <= self.global_step < 60))
        return self.layer(batch).square().mean()

    def validation_step(self, batch, _):
        self.log("loss", self.layer(batch).square().mean(), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


loaders = [torch.utils.data.DataLoader(torch.ones(count, 8), 4) for count in (240, 32)]
trainer = lightning.Trainer(
    accelerator="cpu", devices=2, strategy="ddp", max_epochs=3, enable_progress_bar=False
)
trainer.fit(Model(), *loaders)
