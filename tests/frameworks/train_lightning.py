import os

import lightning
import problem
import torch


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weights = torch.nn.Parameter(torch.zeros(problem.FEATURES, 1))

    def train_dataloader(self):
        return iter([tuple(map(torch.tensor, problem.rows_of(self.global_rank)))] * problem.STEPS)

    def training_step(self, batch):
        return torch.nn.functional.mse_loss(batch[0] @ self.weights, batch[1])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=problem.RATE)


model = Regression()
trainer = lightning.Trainer(
    accelerator="cpu",
    strategy="ddp",
    devices=int(os.environ["LOCAL_WORLD_SIZE"]),
    num_nodes=int(os.environ["GROUP_WORLD_SIZE"]),
    max_epochs=1,
    barebones=True,
)
trainer.fit(model)
problem.report(trainer.global_rank, model.weights)
