"""The escape sequences that reach the desktop: notifications and the clipboard."""

import base64
import os

from ivralo.runtime.text import one_line
from ivralo.ui.text import visible

_OSC_9 = "\x1b]9;ivralo: {}\x1b\\"
_OSC_99 = "\x1b]99;;ivralo: {}\x1b\\"
_OSC_777 = "\x1b]777;notify;ivralo;{}\x1b\\"
_BY_NAME = {"kitty": _OSC_99, "iterm": _OSC_9, "ghostty": _OSC_9, "wezterm": _OSC_9, "warp": _OSC_9}
_BY_NAME |= {"foot": _OSC_777, "rxvt": _OSC_777}
_BY_VARIABLE = {"KITTY_WINDOW_ID": _OSC_99, "GHOSTTY_RESOURCES_DIR": _OSC_9, "WEZTERM_PANE": _OSC_9}


def notification(text: str) -> str:
    """Empty for a terminal that is not known to have them, since some print what they do not understand."""
    names = " ".join(os.environ.get(name, "") for name in ("TERM", "TERM_PROGRAM", "LC_TERMINAL")).lower()
    forms = [form for name, form in _BY_NAME.items() if name in names]
    forms += [form for name, form in _BY_VARIABLE.items() if name in os.environ]
    if not forms:
        return ""
    sequence = forms[0].format(visible(one_line(text)).replace(";", ","))
    return "\x1bPtmux;" + sequence.replace("\x1b", "\x1b\x1b") + "\x1b\\" if "TMUX" in os.environ else sequence


def clipboard(text: str) -> str:
    return f"\x1b]52;c;{base64.b64encode(text.encode()).decode()}\x07"
