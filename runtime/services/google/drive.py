"""Reading Google Drive."""

import re

from ivralo.runtime.errors import Problem
from ivralo.runtime.services.exchange import MOST_BYTES, decode, quoting
from ivralo.runtime.services.google.client import Google, check_id
from ivralo.runtime.text import one_line

_FILES = "/drive/v3/files"
_OWN = "application/vnd.google-apps."
_EXPORTS = {f"{_OWN}document": "text/plain", f"{_OWN}presentation": "text/plain", f"{_OWN}spreadsheet": "text/csv"}
_TEXT = re.compile(r"text/.*|application/(.*\+)?(json|xml|x-yaml|yaml|toml|javascript|x-sh|sql)")
_LISTED = ("id", "name", "mimeType", "modifiedTime")
_ALL_DRIVES = {"supportsAllDrives": "true"}


async def search_drive(google: Google, words: str, offset: int, most: int) -> tuple[list[str], bool, bool]:
    """A line for each file, whether more follow, and whether every drive was searched."""
    literal = words.strip().replace("\\", "\\\\").replace("'", "\\'")
    parameters = _ALL_DRIVES | {
        "q": f"fullText contains '{literal}' and trashed = false" if literal else "trashed = false",
        "includeItemsFromAllDrives": "true",
        "corpora": "allDrives",
        "fields": f"nextPageToken,incompleteSearch,files({','.join(_LISTED)})",
    }
    # Drive orders a full-text search by relevance, and refuses any other order.
    parameters |= {} if literal else {"orderBy": "modifiedTime desc"}
    files, more, complete = await google.listing(google.url(_FILES), parameters, "files", offset + most)
    rows = ([one_line(file[key], 200).removeprefix(_OWN) for key in _LISTED if file.get(key)] for file in files)
    return [" | ".join(row) for row in rows][offset:], more, complete


async def read_file(google: Google, name: str) -> str:
    """`name` is an id, or a link to the file."""
    link = re.search(r"(?:/d/|[?&]id=)([\w-]+)", name)
    url = google.url(f"{_FILES}/{check_id(link[1] if link else name)}")
    file = await google.get_table(url, _ALL_DRIVES | {"fields": "name,mimeType,size"})
    kind, title = file.get("mimeType", ""), one_line(file.get("name", ""), 200)
    if export := _EXPORTS.get(kind):
        answer = await google.get(f"{url}/export", {"mimeType": export})
        title += " (its first sheet only)" if export == "text/csv" else ""
    elif not _TEXT.fullmatch(kind):
        raise Problem(quoting("only Docs, Sheets, Slides and text files can be read", f"{title} is {kind}."))
    elif int(file.get("size", 0)) > MOST_BYTES:
        raise Problem(f"the file is over the limit of {MOST_BYTES >> 20} MB")
    else:
        answer = await google.get(url, _ALL_DRIVES | {"alt": "media"})
    return f"{title}\n\n" + decode(answer.body, answer.response.charset_encoding).replace("\r\n", "\n")
