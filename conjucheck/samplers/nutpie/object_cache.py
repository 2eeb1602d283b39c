"""The in-memory and on-disk cache of compiled callbacks.

Numba's cache is unsuitable: it requires a source file, has no integrity check, and loads all
entries into one symbol table, where inner functions from different processes can collide.
"""

import hashlib
import os
import pickle
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numba
import platformdirs
import pytensor
from numba.core.codegen import JITCPUCodegen
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

from conjucheck.atomic_write import write_atomically
from conjucheck.samplers.nutpie.callbacks import CallbackKind, compile_callback
from conjucheck.samplers.nutpie.op_cache import compile_with_op_cache
from conjucheck.samplers.nutpie.parameterised_graph import ParameterisedGraph

MAX_ENTRIES = 1000
# The files that determine the machine code for a given `ParameterisedGraph.key`.
_COMPILER_SOURCES = ("callbacks.py", "object_cache.py", "parameterised_graph.py")
# The settings that graph rewrites or code generation read, and `compile_callback` does not fix.
_PYTENSOR_FLAGS = (
    "cast_policy",
    "floatX",
    "on_opt_error",
    "on_shape_error",
    "optdb__max_use_ratio",
    "optdb__position_cutoff",
    "optimizer",
    "optimizer_excluding",
    "optimizer_including",
    "optimizer_requiring",
    "scan__allow_gc",
    "scan__allow_output_prealloc",
    "tensor__cmp_sloppy",
)
_NUMBA_FLAGS = ("BOUNDSCHECK", "DISABLE_INTEL_SVML", "LOOP_VECTORIZE", "OPT", "SLP_VECTORIZE")


@dataclass(frozen=True)
class Callback:
    address: int
    references: tuple[Any, ...]  # the machine code is freed when these objects are


_loaded_callbacks: dict[str, Callback] = {}


def get_cache_directory() -> Path:
    return Path(os.environ.get("CONJUCHECK_CACHE") or platformdirs.user_cache_dir("conjucheck"))


def get_callback(graph: ParameterisedGraph, kind: CallbackKind) -> Callback:
    """Return the compiled callback for `graph`, from the cache if possible."""
    with global_compiler_lock:
        if graph.key is None:
            return _wrap_compile_result(_compile_graph(graph, kind))
        key_material = f"{graph.key}{kind}{_hash_toolchain()}{_hash_compiler_sources()}"
        cache_key = hashlib.sha256(key_material.encode()).hexdigest()
        if cache_key not in _loaded_callbacks:
            _loaded_callbacks[cache_key] = _read_entry(cache_key) or _build_entry(
                cache_key, graph, kind
            )
        return _loaded_callbacks[cache_key]


def _hash_toolchain() -> str:
    """Hash the other inputs of compilation: library versions, processor and compiler flags."""
    libraries = ("llvmlite", "numba", "numpy", "pymc", "pytensor", "scipy")
    versions = [import_module(library).__version__ for library in libraries]
    processor = cpu_target.target_context.codegen().magic_tuple()
    flags = [getattr(pytensor.config, name) for name in _PYTENSOR_FLAGS]
    flags += [getattr(numba.config, name) for name in _NUMBA_FLAGS]
    return hashlib.sha256(f"{sys.version}{versions}{processor}{flags}".encode()).hexdigest()[:32]


@cache
def _hash_compiler_sources() -> str:
    sources = (Path(__file__).with_name(name).read_bytes() for name in _COMPILER_SOURCES)
    return hashlib.sha256(b"".join(sources)).hexdigest()


def _read_entry(cache_key: str) -> Callback | None:
    path = get_cache_directory() / f"{cache_key}.code"
    try:
        content = path.read_bytes()
    except OSError:
        return None
    if content[:32] != _compute_checksum(cache_key, content[32:]):
        return None
    with suppress(OSError):
        path.touch()
    return _load_payload(content[32:])


def _compute_checksum(cache_key: str, payload: bytes) -> bytes:
    return hashlib.sha256(cache_key.encode() + payload).digest()


def _build_entry(cache_key: str, graph: ParameterisedGraph, kind: CallbackKind) -> Callback:
    compile_result = _compile_graph(graph, kind)
    if compile_result.library.has_dynamic_globals:  # such addresses are valid only in this process
        return _wrap_compile_result(compile_result)
    environments = [compile_result.environment, *compile_result._find_referenced_environments()]
    payload = numba.core.serialize.dumps(
        (
            compile_result.library.serialize_using_object_code(),
            compile_result.fndesc.llvm_cfunc_wrapper_name,
            compile_result.reload_init,
            [(env.env_name, env.consts) for env in environments],
        )
    )
    with suppress(OSError):  # an unwritable cache only causes recompilation
        write_atomically(
            get_cache_directory() / f"{cache_key}.code",
            _compute_checksum(cache_key, payload) + payload,
        )
        entries = sorted(
            get_cache_directory().glob("*.code"), key=lambda path: path.stat().st_mtime
        )
        for evicted_path in entries[:-MAX_ENTRIES]:
            evicted_path.unlink()
    return _load_payload(payload)


def _wrap_compile_result(compile_result: Any) -> Callback:
    symbol_name = compile_result.fndesc.llvm_cfunc_wrapper_name
    return Callback(compile_result.library.get_pointer_to_function(symbol_name), (compile_result,))


def _load_payload(payload: bytes) -> Callback:
    code, symbol_name, initialisers, constants = pickle.loads(payload)
    rtsys.initialize(cpu_target.target_context)
    for run_initialiser in initialisers or ():
        run_initialiser()
    engine = JITCPUCodegen(symbol_name)
    library = engine.unserialize_library(code)
    environments = []
    for name, consts in constants:
        environments.append(numba.core.environment.Environment({}))
        environments[-1].consts[:] = consts
        engine.set_env(name, environments[-1])
    return Callback(library.get_pointer_to_function(symbol_name), (engine, library, environments))


def _compile_graph(graph: ParameterisedGraph, kind: CallbackKind) -> Any:
    directory = get_cache_directory() / f"operations-{_hash_toolchain()}"
    return compile_with_op_cache(directory, partial(compile_callback, graph, kind))
