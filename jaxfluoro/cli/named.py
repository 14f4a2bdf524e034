"""Options that may be given for each of several bodies, as NAME=VALUE."""

import argparse
from collections.abc import Callable, Iterable
from typing import Any


def add_named(
    add: Callable[..., Any],
    flag: str,
    metavar: str,
    about: str,
    convert: Callable[[str], Any] = str,
) -> None:
    """Add an option that is stored as a dict by name.

    Unless `metavar` opens with `NAME=`, a value may come without a name. Its key is then None.
    """

    class Named(argparse.Action):
        def __call__(
            self, parser: Any, namespace: Any, values: Any, option_string: Any = None
        ) -> None:
            name, value = values.split("=", 1) if "=" in values else (None, values)
            if not value or name == "" or (name is None and metavar.startswith("NAME=")):
                raise argparse.ArgumentError(self, f"give {metavar}, not {values!r}")
            given, value = getattr(namespace, self.dest), convert(value)
            if given.get(name, value) != value:
                raise argparse.ArgumentError(
                    self, "give it only once" + (f" for {name}" if name else "")
                )
            setattr(namespace, self.dest, given | {name: value})

    add(flag, action=Named, default={}, metavar=metavar, help=about)


def by_key(flag: str, given: dict[Any, Any], keys: Iterable[Any]) -> dict[Any, Any]:
    """An option's named values by the bodies' keys, which may be labels. Others are refused."""
    known = {str(key): key for key in keys if key is not None}
    for name in given:
        if name is not None and name not in known:
            choice = f"the bodies are {', '.join(known)}" if known else "there is only one body"
            raise ValueError(f"{flag} names {name}, but {choice}")
    return {known[name]: value for name, value in given.items() if name is not None}


def refuse(arguments: argparse.Namespace, names: Iterable[str], reason: str) -> None:
    """Refuse the first of these options that was given. The {} in `reason` becomes its flag."""
    for name in names:
        value = getattr(arguments, name, None)
        if value is not None and value is not False and value != {}:
            raise ValueError(reason.format("--" + name.replace("_", "-")))
