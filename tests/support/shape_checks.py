"""Enforce the package's type annotations and jaxtyping shapes while the tests run.

jaxtyping 0.3.11 has an import hook for this, but it fails on Python 3.15.
"""

import ast
import sys
from importlib.machinery import PathFinder, SourceFileLoader

from beartype import BeartypeConf, beartype
from jaxtyping import jaxtyped

_shape_check = jaxtyped(typechecker=beartype(conf=BeartypeConf(is_pep484_tower=True)))


class _Loader(SourceFileLoader):
    def exec_module(self, module):
        tree = ast.parse(self.get_source(self.name), self.path)
        for node in list(ast.walk(tree)):
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                # The check wraps a function before its other decorators do, and a class after.
                place = len(node.decorator_list) * isinstance(node, ast.FunctionDef)
                node.decorator_list.insert(place, ast.copy_location(ast.Name("_shape_check"), node))
        module._shape_check = _shape_check
        exec(compile(tree, self.path, "exec"), vars(module))


class _Finder:
    def find_spec(self, name, path=None, target=None):
        if name.partition(".")[0] == "jaxfluoro" and (spec := PathFinder.find_spec(name, path)):
            spec.loader = _Loader(name, spec.origin)
            return spec


def install():
    assert "jaxfluoro" not in sys.modules, "the package was imported before its checks"
    sys.meta_path.insert(0, _Finder())
