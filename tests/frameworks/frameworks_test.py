"""Programs that know nothing of rankwatch train together under it, on CPUs."""

import json
import os
import re

import pytest

from tests.frameworks import problem
from tests.harness import ROOT
from tests.schedulers.island import Island

PYTHON = os.environ["RANKWATCH_FRAMEWORKS_PREFIX"] + "/bin/python"
ENV = {"PYTHON_EXEC": PYTHON, "HF_HUB_OFFLINE": 1, "HF_HUB_DISABLE_TELEMETRY": 1}
# The launcher's flags, the program and its arguments.
PROGRAMS = {
    "ddp": ([], "train_torch.py", ["ddp"]),
    "fsdp": ([], "train_torch.py", ["fsdp"]),
    "lightning": ([], "train_lightning.py", []),
    "accelerate": ([], "train_accelerate.py", []),
    "paddle": ([], "train_paddle.py", ["parallel"]),
    "fleet": ([], "train_paddle.py", ["fleet"]),
    "jax": (["--jax"], "train_jax.py", []),
}


def words_for(name, ranks):
    flags, program, arguments = PROGRAMS[name]
    path = ROOT / "tests/frameworks" / program
    return ["rankwatch", "run", "-n", ranks, *flags, path, *arguments]


def assert_trained_together(launchers, world_size):
    output = "".join(launcher.finish(0).stdout for launcher in launchers)
    results = sorted(map(json.loads, re.findall(r"(?m)^result (.*)", output)))
    expected = pytest.approx(problem.solve_alone(world_size), abs=1e-5)
    assert results == [[rank, expected] for rank in range(world_size)]
    assert problem.solve_alone(1) != expected


# On an island, since Paddle and JAX listen on the address of the host's name.
@pytest.mark.parametrize("name", PROGRAMS)
def test_on_one_node(space, name):
    assert_trained_together([Island(space).command(*words_for(name, 2), env=ENV)], 2)


@pytest.mark.parametrize("name", PROGRAMS)
def test_on_two_nodes_that_have_the_variables_of_srun(space, name):
    island = Island(space, "node1", "node2")
    step = {"JOB_ID": 5, "STEP_ID": 0, "STEP_NODELIST": "node[1-2]", "JOB_NAME": "train"}
    step |= {"STEP_NUM_TASKS": 2, "NTASKS": 2, "NTASKS_PER_NODE": 1, "NNODES": 2, "LOCALID": 0}
    # With more than two ranks, Fleet's second Gloo group fails at times, under any launcher.
    ranks = 1 if name == "fleet" else 2
    launchers = []
    for node in range(2):
        task = step | {"NODEID": node, "PROCID": node}
        env = ENV | {f"SLURM_{key}": value for key, value in task.items()}
        launchers.append(island.command(*words_for(name, ranks), env=env))
    assert_trained_together(launchers, 2 * ranks)


CRASH_IN_BACKWARD = """
    import ctypes, paddle

    class Faulty(paddle.autograd.PyLayer):
        forward = staticmethod(lambda context, x: x * 2)
        backward = staticmethod(lambda context, gradient: ctypes.string_at(0))

    Faulty.apply(paddle.to_tensor([1.0], stop_gradient=False)).sum().backward()
"""


def test_a_crash_is_captured_behind_paddles_handler_and_explained_from_its_log(space):
    script = space.script(CRASH_IN_BACKWARD)
    job = Island(space).command("rankwatch", "run", script, env=ENV).finish(139)
    assert job.verdict() == ("CRASH", [0])
    assert re.search(r"(?s)<lambda>.*← your code.*egr::RunBackward", job.stderr)

    (space.folder / "paddle.log").write_text(job.stdout)
    explained = space.rankwatch("explain", "paddle.log").finish(0).stdout
    assert re.match(
        r"rankwatch: pid \d+ crashed: SIGSEGV, write or read of null pointer", explained
    )
    assert re.search(r"(?s)#0 egr::GradNodePyLayer.*#1 egr::RunBackward", explained)


def test_preloaded_frameworks_stay_warm_and_know_their_rank(space):
    (space.folder / "settings.py").write_text(
        "import pydantic_settings\nclass S(pydantic_settings.BaseSettings): rate: int = 1\nS()"
    )
    script = space.script("""
        assert "lightning" in sys.modules
        import lightning, torchmetrics
        assert lightning.pytorch.utilities.rank_zero_only.rank == rank
        assert torchmetrics.utilities.prints.rank_zero_only.rank == rank
    """)
    preload = "torch,lightning,pytorch_lightning,accelerate,settings"
    job = space.run("-n", 2, "--preload", preload, script, env=ENV).finish(0)
    assert "cold, since" not in job.stderr


@pytest.mark.parametrize(
    "source",
    [
        "import pydantic_settings\nclass S(pydantic_settings.BaseSettings): local_rank: int\n"
        "try: found = S().local_rank\nexcept ValueError: found = 0",
        "from lightning_fabric.utilities import rank_zero_only\n"
        "found = rank_zero_only(lambda: 0, default=1)()",
    ],
    ids=["pydantic", "lightning"],
)
def test_a_preloaded_module_that_asks_a_framework_for_the_rank_starts_cold(space, source):
    (space.folder / "asks.py").write_text(source)
    script = space.script("import asks; assert asks.found == rank")
    job = space.run("-n", 2, "--preload", "asks", script, env=ENV).finish(0)
    assert "RANK, which differs between ranks or attempts (in asks)" in job.stderr
