import pytest

from fastc3po_envs import ENGINES


@pytest.fixture(params=ENGINES)
def engine(request):
    return request.param


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One process takes all tests of an engine's shared worlds, and so compiles each task once."""
    for item in items:
        if hasattr(item.module, "worlds_of"):
            parameters = item.callspec.params if hasattr(item, "callspec") else {}
            item.add_marker(pytest.mark.xdist_group(parameters.get("engine", "mjx")))
