"""A package manager's settings as a sandbox gets them. An entry stays only if its value plainly holds no secret."""

import os
import re
from collections.abc import Iterator
from xml.etree import ElementTree

from ivralo.runtime.redaction import has_token_in_address, secrets_in, without_login

_ENTRY = re.compile(r"""\s*(?:- |(?!\w+://)("[^"]*"\s*[=: ]|[\w@/.:-]+\s*=|[\w.-]+[:\s]))?(.*)""", re.DOTALL)
_WORD = re.compile(r"""--?[A-Za-z][^\s"']*|[^\s"',\[\]{}()=;|<>\\]+""")
_NAME = re.compile(r"(?:[A-Z]*+[a-z]*+){2}\d{0,9}(?:[a-zTZ]\d{0,2})?")
"""A word, a number or a part of a date, as a generated secret is not."""
_PRIVATE_KEY = re.compile(r"(?i)pass|pw|secret|token|auth|key|login|cred|user|value|pat\b")


def public_settings(text: str) -> str:
    """Of INI, TOML, YAML, Java's properties or Maven's XML."""
    text = without_login(text).removeprefix("\ufeff")
    if text.lstrip().startswith("<"):
        return _public_xml(text)
    kept, dropped_at = [], None
    for entry in _entries(text):
        # What is indented further belongs to it, as does the section under a heading.
        indent = -1 if entry[0] == "[" else len(entry) - len(entry.lstrip())
        if dropped_at is None or indent <= dropped_at:
            dropped_at = None if _is_public(entry) else indent
        kept += [entry] if dropped_at is None else []
    return "".join(kept)


def _entries(text: str) -> Iterator[str]:
    """The lines, less comments, and joined where a value goes on."""
    entry = ""
    for line in text.splitlines(keepends=True):
        entry += "" if line.lstrip()[:1] in "#;" and not entry else re.sub(r"\s+# .*", "", line)
        if entry and not (
            entry.rstrip().endswith("\\") or entry.count('"""') % 2 or entry.count("[") > entry.count("]")
        ):
            yield entry
            entry = ""


def _is_public(entry: str) -> bool:
    if re.fullmatch(r"\[[^=]*\]\s*|[^=]*:\s*", entry):
        return not has_token_in_address(entry)  # A heading.
    key, value = found.groups("") if (found := _ENTRY.fullmatch(entry)) else ("", entry)
    if has_token_in_address(entry) or secrets_in(value) or re.search(r"(?i)(?<!go)proxy(host|port)?\W*$", key):
        return False
    words = [word for word in _WORD.findall(value) if "://" not in word and word not in ("true", "false")]
    keys = [key, *(word.partition("=")[0] for word in words if word[0] == "-" or "{" in value)]
    values = filter(None, (word.partition("=")[2] if word[0] == "-" else word for word in words))
    is_plain = all(_NAME.fullmatch(part) for word in values if word[0] != "/" for part in re.split(r"[\W_]", word))
    return is_plain and not (words and _PRIVATE_KEY.search(" ".join(keys)))


def _public_xml(text: str) -> str:
    try:
        root = ElementTree.fromstring(os.fsencode(re.sub(r'\s(xmlns|xsi)[:\w]*="[^"]*"', "", text.strip())))
    except (ElementTree.ParseError, ValueError, LookupError):
        return "<settings></settings>"
    for parent in list(root.iter()):
        for one in list(parent):
            is_private = parent.tag == "properties" and not _is_public(f"{one.tag} = {one.text}")
            if is_private or one.tag in ("servers", "proxies") or has_token_in_address(one.findtext("url", "")):
                parent.remove(one)
    return ElementTree.tostring(root, short_empty_elements=False).decode()
