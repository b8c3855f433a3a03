"""Lets a training script tell `rankwatch run` how it is doing, and hear when it should stop.

    for step in range(first, total):
        rankwatch.step(step)
        train_one_batch()
        if rankwatch.should_stop():
            with rankwatch.quiet(600):
                save_checkpoint()
            sys.exit()
    rankwatch.done()

Outside the launcher, none of this has any effect. See docs/python.md.
"""

from ._progress import done, quiet, step
from ._stop import should_stop

__all__ = ["done", "quiet", "should_stop", "step"]
