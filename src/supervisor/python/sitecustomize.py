"""Python runs this at every start, because the supervisor puts its folder first on PYTHONPATH.

Any Python may read it, so it keeps to the syntax of 2.7.
"""

import os
import sys

if os.environ.get("BELLOWS_GROUP") and sys.version_info >= (3, 7):
    import _bellows

    _bellows.install()

# Run the image's own sitecustomize, which this one hides. If there is none, the ImportError is
# the one that Python expects, and ignores.
_folder = os.path.dirname(os.path.abspath(__file__))
_places = [(i, entry) for i, entry in enumerate(sys.path) if os.path.abspath(entry) == _folder]
if _places:
    # Python 2 empties a module that nothing refers to.
    _this = sys.modules.pop("sitecustomize", None)
    for _index, _entry in reversed(_places):
        del sys.path[_index]
    try:
        __import__("sitecustomize")
    finally:
        for _index, _entry in _places:
            sys.path.insert(_index, _entry)
