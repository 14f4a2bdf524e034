import inspect
import re
from pathlib import Path

import jaxfluoro as jf

ROOT = Path(__file__).parent.parent


def test_the_api_page_has_every_public_name():
    page = (ROOT / "book/reference/api.md").read_text()
    listed = set(re.findall(r"^\.\. auto\w+:: jaxfluoro\.(\S+)$", page, re.MULTILINE))
    public = set(jf.__all__) - {"io", "batch"}
    for module in ("io", "segmentation", "batch"):
        public |= {
            name if getattr(jf, name, None) is thing else f"{module}.{name}"
            for name, thing in vars(getattr(jf, module)).items()
            if callable(thing) and not name.startswith("_")
        }
    public |= {
        name
        for name, thing in vars(jf).items()
        if not inspect.ismodule(thing) and not name.startswith("_")
    }
    assert not public - listed


def test_the_readmes_python_is_the_cell_that_the_book_runs():
    (code,) = re.findall(r"```python\n(.*?)\n```", (ROOT / "README.md").read_text(), re.DOTALL)
    assert "```{code-cell}\n" + code in (ROOT / "book/quickstart.md").read_text()
