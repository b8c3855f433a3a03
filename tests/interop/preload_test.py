"""--preload with the real PyTorch."""

import os
import re
from pathlib import Path

from tests.harness import assert_in_order, proc_file, python_calls, shared_memory_names

INTEROP = Path(os.environ["RANKWATCH_INTEROP_PREFIX"])
ACTIVE = {"PATH": f"{INTEROP}/bin:/usr/bin:/bin"}


def test_a_warm_ddp_job_crashes_restarts_and_loads_data_in_workers(space):
    script = space.script("""
        was_preloaded = "torch._dynamo" in sys.modules
        import ctypes, random, numpy, rankwatch, torch, torch.distributed as dist
        from torch.utils.data import DataLoader

        class Squares(torch.utils.data.Dataset):
            def __len__(self): return 8
            def __getitem__(self, i): return torch.full([4], float(i * i))

        def main():
            assert was_preloaded
            for number in random.random(), numpy.random.rand(), torch.rand(1, dtype=float).item():
                print("drew", number)
            dist.init_process_group("gloo")
            model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
            optimizer = torch.optim.AdamW(model.parameters())
            method = "spawn" if (rank, attempt) == (1, 1) else "fork"
            loader = DataLoader(Squares(), num_workers=1, multiprocessing_context=method)
            total = 0
            for step, batch in enumerate(loader):
                rankwatch.step(step)
                model(batch).sum().backward()
                optimizer.step()
                total += int(batch[0, 0])
            print(method, total)
            dist.destroy_process_group()

        if __name__ == "__main__": main()
    """)
    flags = [
        "--preload",
        "torch,numpy.random",
        "--max-restarts",
        1,
        "--inject",
        "segv:rank=1,step=5",
    ]
    job = space.run("-n", 2, *flags, script, env=ACTIVE)
    job.finish(0)
    assert job.verdict() == ("CRASH", [1])
    thread = job.rank(1)["process"]["threads"][0]
    assert python_calls(thread)[-3:] == ["step", "main", "<module>"]
    assert_in_order(thread, "ffi_call", "Py_BytesMain")
    assert len(set(re.findall(r"drew (\S+)", job.stdout))) == 12
    assert sorted(re.findall(r"(fork|spawn) 140", job.stdout)) == ["fork", "spawn"]


def test_thread_pools_work_in_a_warm_rank_and_leave_no_file(space):
    script = space.script("""
        assert "torch" in sys.modules
        open("pid", "w").write(str(os.getpid()))
        import numpy, torch
        print(torch.get_num_threads(), int(torch.ones(512, 512).abs().sum()))
        print(int((numpy.ones((512, 512)) @ numpy.ones((512, 512)))[0, 0]))
    """)
    older = shared_memory_names()  # Their makers' pids may be reused.
    job = space.run("--preload", "torch", script, env=ACTIVE | {"OMP_NUM_THREADS": 2})
    assert job.finish(0).stdout == f"2 {512 * 512}\n512\n"
    # The server, and all that it forked, have pids between these.
    pids = range(job.pid, int((space.folder / "pid").read_text()) + 1)
    names = " ".join(shared_memory_names() - older)
    left = [int(pid) for pid in re.findall(r"__KMP_\D+(\d+)", names)]
    assert not [pid for pid in left if pid in pids and not proc_file(pid, "stat")]
