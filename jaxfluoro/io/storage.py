"""`save` and `load`: this package's objects as a NumPy `.npz` archive with a JSON header."""

import dataclasses
import json
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from .files import PathLike, decoding, existing, naming, replacing
from .stored_forms import FORMS, upgraded

#: The newest version of the format that this release reads, and the one that it writes.
VERSION = 2


def save(path: PathLike, value: Any) -> None:
    """Store a pose, camera, volume, X-ray, result, prior or signatures, under exactly this name.

    Tuples, lists and dicts of them, of arrays and of plain values can be stored too. The file holds
    no pickle, and a write that fails leaves the old file as it was.
    """
    arrays: dict[str, Any] = {}
    header = {"version": VERSION, "value": _encode(value, arrays, _classes())}
    arrays["jaxfluoro"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    # Signatures shrink to a fifth. Volumes would gain little, and take far longer.
    write = np.savez_compressed if "Signatures" in jax.tree.leaves(header) else np.savez
    with replacing(path) as scratch, scratch.open("wb") as file:
        write(file, **arrays)


def load(path: PathLike, kind: type | tuple[type, ...] | None = None) -> Any:
    """What `save` stored. With `kind`, such as `jf.Pose`, any other object is a `ValueError`."""
    path = existing(path)
    with naming(path):
        with decoding("one that jaxfluoro.save wrote"), path.open("rb") as file:
            archive = np.lib.npyio.NpzFile(file)
            header = json.loads(archive["jaxfluoro"].tobytes())
            version = int(header["version"])
            arrays = dict(archive) if version <= VERSION else {}
        if version > VERSION:
            raise ValueError(
                f"the file has format version {version}, and this jaxfluoro reads up to "
                f"{VERSION}; upgrade jaxfluoro"
            )
        try:
            value = _decode(header["value"], arrays, _classes(), version)
        except (KeyError, TypeError, AttributeError, RecursionError) as error:
            raise ValueError(f"the file's header is damaged ({error!r})") from error
        if kind is not None and not isinstance(value, kind):
            wanted = " or ".join(k.__name__ for k in (kind if isinstance(kind, tuple) else [kind]))
            raise ValueError(f"the file holds a {type(value).__name__}, not a {wanted}")
    return value


def _classes() -> dict[str, Any]:
    """This package's equinox classes by name: the only classes that a file can ask for."""
    found, waiting = {}, [eqx.Module]
    while waiting:
        cls = waiting.pop()
        waiting += type.__subclasses__(cls)
        if cls.__module__.startswith("jaxfluoro."):
            found[cls.__name__] = cls
    return found


def _encode(value: Any, arrays: dict[str, Any], classes: dict[str, Any]) -> Any:
    if isinstance(value, np.generic) and value.dtype.kind in "biuf":
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, jax.Array | np.ndarray):
        if getattr(value.dtype, "kind", "V") not in "biuf":
            raise TypeError(f"an array of {value.dtype} cannot be saved")
        name = str(len(arrays))
        arrays[name] = np.asarray(value)
        return {"array" if isinstance(value, jax.Array) else "numpy": name}
    if isinstance(value, tuple | list):
        items = [_encode(item, arrays, classes) for item in value]
        return {"tuple": items} if isinstance(value, tuple) else items
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {"dict": {key: _encode(item, arrays, classes) for key, item in value.items()}}
    if isinstance(value, dict) and all(isinstance(key, str | int | np.integer) for key in value):
        return {"items": [_encode(list(pair), arrays, classes) for pair in value.items()]}
    name = type(value).__name__
    if classes.get(name) is not type(value):
        raise TypeError(
            f"a {name} cannot be saved: only jaxfluoro's own objects, arrays, plain values, and "
            "tuples, lists and dicts (keyed by text or whole numbers) of those"
        )
    if type(value) in FORMS:
        fields = FORMS[type(value)].fields_of(value)
    else:
        fields = {f.name: getattr(value, f.name) for f in dataclasses.fields(classes[name])}
    return {"class": name, "fields": _encode(fields, arrays, classes)["dict"]}


def _decode(node: Any, arrays: dict[str, Any], classes: dict[str, Any], version: int) -> Any:
    def decode(node: Any) -> Any:
        return _decode(node, arrays, classes, version)

    match node:
        case list():
            return list(map(decode, node))
        case {"array": name}:
            return jnp.asarray(arrays[name])
        case {"numpy": name}:
            return arrays[name]
        case {"tuple": items}:
            return tuple(map(decode, items))
        case {"dict": items}:
            return {key: decode(item) for key, item in items.items()}
        case {"items": pairs}:
            return dict(map(decode, pairs))
        case dict():
            if node["class"] not in classes:
                raise ValueError(
                    f"the file holds a {node['class']}, which this jaxfluoro does not know; "
                    "a newer release may have written it"
                )
            cls, fields = classes[node["class"]], decode({"dict": node["fields"]})
            fields = upgraded(cls, fields) if version == 1 else fields
            return FORMS[cls].build(**fields) if cls in FORMS else _build(cls, fields)
    return node


def _build(cls: Any, stored: dict[str, Any]) -> Any:
    """An instance with these fields. One that is newer than the file takes its default."""
    fields = {field.name: field for field in dataclasses.fields(cls)}
    if unknown := stored.keys() - fields.keys():
        raise ValueError(
            f"the file's {cls.__name__} has the unknown fields {sorted(unknown)}; "
            "a newer release may have written it"
        )
    # As when JAX rebuilds a pytree, __init__ is skipped: its arguments need not be the fields.
    instance = object.__new__(cls)
    for name, field in fields.items():
        if name in stored:
            value = stored[name]
        elif field.default is not dataclasses.MISSING:
            value = field.default
        elif field.default_factory is not dataclasses.MISSING:
            value = field.default_factory()
        else:
            raise ValueError(f"the file's {cls.__name__} lacks its field {name!r}")
        object.__setattr__(instance, name, value)
    return instance
