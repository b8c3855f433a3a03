"""pip builds rankwatch. That runs Bazel, so .ci/full calls this with pytest, in the checkout."""

import shutil
import subprocess
import sys

import pytest

from tests.harness import ROOT
from tests.packaging.checks import check_installation, make_virtualenv, pip


def source_distribution(clone):
    code = "from tools.packaging import backend; backend.build_sdist('.')"
    subprocess.run([sys.executable, "-B", "-c", code], cwd=clone, check=True)
    (archive,) = clone.glob("rankwatch-*.tar.gz")
    return archive


@pytest.mark.parametrize(
    "source",
    [lambda clone: clone, lambda clone: f"git+file://{clone}", source_distribution],
    ids=["folder", "git", "sdist"],
)
def test_pip_installs_from(space, source):
    subprocess.run(["git", "clone", "--quiet", ROOT, clone := space.folder / "clone"], check=True)
    virtualenv = make_virtualenv(space.folder / "virtualenv")
    pip(virtualenv, "install", "--no-index", "--no-cache-dir", source(clone))
    shutil.rmtree(clone)
    check_installation(space, virtualenv)
