import problem
import torch
from accelerate import Accelerator

accelerator = Accelerator(cpu=True)
inputs, targets = map(torch.tensor, problem.rows_of(accelerator.process_index))
layer = torch.nn.Linear(problem.FEATURES, 1, bias=False)
torch.nn.init.zeros_(layer.weight)
model, optimizer = accelerator.prepare(layer, torch.optim.SGD(layer.parameters(), lr=problem.RATE))
for _ in range(problem.STEPS):
    optimizer.zero_grad()
    accelerator.backward(torch.nn.functional.mse_loss(model(inputs), targets))
    optimizer.step()
problem.report(accelerator.process_index, layer.weight)
accelerator.end_training()
