import pytest

pytest.register_assert_rewrite("tests.runtime.backends")

from tests.runtime.backends import Backend  # noqa: E402


@pytest.fixture
def backend(request, space):
    backend = Backend(request.param, space)
    yield backend
    backend.check_log()
