"""Each file here defines one `ALGORITHM`, and is named as `--algo` spells it."""

from importlib import import_module

from fastc3po.learning.algorithm import Algorithm


def find_algorithm(name: str) -> Algorithm:
    return import_module(f"{__name__}.{name.replace('-', '_')}").ALGORITHM
