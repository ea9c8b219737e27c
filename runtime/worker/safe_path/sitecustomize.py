"""Goes on PYTHONPATH with PYTHONSAFEPATH, which keeps `python -c` and `-m` from importing the current folder's files.

It gives a script back the modules beside it, and does that variable's work for a Python older than 3.11.
"""

import os
import sys


class _BeforeTheFirstImport:
    """Python adds the current folder only after it has run this file."""

    def find_spec(self, *_: object) -> None:
        if added := [one for one in sys.path if one in ("", os.getcwd()) and one not in _usual]:
            sys.path.remove(added[0])
            sys.meta_path = [one for one in sys.meta_path if one is not self]


sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
_usual, _own, _script = sys.path[:], sys.modules.pop(__name__), getattr(sys, "argv", [""])[0]
try:
    __import__(__name__)  # The one that this stands before.
except ImportError:
    sys.modules[__name__] = _own
if _script in ("-c", "-m", "-", ""):
    sys.meta_path[:0] = [] if hasattr(sys.flags, "safe_path") else [_BeforeTheFirstImport()]
elif hasattr(sys.flags, "safe_path") and os.path.isfile(_script):
    sys.path.insert(0, os.path.dirname(os.path.realpath(_script)))
