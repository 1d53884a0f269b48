import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One process takes every test that uses the shared worlds, and so compiles each task once."""
    for item in items:
        if hasattr(item.module, "worlds_of"):
            item.add_marker(pytest.mark.xdist_group("worlds"))
