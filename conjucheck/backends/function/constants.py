"""The numbers that a Python function refers to, which may be the locations of narrow modes."""

import dis
import inspect
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, groupby, islice
from typing import Any

import numpy as np

_MAX_CONSTANT_COUNT = 256
_MAX_DEPTH = 3


def collect_constants(function: Callable[..., Any], data: Iterable[Any]) -> list[np.ndarray]:
    """Return the arrays in `data`, and those in the code, defaults and scope of `function`."""
    arrays = chain.from_iterable(_iterate_arrays(value, 0) for value in (*data, function))
    return list(islice(arrays, _MAX_CONSTANT_COUNT))


def _iterate_arrays(value: Any, depth: int) -> Iterator[np.ndarray]:
    if isinstance(value, float | int | np.ndarray | np.number):
        if (array := np.asarray(value)).size and array.dtype.kind in "fiu":
            yield np.squeeze(array)
        return
    members: Iterable[Any] = ()
    if isinstance(value, list | tuple):
        members = value[:_MAX_CONSTANT_COUNT]
        if members and all(isinstance(member, float | int) for member in members):
            members = [np.array(members, dtype=float)]
    elif isinstance(value, partial):
        members = (value.func, *value.args, *value.keywords.values())
    elif inspect.isfunction(value):
        scope = inspect.getclosurevars(value)
        members = (*scope.nonlocals.values(), *scope.globals.values(), *_list_literals(value))
        members = (*members, *(value.__defaults__ or ()))
    for member in members if depth < _MAX_DEPTH else ():
        yield from _iterate_arrays(member, depth + 1)


def _list_literals(function: Callable[..., Any]) -> list[Any]:
    """Return the literals of `function`. Consecutive ones, as in a short list, form one list."""
    instructions = dis.get_instructions(function)
    runs = groupby(instructions, lambda x: x.opname in ("LOAD_CONST", "LOAD_SMALL_INT"))
    literals = [[x.argval for x in run] for is_literal, run in runs if is_literal]
    return [run[0] if len(run) == 1 else run for run in literals]
