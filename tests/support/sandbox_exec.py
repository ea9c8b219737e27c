"""A stand-in for macOS's `sandbox-exec`. It enforces a profile's rules on paths with bubblewrap, and moves no path."""

import os
import re
import sys

_, _, profile, *rest = sys.argv
places = {}
while rest[0].startswith("-D"):
    name, _, places[name] = rest.pop(0)[2:].partition("=")
words = ["bwrap", "--dev", "/dev", "--proc", "/proc"]
words += [word for top in ("/bin", "/lib", "/lib64") if os.path.islink(top) for word in ("--symlink", f"usr{top}", top)]
for action, name in re.findall(r'(?m)^\((.+) \(subpath \(param "(\w+)"\)\)\)$', profile):
    if not os.path.exists(place := places[name]):
        continue
    if action.startswith("allow"):
        words += ["--bind" if "file-write" in action else "--ro-bind", place, place]
    else:
        words += ["--tmpfs", place] if os.path.isdir(place) else ["--ro-bind", os.devnull, place]
os.execvp("bwrap", [*words, "--remount-ro", "/", *rest])
