"""On PYTHONPATH, this keeps `python -c`, `-m` and `-` from importing the current folder's files.

PYTHONSAFEPATH needs Python 3.11, and would also part a script from the modules beside it.
"""

import os
import sys


class _BeforeTheFirstImport:
    """Python adds the current folder only after it has run this file."""

    def find_spec(self, *_: object) -> None:
        if sys.path[0] != _first and sys.path[0] in ("", os.getcwd()):
            del sys.path[0]
            sys.meta_path = [one for one in sys.meta_path if one is not self]


sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
_first, _own = sys.path[0], sys.modules.pop(__name__)
try:
    __import__(__name__)  # The one that this stands before.
except ImportError:
    sys.modules[__name__] = _own
if getattr(sys, "argv", [""])[0] in ("-c", "-m", "-", ""):
    sys.meta_path.insert(0, _BeforeTheFirstImport())
