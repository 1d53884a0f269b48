"""What a CPU can tell of CUDA graphs: whether work reads back, and whether it can be replayed."""

from collections import Counter
from functools import partial
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from fastc3po_envs.lite.backend.cpu import Cpu

aten = torch.ops.aten


class HostTraffic(TorchFunctionMode):
    """Counts the calls that would make the host wait for a GPU, or copy to it."""

    def __init__(self):
        super().__init__()
        self.calls = Counter()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function.__name__ in ("tolist", "numpy", "cpu", "__array__"):  # these dispatch nothing
            self.calls[function.__name__] += 1
        with _DispatchedTraffic(self.calls):
            return function(*args, **kwargs or {})


class _DispatchedTraffic(TorchDispatchMode):
    def __init__(self, calls):
        super().__init__()
        self.calls = calls

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
        waits = operation is aten.lift_fresh.default or bool(tags & set(operation.tags))
        if operation.overloadpacket in (aten.index, aten.index_put, aten.index_put_):
            waits = any(each is not None and each.dtype == torch.bool for each in args[1])
        if waits:
            self.calls[operation.overloadpacket.__name__] += 1
        return operation(*args, **kwargs or {})


def record(function, generator):
    """For `capture.record`. As in a graph, a replay has the same numbers and the same addresses."""
    tape, launch = [], Cpu.launch

    def rerun(operation, args, kwargs, results):
        fresh = tree_leaves(operation(*args, **kwargs))
        for old, new in zip(tree_leaves(results), fresh, strict=True):
            if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                old.data.copy_(new)

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            result = operation(*args, **kwargs or {})
            if torch.Tag.inplace_view not in operation.tags:  # those launch nothing
                as_they_are = tree_map_only(torch.Tensor, aten.alias, (args, kwargs or {}, result))
                tape.append(partial(rerun, operation, *as_they_are))
            return result

    def taped_launch(*arguments):
        tape.append(partial(launch, *arguments))
        launch(*arguments)

    @torch.no_grad()
    def replay():
        for each in tape:
            each()

    with mock.patch.object(Cpu, "launch", taped_launch), Recorder():
        return replay, function()
