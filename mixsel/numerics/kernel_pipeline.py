"""A numba pipeline that compiles faster than the default one.

numba optimises a helper and emits its machine code, and then does both again in each caller.
"""

from collections.abc import Callable
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, Flags


class KernelCompiler(Compiler):  # type: ignore[misc]
    """A `pipeline_class` for `numba.njit`. A function without a CPython wrapper is a helper."""

    optimises_size = False

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        state = self.state
        state.flags = _Flags(state.flags)
        state.flags.no_compile = is_helper = state.flags.no_cpython_wrapper
        library_class = _HelperLibrary if is_helper else _Library
        state.library = library_class(state.targetctx.codegen(), function, self.optimises_size)
        result = super().compile_extra(function)
        if is_helper:
            # numba identifies an overload by its entry point, which must be a unique built-in.
            result = result._replace(entry_point=[].copy)
            state.targetctx.insert_user_function(result.entry_point, result.fndesc, [state.library])
        return result


class ScalarKernelCompiler(KernelCompiler):
    """Optimises for size, which disables loop vectorisation, unrolling and unswitching."""

    optimises_size = True


class _Flags(Flags):  # type: ignore[misc]
    """Part of the key of each overload lookup. Comparing every option takes 10% of a compilation.

    `forceinline` is the only option that differs between our functions and that overloads inherit.
    """

    def __hash__(self) -> int:
        return 0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Flags) and self.forceinline == other.forceinline


class _Library(JITCodeLibrary):  # type: ignore[misc]
    def __init__(self, codegen: Any, function: Callable[..., Any], optimises_size: bool) -> None:
        super().__init__(codegen, function.__qualname__)
        self.enable_object_caching()
        self.optimises_size = optimises_size

    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if self.optimises_size and not function.is_declaration:
                function.attributes.add("optsize")
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        if module.name != "wrapper":  # the CPython wrapper needs only the module passes
            super()._optimize_functions(module)


class _HelperLibrary(_Library):
    """LLVM IR that is optimised and emitted only within the kernels that link it."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
