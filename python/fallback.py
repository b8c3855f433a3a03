"""Stands in for `rankwatch` on the ranks' PYTHONPATH, and replaces itself with the real package.

PYTHONPATH comes before site-packages, so the package itself would hide an installed copy there.
This takes any such copy, and the launcher's own only if there is none.
"""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec


def _find_package() -> ModuleSpec:
    # One entry at a time, to pass over this file and any other launcher's like it.
    specs = [PathFinder.find_spec(__name__, [entry]) for entry in sys.path]
    specs += [
        finder.find_spec(__name__, None)
        for finder in sys.meta_path
        if finder is not PathFinder and hasattr(finder, "find_spec")
    ]
    specs.append(PathFinder.find_spec(__name__, [os.path.dirname(os.path.dirname(__file__))]))
    for spec in specs:
        if spec and spec.origin and spec.submodule_search_locations:
            return spec
    raise ModuleNotFoundError("the launcher's Python package is missing", name=__name__)


_spec = _find_package()
sys.modules[__name__] = module_from_spec(_spec)
if _spec.loader:
    _spec.loader.exec_module(sys.modules[__name__])
