"""Usage: train_paddle.py parallel|fleet"""

import sys

import paddle
import paddle.distributed as dist
import problem
from paddle.distributed import fleet

uses_fleet = sys.argv[1] == "fleet"
if uses_fleet:
    fleet.init(is_collective=True)
    assert fleet.worker_num() == dist.get_world_size()
else:
    dist.init_parallel_env()
inputs, targets = map(paddle.to_tensor, problem.rows_of(dist.get_rank()))
zeros = paddle.nn.initializer.Constant(0)
layer = paddle.nn.Linear(problem.FEATURES, 1, weight_attr=zeros, bias_attr=False)
optimizer = paddle.optimizer.SGD(problem.RATE, layer.parameters())
if uses_fleet:
    model, optimizer = fleet.distributed_model(layer), fleet.distributed_optimizer(optimizer)
else:
    model = paddle.DataParallel(layer)
for _ in range(problem.STEPS):
    optimizer.clear_grad()
    paddle.nn.functional.mse_loss(model(inputs), targets).backward()
    optimizer.step()
problem.report(dist.get_rank(), layer.weight)
