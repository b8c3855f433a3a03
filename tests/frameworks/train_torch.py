"""Usage: train_torch.py ddp|fsdp"""

import sys

import problem
import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard

dist.init_process_group("gloo")
inputs, targets = map(torch.tensor, problem.rows_of(dist.get_rank()))
layer = torch.nn.Linear(problem.FEATURES, 1, bias=False)
torch.nn.init.zeros_(layer.weight)
sharded = sys.argv[1] == "fsdp"
model = fully_shard(layer) if sharded else torch.nn.parallel.DistributedDataParallel(layer)
optimizer = torch.optim.SGD(model.parameters(), lr=problem.RATE)
for _ in range(problem.STEPS):
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(inputs), targets).backward()
    optimizer.step()
problem.report(dist.get_rank(), layer.weight.full_tensor() if sharded else layer.weight)
dist.destroy_process_group()
