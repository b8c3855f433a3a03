"""debug.log tells a developer what the launcher did, and why."""

import re
import tarfile

from tests.harness import FAULT, ROOT

TRAIN = ROOT / "dist/bin/rankwatch-train"


def test_it_follows_a_crash_from_the_first_message_to_the_rule(space):
    job = space.run("-n", 2, FAULT, "NullRead", 1).finish(139)
    steps = [
        "to the coordinator: join",
        "to the coordinator: failure .*rank 1 crashed",
        "attempt 0: capturing",
        "the helper for capture has finished",
        "attempt 0: tearing down",
        "SIGTERM to the rank",
        "attempt 0: ended",
        'verdict CRASH by rule "crash", status 139',
        "exiting with status 139",
    ]
    log = (job.run_folder / "debug.log").read_text()
    assert re.search(".*".join(steps), log, re.DOTALL), log


def test_a_higher_level_keeps_the_missed_deadline_alone(space):
    script = space.script("""
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        (touch("up"), signal.pause()) if rank == 0 else (await_file("up"), sys.exit(1))
    """)
    flags = ["-n", 2, "--shutdown-timeout", "50ms"]
    job = space.run(*flags, script, env={"RANKWATCH_LOG_LEVEL": "warning"}).finish(1)
    (line,) = (job.run_folder / "debug.log").read_text().splitlines()
    assert line.endswith("warning: missed deadline: rank 0 outlived the grace period")


def test_off_writes_no_file_and_an_unknown_level_gets_a_warning(space):
    job = space.run("true", env={"RANKWATCH_LOG_LEVEL": "off"}).finish(0)
    assert not (job.run_folder / "debug.log").exists()
    job = space.run("true", env={"RANKWATCH_LOG_LEVEL": "loud"}).finish(0)
    assert "RANKWATCH_LOG_LEVEL is ignored: it takes trace, debug" in job.stderr
    assert (job.run_folder / "debug.log").stat().st_size > 0


def test_a_bundle_has_each_nodes_log_without_secrets(space):
    secret = "Sup3rSecretValue123"
    job = space.run("--emulate-nodes", 2, "false", env={"MY_TOKEN": secret}).finish(1)
    with (job.run_folder / "node_1/debug.log").open("a") as log:
        log.write(f"the helper wrote: {secret}\n")
    space.rankwatch("bundle", "-o", "b.tgz").finish(0)
    with tarfile.open(space.folder / "b.tgz") as bundle:
        logs = [bundle.extractfile(f"rankwatch-bundle/node_{n}/debug.log").read() for n in (0, 1)]
    assert b"from node 1: " in logs[0]
    assert b"the helper wrote" in logs[1]
    assert secret.encode() not in logs[1]


def test_a_rank_that_links_the_runtime_logs_only_if_asked(space):
    words = ["-n", 2, "--inject", "kill:rank=1,step=5", TRAIN, "embedding"]
    assert not list(space.run(*words).finish(137).run_folder.glob("attempt_0/*/debug.log"))
    job = space.run(*words, env={"RANKWATCH_LOG_LEVEL": "info"}).finish(137)
    log = (job.run_folder / "attempt_0/0/debug.log").read_text()
    assert re.search("(?s)joining as rank 0 of 2.*aborting: rank 1 was killed.*drained", log), log
