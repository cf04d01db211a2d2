"""Having LLVM compile a loop, and handing it to NumPy as a ufunc.

NumPy then sees to shapes, memory and Python's lock.
"""

import ctypes
import threading
from ctypes import c_char_p, c_int, c_void_p, py_object
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
from llvmlite import binding as llvm

_kept: list[Any] = []  # a ufunc points into these for as long as the process lives
_one_at_a_time = threading.Lock()


def ufunc(source: str, signature: str, types: str | None = None) -> Any:
    """From the function `loop` in `source`. `types` has NumPy's letter for each array."""
    with _one_at_a_time:
        return _compiled(source, signature, types or "f" * signature.count("("))


@cache
def _compiled(source: str, signature: str, letters: str) -> Any:
    machine, module = _machine(), llvm.parse_assembly(source)
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()  # keeps running totals in registers
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()

    inputs, outputs = (side.count("(") for side in signature.split("->"))
    loops, data = (c_void_p * 1)(engine.get_function_address("loop")), (c_void_p * 1)()
    types, name, no_identity = bytes(np.dtype(x).num for x in letters), b"compiled", -1
    _kept.append((engine, loops, data, types, name))
    return _ufunc_maker()(
        loops, data, types, 1, inputs, outputs, no_identity, name, None, 0, signature.encode()
    )


def processor_features() -> Any:
    """LLVM's names, such as "avx2", each with whether this processor has it."""
    return llvm.get_host_cpu_features()


def _machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        llvm.get_host_cpu_name(), processor_features().flatten(), opt=1, jit=True
    )


@cache
def _ufunc_maker() -> Any:
    """PyUFunc_FromFuncAndDataAndSignature, which is entry 31 of NumPy's public C interface."""
    unwrap = ctypes.PYFUNCTYPE(ctypes.POINTER(c_void_p), py_object, c_char_p)
    capsule = import_module("numpy._core._multiarray_umath")._UFUNC_API
    table = unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)
    parameters = [c_void_p, c_void_p, c_char_p, *[c_int] * 4, c_char_p, c_char_p, c_int, c_char_p]
    return ctypes.PYFUNCTYPE(py_object, *parameters)(table[31])
