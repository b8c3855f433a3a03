"""Data parallelism, and jobs that fail or are stopped while they train."""

import re
import signal

import pytest

from tests.backends import assert_drained, on
from tests.harness import wait_until
from tests.training.runs import (
    SMALL,
    TRAIN,
    alone,
    checkpoint,
    largest_difference,
    names_in,
    read_tensors,
)

MODELS = pytest.mark.parametrize("model", ["cnn", "embedding"])


@on("shm", "ucc", "nccl")
@MODELS
def test_a_job_with_a_fault_ends_with_the_same_bytes_as_one_without(backend, model):
    words = [TRAIN, model, "--steps", 16, *SMALL]
    backend.run(2, *words, "--output", "clean").finish(0)
    fault = ["--inject", "segv:rank=1,step=11", "--max-restarts", 1]
    saving = ["--checkpoint-dir", "saved", "--checkpoint-every", 5]
    job = backend.run(2, *fault, *words, *saving, "--output", "faulty").finish(0)
    assert job.verdict() == ("CRASH", [1])
    assert "resumed from step 10\n" in job.stdout
    assert (job.folder / "faulty").read_bytes() == (job.folder / "clean").read_bytes()
    assert names_in(job.folder / "saved")[-1] == checkpoint(16)


@on("shm")
def test_the_cnn_learns_and_says_how_it_goes(backend):
    output = backend.run(4, TRAIN, "cnn").finish(0).stdout
    assert "generated data" in output
    losses = re.findall(r"(?m)^step \d+/70  loss (\S+)  \d+ samples/s  \d+ s left$", output)
    assert float(losses[0]) > 2 > float(losses[-1])
    assert re.search(
        r"ms a step +data +forward +backward +waiting +optimizer +checkpoint\n"
        r"(rank \d( +[\d.]+){6}\n){4}",
        output,
    )
    assert float(re.search(r"test accuracy (.*)%", output)[1]) > 95


@on("shm")
def test_word_vectors_learn_which_words_belong_together(backend):
    output = backend.run(3, TRAIN, "embedding", "--steps", 150).finish(0).stdout
    rows = [
        re.findall(r"t(\d+)w", line) for line in output.split("nearest words:\n")[1].splitlines()
    ]
    assert [(len(topics), len(set(topics))) for topics in rows] == [(6, 1)] * 5


@on("shm")
@pytest.mark.parametrize("words", [["cnn", "--optimizer", "sgd"], ["embedding"]])
def test_any_number_of_ranks_computes_the_same_steps_even_with_empty_shards(backend, words):
    words = [*words, "--batch-size", 3, "--steps", 4]
    alone(backend.space, *words, "--output", "one").finish(0)
    job = backend.run(5, TRAIN, *words, "--output", "five").finish(0)
    assert largest_difference(job.folder / "one", job.folder / "five") < 1e-5
    alone(backend.space, *words, "--seed", 1, "--output", "other").finish(0)
    assert largest_difference(job.folder / "one", job.folder / "other") > 1e-2


@on("shm")
def test_f3_sparse_gradients_move_only_the_rows_that_were_touched(backend):
    fault = ["--inject", "kill:rank=1,step=3"]
    job = backend.run(2, *fault, TRAIN, "embedding", "--batch-size", 4).finish(137)
    calls = job.rank(1)["runtime"]["collectives"]
    sizes = [int(call["bytes"]) for call in calls if call["operation"] != "broadcast"]
    assert 4 * 64 * 4 < max(sizes) <= 4 * 8 * 64 * 4


@on("shm")
def test_a_loss_that_is_not_finite_stops_the_job_and_is_never_saved(backend):
    saving = ["--checkpoint-dir", "saved", "--checkpoint-every", 1]
    job = backend.run(3, TRAIN, "cnn", "--batch-size", 1, "--learning-rate", 1e30, *saving).finish(
        1
    )
    assert job.verdict() == ("EXIT", [2])
    assert "rank 2 gave up at step 1: its loss is not finite" in job.stderr
    assert names_in(job.folder / "saved") == [checkpoint(1)]


@on("shm", "nccl")
def test_ranks_agree_on_a_step_and_save_on_a_warning_and_on_a_stop(backend):
    words = [TRAIN, "embedding", *SMALL, "--checkpoint-dir", "saved", "--checkpoint-every", 10**9]
    job = backend.run(4, *words, "--steps", 10**9)
    job.expect("step 1/")
    job.signal(signal.SIGUSR1)
    warned = int(job.expect(r"saving step (\d+) on request")[0])
    wait_until(
        lambda: max(names_in(job.folder / "saved"), default="") >= checkpoint(warned), "the save"
    )
    job.signal(signal.SIGTERM)
    job.finish(143)
    assert job.verdict() == ("STOPPED", [])
    stopped = int(re.search(r"stopped at step (\d+), which is saved", job.stdout)[1])
    assert stopped > warned

    resumed = backend.run(4, *words, "--steps", stopped + 3, "--output", "resumed").finish(0)
    assert f"resumed from step {stopped}\n" in resumed.stdout
    backend.run(4, TRAIN, "embedding", *SMALL, "--steps", stopped + 3, "--output", "clean").finish(
        0
    )
    assert (job.folder / "resumed").read_bytes() == (job.folder / "clean").read_bytes()


@on("shm")
def test_a_checkpoint_resumes_on_another_number_of_ranks(backend):
    words = [TRAIN, "cnn", "--optimizer", "sgd", *SMALL]
    backend.run(4, *words, "--steps", 3, "--checkpoint-dir", "saved").finish(0)
    job = backend.run(
        3, *words, "--steps", 6, "--checkpoint-dir", "saved", "--output", "moved"
    ).finish(0)
    backend.run(4, *words, "--steps", 6, "--output", "clean").finish(0)
    assert "resumed from step 3\n" in job.stdout
    assert largest_difference(job.folder / "moved", job.folder / "clean") < 1e-5
    assert list(
        read_tensors(job.folder / "saved" / checkpoint(6))[1]["trainer.sampler.position"]
    ) == [48]


@on("nccl-hosts")
def test_f1_a_job_is_killed_inside_a_convolutions_backward_pass(backend):
    if not backend.is_simulated:
        pytest.skip("only the simulator can hold a kernel")
    hosts = ["-n", 2, "--emulate-nodes", 2]
    job = backend.run(4, *hosts, TRAIN, "cnn", *SMALL, env={"SIMULATED_CUDNN_HOLDS_BACKWARD": 1})
    wait_until(lambda: len(backend.logged("running")) == 4, "all ranks to be in the backward pass")
    job.signal(signal.SIGTERM)
    job.finish(143)
    assert job.verdict() == ("STOPPED", [])
    assert "#0" not in job.stderr
    assert_drained(job, range(4))
    assert len(backend.logged("aborted")) == 4
    assert re.search(r"ranks 0-3 were waiting in all_reduce #\d+, at .*trainer.cc", job.stderr)
