"""A Sphinx extension that makes the API page's signatures short and self-explanatory."""

import re
import sys
from typing import Any


def shorten(text: str | None) -> str | None:
    """Write `Array` in place of JAX's internal name for that class."""
    return text and text.replace("jaxlib._jax.Array", "Array")


def show_defaults(signature: str | None, owner: Any) -> str | None:
    """Replace each default that names a module's constant, such as `_ORIGIN`, by its value."""
    module = sys.modules.get(getattr(owner, "__module__", ""))

    def value(name: re.Match[str]) -> str:
        if not hasattr(module, name[0]):
            return name[0]
        return " ".join(repr(getattr(module, name[0])).split())

    return signature and re.sub(r"(?<== )_?[A-Z][A-Z_]+\b", value, signature)


def setup(app: Any) -> None:
    """Rewrite each signature and return type before autodoc prints them."""

    def rewrite(*event: Any) -> tuple[str | None, str | None]:
        *_, owner, _, signature, return_type = event
        return show_defaults(shorten(signature), owner), shorten(return_type)

    app.connect("autodoc-process-signature", rewrite)
