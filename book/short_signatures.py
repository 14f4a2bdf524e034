"""A Sphinx extension that shortens the types in the API page's signatures."""

from typing import Any


def shorten(text: str | None) -> str | None:
    """The text with `Array` for JAX's own name of that."""
    return text and text.replace("jaxlib._jax.Array", "Array")


def setup(app: Any) -> None:
    """Shorten each signature and return type, which are the event's last two arguments."""
    app.connect("autodoc-process-signature", lambda *event: tuple(map(shorten, event[-2:])))
