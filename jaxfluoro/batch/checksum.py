"""Checksums of a study's inputs, which are the same in every process.

An optax optimizer is a pair of closures, and a user's objective may be any code. So a function
counts with its bytecode, its defaults, and the variables that it captures or reads.
"""

import contextlib
import dataclasses
import dis
import enum
import functools
import hashlib
import inspect
import pickle
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping, Set
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import numpy as np

from ..projection.prepared import Prepared
from .table import CHECK_LENGTH

# The first letter keeps a checksum text in a spreadsheet, and says which kind it is.
_PRESENT, _PRINTED = "k", "h"
_SCALARS = (
    type(None),
    type(...),
    bool,
    int,
    float,
    complex,
    str,
    bytes,
    range,
    np.dtype,
    enum.Enum,
)


def checksum(value: Any) -> str:
    """Of arrays, settings and code, at any depth."""
    return (_PRESENT + _digest(value, ()))[:CHECK_LENGTH]


def printed_checksum(tree: Any) -> str:
    """What version 0.1.0 put in its tables: of the arrays' bytes, and of all else as it prints."""
    arrays, rest = eqx.partition(tree, eqx.is_array)
    digest = hashlib.sha256(eqx.tree_pformat(rest).encode())
    for array in jax.tree.leaves(arrays):
        digest.update(np.ascontiguousarray(array).data)
    return (_PRINTED + digest.hexdigest())[:CHECK_LENGTH]


def printed_volume(ready: Prepared) -> Any:
    """The prepared volume as version 0.1.0 laid it out, for `printed_checksum`."""
    names = "voxels", "grid_frames", "corners", "labels", "shapes"
    old = jax.tree_util.register_dataclass(dataclasses.make_dataclass("Prepared", names))
    voxels = ready.voxels[: ready.length + ready.grid.reach]
    return old(voxels, ready.grid_frames[: len(ready.shapes)], ready.corners, None, ready.shapes)


def printed_xrays(xrays: Any) -> Any:
    """X-rays as version 0.1.0 read them, when no camera had limits, for `printed_checksum`."""
    return [xray.with_camera(xray.camera.exact()) for xray in xrays]


def is_printed(stored: str) -> bool:
    """Whether a table's checksum is a `printed_checksum`."""
    return stored.startswith(_PRINTED)


def prints_in_full(tree: Any) -> bool:
    """Whether `printed_checksum` sees all of the tree. A function prints as `<function name>`."""
    return "<" not in eqx.tree_pformat(tree)


def _digest(value: Any, parents: tuple[int, ...]) -> str:
    """`parents` are the ids of the objects that hold this one, since a function may call itself."""
    if id(value) in parents:
        return f"parent {parents.index(id(value))}"
    parents = (*parents, id(value))
    digest = hashlib.sha256()
    if isinstance(value, jax.Array | np.ndarray | np.generic) and value.dtype != object:
        is_key = jax.numpy.issubdtype(value.dtype, jax.dtypes.prng_key)
        array = np.asarray(jax.random.key_data(jax.numpy.asarray(value)) if is_key else value)
        digest.update(f"{value.dtype} {value.shape}".encode())
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    elif isinstance(value, _SCALARS):
        digest.update(repr(value).encode())
    elif isinstance(value, Mapping | Set):
        items = value.items() if isinstance(value, Mapping) else value
        digest.update(repr(sorted(_digest(item, parents) for item in items)).encode())
    else:
        digest.update(repr(tuple(_digest(part, parents) for part in _parts(value))).encode())
    return digest.hexdigest()


def _parts(value: Any) -> list[Any]:
    """What decides how a sequence, a function, a class or an object behaves."""
    if type(value) in (tuple, list):
        return list(value)
    if isinstance(value, types.ModuleType):
        return [value.__name__]
    if name := _library_name(value):
        return [name]
    if isinstance(value, types.FunctionType):
        return _function_parts(value)
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, functools.cached_property):
        return [value.func]
    if isinstance(value, type):
        members = {
            name: member
            for name, member in vars(value).items()
            if name in ("__call__", "__getitem__") or not name.startswith(("__", "_abc_"))
        }
        return [value.__name__, value.__bases__, members]
    if dataclasses.is_dataclass(value):
        # Fields that are None are left out, so that a new optional field changes no checksum.
        fields = ((f.name, getattr(value, f.name, None)) for f in dataclasses.fields(value))
        return [type(value), {name: field for name, field in fields if field is not None}]
    if hasattr(value, "__wrapped__") and _is_library(type(value).__module__):
        # jax.jit and functools.cache hold caches, which change with use. JAX's custom rules count.
        rules = [getattr(value, name, None) for name in ("jvp", "fwd", "bwd")]
        return [type(value).__name__, value.__wrapped__, *rules]
    with contextlib.suppress(TypeError, RuntimeError, pickle.PicklingError):
        # This is what pickle would store: a constructor, its arguments, a state, and any items.
        reduced = value.__reduce_ex__(4)
        return [list(part) if isinstance(part, Iterator) else part for part in reduced]
    return [type(value).__name__, getattr(value, "__name__", None)]  # such as a lock or a device


def _function_parts(function: Any) -> list[Any]:
    captured = []
    for cell in function.__closure__ or ():
        try:
            captured.append(cell.cell_contents)
        except ValueError:  # The variable was never assigned.
            captured.append(None)
    parts = [function.__code__, function.__defaults__, function.__kwdefaults__, captured]
    if _is_library(function.__globals__.get("__name__")):
        return parts
    steps = [step for step in _instructions(function.__code__) if step.opcode in dis.hasname]
    names = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    used = {name: item for name, item in function.__globals__.items() if name in names}
    attributes = {step.argval for step in steps}
    return [*parts, used, _module_members([*used.values(), *captured], attributes)]


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    """The bytecode of a function and of its inner functions."""
    yield from dis.get_instructions(code)
    for constant in filter(inspect.iscode, code.co_consts):
        yield from _instructions(constant)


def _module_members(values: list[Any], names: set[str]) -> dict[tuple[str, str], Any]:
    """What a function may read from the user's modules among `values`, as in `settings.SCALE`."""
    found, seen, waiting = {}, set(), list(values)
    while waiting:
        module = waiting.pop()
        if inspect.ismodule(module) and module not in seen and not _is_library(module.__name__):
            seen.add(module)
            members = {name: vars(module)[name] for name in names & vars(module).keys()}
            found |= {(module.__name__, name): member for name, member in members.items()}
            waiting += members.values()
    return found


def _library_name(value: Any) -> str | None:
    """The name of a class or function that an installed package defines at its top level.

    Such code counts by name alone, so that a study can go on after an upgrade.
    """
    module = getattr(value, "__module__", None) if callable(value) else None
    name = getattr(value, "__qualname__", None) if module else None
    if not isinstance(module, str) or not isinstance(name, str) or not _is_library(module):
        return None
    found = functools.reduce(lambda x, y: getattr(x, y, None), name.split("."), sys.modules[module])
    return (
        f"{module.partition('.')[0]}.{name}" if found is value or inspect.isclass(value) else None
    )


def _is_library(name: str | None) -> bool:
    """Whether the module of this name belongs to jaxfluoro, Python or an installed package."""
    if name is None or name == "__main__" or name not in sys.modules:
        return False
    if name.partition(".")[0] in ("jaxfluoro", *sys.builtin_module_names):
        return True
    path = Path(getattr(sys.modules[name], "__file__", None) or "")
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return is_installed or path.is_relative_to(sysconfig.get_path("stdlib"))
