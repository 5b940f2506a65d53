"""Calls from one kernel to another, through a pointer that is bound at the first call.

For a direct call, numba links a copy of the callee into the caller and optimises it again, at every
level of nesting. With `call_kernel` a kernel is compiled once, and only if it is reached. A single
copy also sums in a single order, so the first run gives the same digits as later ones.
"""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any, TypeVar, TypeVarTuple

from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

RETURN_TYPES = {None: types.none, bool: types.boolean, int: types.int64, float: types.float64}


def call_kernel(kernel: Callable[[*Ts], T], *arguments: *Ts) -> T:
    """Call a module-level kernel whose return annotation is a key of `RETURN_TYPES`."""
    return kernel(*arguments)


@infer_global(call_kernel)
class _CallTemplate(AbstractTemplate):  # type: ignore[misc]
    """Types a call from the kernel's annotation, without compiling the kernel."""

    def generic(self, argument_types: Any, _keyword_types: Any) -> Any:
        kernel, *others = argument_types
        return_type = RETURN_TYPES[kernel.dispatcher.py_func.__annotations__["return"]]
        return return_type(kernel, *map(types.unliteral, others))


@lower_builtin(call_kernel, types.Dispatcher, types.VarArg(types.Any))  # type: ignore[untyped-decorator]
def _emit_call(context: Any, builder: Any, call_signature: Any, values: Any) -> Any:
    """Emit `if not pointer: pointer = _compile_address(...)`, and a call through the pointer."""
    function = call_signature.args[0].dispatcher.py_func
    signature = call_signature.return_type(*call_signature.args[1:])
    convention = context.call_conv
    name = builder.module.get_unique_name("kernel_pointer")
    pointer = cgutils.add_global_variable(builder.module, cgutils.voidptr_t, name)
    pointer.linkage = "internal"
    pointer.initializer = cgutils.voidptr_t(None)
    with cgutils.if_unlikely(builder, cgutils.is_null(builder, builder.load(pointer))):
        python = context.get_python_api(builder)
        gil_state = python.gil_ensure()
        request = _AddressRequest(f"{function.__module__}:{function.__name__}", signature)
        address = python.unserialize(python.serialize_object(request))
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, address)):
            python.gil_release(gil_state)
            convention.return_exc(builder)
        builder.store(python.long_as_voidptr(address), pointer)
        python.decref(address)
        python.gil_release(gil_state)
    function_type = convention.get_function_type(signature.return_type, signature.args)
    callee = builder.bitcast(builder.load(pointer), function_type.as_pointer())
    status, result = convention.call_function(
        builder, callee, signature.return_type, signature.args, values[1:]
    )
    with cgutils.if_unlikely(builder, status.is_error):
        convention.return_status_propagate(builder, status)
    return result


class _AddressRequest:
    """Pickled into the caller. It unpickles as the kernel's address in the current process."""

    def __init__(self, name: str, signature: Any) -> None:
        self.arguments = name, signature.args, signature.return_type

    def __reduce__(self) -> tuple[Any, ...]:
        return _compile_address, self.arguments


def _compile_address(name: str, argument_types: tuple[Any, ...], return_type: Any) -> int:
    """Compile the kernel `name`, or load it from the cache, and return its address."""
    kernel = resolve_name(name)
    kernel.compile(argument_types)
    compiled = kernel.overloads[argument_types]
    if types.unliteral(compiled.signature.return_type) != return_type:
        raise TypeError(f"{name} returns {compiled.signature.return_type}, not {return_type}")
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))
