"""A Sphinx extension that shortens the types in the API page's signatures."""

import re
from typing import Any

from sphinx.util.typing import stringify_annotation

from jaxfluoro.geometry.checks import Numbers


def shorten(text: str | None) -> str | None:
    """The text with `Numbers` for its long union, and `Array` for JAX's own name of that."""
    if text is None:
        return None
    for mode in ("smart", "fully-qualified-except-typing"):
        text = text.replace(stringify_annotation(Numbers, mode), "Numbers")
    return re.sub(r"jaxlib\._jax\.Array", "Array", text)


def setup(app: Any) -> None:
    """Shorten each signature and return type, which are the event's last two arguments."""
    app.connect("autodoc-process-signature", lambda *event: tuple(map(shorten, event[-2:])))
