"""A tiny DDP job, so that a restart is all overhead. It prints the time of its first step.

Usage: restart_ddp.py [RANK]. That rank segfaults in step 20 of the first attempt.
"""

import ctypes
import os
import sys
import time

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel


def main() -> None:
    attempt = os.environ["TORCHELASTIC_RESTART_COUNT"]
    dist.init_process_group("gloo")
    model = DistributedDataParallel(torch.nn.Linear(64, 64))
    optimizer = torch.optim.AdamW(model.parameters())
    for step in range(30):
        if (step, attempt, [os.environ["RANK"]]) == (20, "0", sys.argv[1:]):
            os.write(1, f"segfault at {time.time()}\n".encode())
            ctypes.string_at(0)
        optimizer.zero_grad()
        model(torch.randn(8, 64)).square().mean().backward()
        optimizer.step()
        if step == 0 and dist.get_rank() == 0:
            os.write(1, f"attempt {attempt} made a step at {time.time()}\n".encode())
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
