"""From a formula to a NumPy ufunc. NumPy then sees to shapes, memory and Python's lock."""

import ctypes
import threading
from collections.abc import Callable, Sequence
from contextvars import Context
from ctypes import c_char_p, c_int, c_void_p, py_object
from functools import cache, partial
from importlib import import_module
from operator import itemgetter
from typing import Any

import numpy as np
from llvmlite import binding as llvm

from gptcli.fusion.emit import emit
from gptcli.fusion.trace import Kind, Program, trace

_kept: list[Any] = []  # a ufunc points into these for as long as the process lives
_one_at_a_time = threading.Lock()


def compile_for(
    formula: Callable[..., Any], arguments: Sequence[Any], constants: dict[str, Any]
) -> Callable[..., Any]:
    """The formula for arguments like these. Unless they are rows of float32, NumPy runs it."""
    formula = partial(formula, **constants)
    arrays = [x for x in arguments if isinstance(x, np.ndarray)]
    rows = [x for x in arrays if x.shape[-1] > 1]
    if {x.dtype for x in arrays} != {np.dtype("f")} or {x.strides[-1] for x in rows} != {4}:
        return formula
    # One fused formula may call another, and in an empty context that is a plain call.
    program = Context().run(trace, formula, [_kind(x) for x in arguments])
    with _one_at_a_time:
        return _caller(program, _ufunc(emit(program), _signature(program)), arguments)


def _kind(argument: Any) -> Kind | None:
    if isinstance(argument, np.ndarray):
        return "(n)" if argument.shape[-1] > 1 else "(1)"
    return None if argument is None else "()"


def _signature(program: Program) -> str:
    return "->".join(",".join(x.kind for x in side) for side in (program.inputs, program.outputs))


def _caller(program: Program, ufunc: Any, example: Sequence[Any]) -> Callable[..., Any]:
    """A function that is called as the formula is, and returns what it returns."""
    given = [place for place, x in enumerate(example) if x is not None]
    outputs, inputs = program.outputs, dict(zip(program.inputs, given, strict=True))
    passed = itemgetter(*given, *(inputs.get(x, -1) for x in outputs))  # -1: NumPy makes the array
    slots = {x: place for place, x in enumerate(outputs)}
    returned = itemgetter(*(-1 if x is None else slots[x] for x in program.results))

    def call(*arguments: Any) -> Any:
        made = ufunc(*passed((*arguments, None)))
        return returned((*made, None) if type(made) is tuple else (made, None))

    return call


@cache
def _ufunc(source: str, signature: str) -> Any:
    machine, module = _machine(), llvm.parse_assembly(source)
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()  # keeps running totals in registers
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()

    inputs, outputs = (side.count("(") for side in signature.split("->"))
    loops, data = (c_void_p * 1)(engine.get_function_address("loop")), (c_void_p * 1)()
    types, name, no_identity = bytes([np.dtype("f").num] * (inputs + outputs)), b"fused", -1
    _kept.append((engine, loops, data, types, name))
    return _ufunc_maker()(
        loops, data, types, 1, inputs, outputs, no_identity, name, None, 0, signature.encode()
    )


def _machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten(), opt=1, jit=True
    )


@cache
def _ufunc_maker() -> Any:
    """PyUFunc_FromFuncAndDataAndSignature, which is entry 31 of NumPy's public C interface."""
    unwrap = ctypes.PYFUNCTYPE(ctypes.POINTER(c_void_p), py_object, c_char_p)
    capsule = import_module("numpy._core._multiarray_umath")._UFUNC_API
    table = unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)
    parameters = [c_void_p, c_void_p, c_char_p, *[c_int] * 4, c_char_p, c_char_p, c_int, c_char_p]
    return ctypes.PYFUNCTYPE(py_object, *parameters)(table[31])
