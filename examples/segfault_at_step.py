"""Runs an unmodified PyTorch script, and has one rank segfault after an optimizer step.

    rankwatch run -n 4 examples/segfault_at_step.py 2 100 examples/fashion_mnist_ddp.py

Only the first attempt crashes, so that a restart can be watched too.
"""

import argparse
import ctypes
import itertools
import os
import runpy
import sys
import time

from torch.optim.optimizer import register_optimizer_step_post_hook


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("rank")
    parser.add_argument("step", type=int)
    parser.add_argument("command", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    steps = itertools.count(1)

    def after_step(*_: object) -> None:
        if next(steps) == arguments.step:
            print(f"segfault at {time.time():.6f}", flush=True)
            ctypes.string_at(0)

    if (os.environ["RANK"], os.environ["TORCHELASTIC_RESTART_COUNT"]) == (arguments.rank, "0"):
        register_optimizer_step_post_hook(after_step)
    sys.argv = arguments.command
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
