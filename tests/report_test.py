"""`rankwatch report`, and what a stored report may and may not hold."""

import json
import re

import pytest

from tests.harness import FAULT, ROOT

STORED = ROOT / "tests/stored/version_1"


def test_prints_the_newest_report_as_text_and_json(space):
    space.run("false").finish(1)
    job = space.run("-n", 2, "--max-restarts", 1, FAULT, "NullRead", 1).finish(139)
    attempt_at = {
        (): 1,
        ("rankwatch-logs",): 1,
        ("rankwatch-logs/latest",): 1,
        ("rankwatch-logs/latest/attempt_0",): 0,
        ("rankwatch-logs/latest/attempt_0/report.json",): 0,
    }
    for place, attempt in attempt_at.items():
        assert space.rankwatch("report", *place).finish(0).stdout == job.full_report(attempt)
        printed = space.rankwatch("report", *place, "--format", "json").finish(0).stdout
        assert json.loads(printed) == job.report(attempt)
    report = job.report()
    assert report["format_version"] == 1
    assert report["verdict"].keys() >= {"kind", "ranks", "summary", "evidence", "advice"}


def test_the_short_report_names_the_page_and_markdown_has_the_answer(space):
    job = space.run("-n", 2, FAULT, "NullRead", 1).finish(139)
    (path,) = re.findall(r"full report: (.*/report.html)\n", job.stderr)
    page = space.rankwatch("report", "--format", "html").finish(0).stdout
    assert page == (space.folder / path).read_text()
    markdown = space.rankwatch("report", "--format", "markdown").finish(0).stdout
    assert markdown.startswith("### rankwatch: `CRASH`, rank 1\n")
    for text in (page, markdown):
        for fact in ("rank 1 crashed at step 101", "faults::ReadNull()", "WaitForThe", "Linux"):
            assert fact in text


def test_a_later_success_does_not_hide_the_last_failure(space):
    space.run("sh", "-c", "exit 4").finish(4)
    space.run("true").finish(0)
    assert "exited with code 4" in space.rankwatch("report").finish(0).stdout


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (None, "no failure report under"),
        (b"", "damaged or not a rankwatch report"),
        (b'{"format_version": 1, "verd', "damaged or not a rankwatch report"),
        (b'{"format_version": 2, "verdict": {}}', "upgrade rankwatch"),
        (b"[" * 100_000, "damaged or not a rankwatch report"),
    ],
    ids=["absent", "empty", "truncated", "newer", "nested"],
)
def test_says_why_it_cannot_print_one(space, contents, message):
    if contents is not None:
        (space.folder / "report.json").write_bytes(contents)
    job = space.rankwatch("report", ".").finish(1)
    assert message in job.stderr
    assert job.stdout == ""


def test_an_unknown_format_is_wrong_usage(space):
    assert (
        "{text,json,markdown,html}" in space.rankwatch("report", "--format", "pdf").finish(2).stderr
    )


def test_secrets_stay_out_of_the_report(space):
    script = space.script("""
        print("token", os.environ["HF_TOKEN"], sys.argv, file=sys.stderr)
        print("connecting to postgres://user:in-the-url@db/x", file=sys.stderr)
        sys.exit(1)
    """)
    words = ["--api-key", "in-a-flag", "--db_password=in-a-value", "--max-tokens", "123456"]
    job = space.run("-r", 3, script, *words, env={"HF_TOKEN": "in-a-variable"}).finish(1)
    stored = job.full_report() + json.dumps(job.report()) + json.dumps(job.events()) + job.stderr
    assert "in-a-" not in stored
    assert "in-the-url" not in stored
    assert "--api-key '[redacted]' '--db_password=[redacted]' --max-tokens 123456" in stored


def test_a_ranks_text_cannot_command_the_terminal(space):
    script = space.script(r"""
        open("/proc/self/comm", "wb").write(b"\x1b[2J\xff")
        os.write(2, b"\x1b]0;title\x07 \xff\n")
        sys.exit(1)
    """)
    job = space.run("-r", 3, script, "\x1b[31m").finish(1)
    assert r"| \x1b]0;title\x07 \xff" in job.stderr
    assert "\x1b" not in job.stderr + job.full_report()
    for name in ("markdown", "html"):
        text = space.rankwatch("report", "--format", name).finish(0).stdout
        assert r"\x1b]0;title\x07 \xff" in text
        assert "\x1b" not in text


def test_a_run_folder_of_format_version_1_opens_whole(space):
    stored = json.loads((STORED / "attempt_0/report.json").read_text())
    printed = json.loads(space.rankwatch("report", STORED, "--format", "json").finish(0).stdout)

    def assert_kept(old, new):
        if isinstance(old, dict):
            for key, value in old.items():
                assert_kept(value, new[key])
        elif isinstance(old, list):
            for pair in zip(old, new, strict=True):
                assert_kept(*pair)
        else:
            assert old == new

    assert_kept(stored, printed)
    text = space.rankwatch("report", STORED).finish(0).stdout
    assert text.startswith("rankwatch: rank 2 crashed at step 101: SIGSEGV, read of null pointer")
    assert "#0 Embedding::UpdateRow(long)" in text
