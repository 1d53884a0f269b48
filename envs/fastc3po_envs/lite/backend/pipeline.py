"""A shorter way through Numba's compiler for a CPU. Only this and `native` use its internals.

Numba optimises each function with all that it calls, so the innermost are optimised a dozen times,
and `lite` would take four times as long to compile. Here a function is only translated, and the
kernel is optimised once, as a whole. Numba's own cache misses changes to the functions that a
kernel calls, and fails on a damaged file, so ours keeps the result.
"""

import gc
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import llvmlite.binding as llvm
from numba.core import (
    codegen,
    compiler,
    compiler_machinery,
    config,
    ir,
    registry,
    serialize,
    typed_passes,
    types,
    untyped_passes,
)
from numba.core.compiler_lock import global_compiler_lock

from fastc3po_envs import cache

_OPTIONS = {"nopython": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_LIBRARIES = ("numba", "llvmlite", "numpy")


@compiler_machinery.register_pass(mutates_CFG=False, analysis_only=False)
class _UnsignedIndices(compiler_machinery.FunctionPass):
    """No index in `lite` is negative, but Numba would test each for counting from the end."""

    _name = "lite_unsigned_indices"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for node, call in [*state.calltypes.items()]:
            is_indexing = isinstance(node, ir.SetItem) or getattr(node, "op", "") == "getitem"
            if is_indexing and call and isinstance(call.args[0], types.Array):
                array, index, *value = call.args
                del state.calltypes[node]
                state.calltypes[node] = call.replace(args=(array, _unsigned(index), *value))
        return True


def _unsigned(index: Any) -> Any:
    if isinstance(index, types.containers.BaseTuple):
        return types.containers.Tuple([*map(_unsigned, index)])
    return types.uintp if isinstance(index, types.Integer) else index


_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    untyped_passes.GenericRewrites,
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    _UnsignedIndices,
    typed_passes.IRLegalization,
    typed_passes.NativeLowering,
    typed_passes.NoPythonBackend,
)


def inner_function(function: Callable[..., Any], **options: Any) -> Any:
    """`function`, for compiled code to call."""
    if config.DISABLE_JIT:
        return function
    options = _OPTIONS | options | {"no_cpython_wrapper": True}
    return _InnerFunction(function, {}, options, _InnerPipeline)


@global_compiler_lock
def load_kernel(function: Callable[..., Any], signature: tuple[Any, ...]) -> Any:
    """`function`, for Python to call with these types. It runs without the interpreter's lock."""
    if config.DISABLE_JIT:
        return function
    kernel = registry.CPUDispatcher(function, {}, _OPTIONS | {"nogil": True}, _KernelPipeline)
    machine = (kernel.targetctx.codegen().magic_tuple(), sys.version, config.BOUNDSCHECK)
    name = cache.entry_name("kernel", _LIBRARIES, function.__qualname__, machine)
    path = cache.cache_folder() / name
    if stored := cache.read(path):
        kernel.add_overload(
            compiler.CompileResult._rebuild(kernel.targetctx, *pickle.loads(stored))
        )
    else:
        with _without_collection():
            kernel.compile(signature)
        cache.write(path, serialize.dumps(kernel.overloads[signature]._reduce()))
    kernel.disable_compile()
    return kernel


@contextmanager
def _without_collection() -> Iterator[None]:
    """The compiler makes millions of objects that all stay alive, and Python would keep looking."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


class _Translation(codegen.JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        pass

    def finalize(self) -> None:
        self._finalized = True


class _Program(_Translation):
    def finalize(self) -> None:
        module = self._final_module
        exported = {function.name for function in module.functions if not function.is_declaration}
        linked, waiting = set(), list(self._linking_libraries)
        while waiting:
            if (library := waiting.pop()) in linked:
                continue
            linked.add(library)
            if isinstance(library, _Translation):
                module.link_in(library._final_module, preserve=True)
                waiting += library._linking_libraries
            else:
                module.link_in(library._get_module_for_linking(), preserve=True)
        for function in module.functions:
            if not function.is_declaration and function.name not in exported:
                function.linkage = llvm.Linkage.internal

        tuning = llvm.create_pipeline_tuning_options(speed_level=3)
        # Our loops are short, and `lanes` says where vectors pay.
        tuning.slp_vectorization = tuning.loop_interleaving = tuning.loop_vectorization = False
        builder = llvm.create_pass_builder(self._codegen._tm, tuning)
        tidying = llvm.create_new_module_pass_manager()  # So that there is less to inline.
        tidying.add_sroa_pass()
        tidying.add_simplify_cfg_pass()
        tidying.add_instruction_combine_pass()
        tidying.run(module, builder)
        builder = llvm.create_pass_builder(self._codegen._tm, tuning)
        builder.getModulePassManager().run(module, builder)
        self._finalize_final_module()


class _KernelPipeline(compiler.CompilerBase):
    library_type: type = _Program

    def define_pipelines(self) -> list[Any]:
        state, passes = self.state, compiler_machinery.PassManager("lite")
        state.library = self.library_type(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        for each in _PASSES:
            passes.add_pass(each)
        passes.finalize()
        return [passes]


class _InnerPipeline(_KernelPipeline):
    library_type = _Translation

    def define_pipelines(self) -> list[Any]:
        # Numba knows a compiled function by its entry point, which must be a built-in of its own.
        self.state.targetctx.get_executable = lambda *_: object().__dir__
        return super().define_pipelines()


class _InnerFunction(registry.CPUDispatcher):
    """Compiled once for all widths and values of its integers."""

    def get_call_template(self, args: Any, kws: Any) -> Any:
        widened = [types.int64 if isinstance(each, types.Integer) else each for each in args]
        return super().get_call_template(widened, kws)
