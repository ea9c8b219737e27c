"""Getting weights from the Hugging Face hub. It blocks, so it runs in the engine's process."""

import hashlib
import json
import math
import os
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import httpx2
import huggingface_hub as hub
from attrs import frozen
from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status  # type: ignore[attr-defined]

from ivralo.runtime.errors import Problem
from ivralo.runtime.locks import try_lock, wait_for_lock
from ivralo.runtime.models.local.convert import QUANTISATIONS, check_convertible, convert
from ivralo.runtime.models.local.weights import CONVERTED, Source
from ivralo.runtime.models.messages import Progress

PREFERRED = ("Q4_K_M", "Q4_0", "Q5_K_M", "Q8_0")
CONVERTED_SHARE = {"Q4_0": 0.33, "Q8_0": 0.54}
"""Of the size of 16-bit weights, rounded up."""
TIMEOUT = 60

Report = Callable[[Progress], None]


@frozen
class Remote:
    name: str
    url: str
    size: int
    etag: str
    """For a large file, its SHA-256."""

    def partial(self, folder: Path) -> Path:
        """Named after the content, so that two versions of a file are never joined."""
        return folder / (hashlib.sha256(f"{self.name} {self.etag}".encode()).hexdigest() + ".part")

    def held(self, folder: Path) -> int:
        partial = self.partial(folder)
        return partial.stat().st_size if partial.exists() else 0


def download(sources: Sequence[Source], home: Path, report: Report) -> Path:
    """The weights of the first source that the hub offers."""
    for source in sources:
        try:
            with _lock(source, home, report):
                return source.find(home) or _install(source, home, report)
        except HfHubHTTPError as error:
            status = error.response.status_code
            if status not in (401, 403, 404):
                raise Problem(f"the model hub answered {status} for {source.repository}; try again later") from None
        except (httpx2.TransportError, OfflineModeIsEnabled) as error:
            cause = str(error) or type(error).__name__
            raise Problem(
                f"cannot download {source.repository} ({cause}); check the network and run again to resume"
            ) from None
        except Problem as problem:
            raise Problem(f"cannot use {source.repository}: {problem}") from None
    names = " or ".join(source.repository for source in sources)
    raise Problem(f"the model hub does not offer {names}; check the name, or set HF_TOKEN if it is private or gated")


@contextmanager
def _lock(source: Source, home: Path, report: Report) -> Iterator[None]:
    path = source.path(home, ".lock")
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.parent.mkdir(exist_ok=True)
    with path.open("w") as file:
        if not try_lock(file):
            report(Progress(f"Waiting for another ivralo to download {source.repository}"))
            wait_for_lock(file, math.inf)
        yield


def _install(source: Source, home: Path, report: Report) -> Path:
    listing = hub.HfApi().model_info(source.repository, timeout=TIMEOUT)
    names = [file.rfilename for file in listing.siblings or ()]
    folder = source.path(home, ".partial")

    def locate(name: str) -> Remote:
        url = hub.hf_hub_url(source.repository, name, revision=listing.sha)
        found = hub.get_hf_file_metadata(url, timeout=TIMEOUT)
        if found.size is None or found.etag is None:
            raise Problem(f"the hub gives no size or checksum for {name}; download it yourself and use local:FILE.gguf")
        return Remote(name, url, found.size, found.etag)

    def step(verb: str) -> Callable[[int, int], None]:
        return lambda done, total: report(Progress(f"{verb} {source.repository}", done, total))

    if ready_made := [name for name in names if name.endswith(".gguf")]:
        file = locate(_choose(ready_made, source.quantisation))
        _fetch_all([file], folder, 0, step("Downloading"))
        result, target = file.partial(folder), source.path(home, ".gguf")
    else:
        shards = [name for name in names if re.fullmatch(r"model[\w-]*\.safetensors", name)]
        if not shards or not {"config.json", "tokenizer.json"} <= set(names):
            raise Problem("it has no GGUF file; name a GGUF repository of it")
        quantisation = source.quantisation or QUANTISATIONS[0]
        with _get(locate("config.json").url, 0) as response:
            check_convertible(json.loads(response.read()), quantisation)
        files = [locate(name) for name in ("config.json", "tokenizer.json", *shards)]
        room = int(sum(file.size for file in files) * CONVERTED_SHARE[quantisation])
        _fetch_all(files, folder, room, step("Downloading"))
        for file in files:
            (folder / file.name).symlink_to(file.partial(folder).name)
        result, target = folder / "converted", source.path(home, CONVERTED)
        convert(folder, result, quantisation, step("Converting"))
    with result.open("rb+") as written:
        os.fsync(written)
    result.replace(target)
    shutil.rmtree(folder)
    return target


def _choose(names: Sequence[str], quantisation: str) -> str:
    whole = [name for name in names if not re.search(r"mmproj|-\d{5}-of-\d{5}", name)]
    for wanted in [quantisation] if quantisation else PREFERRED:
        if matches := [name for name in whole if re.search(rf"\b{wanted}\.gguf$", name, re.IGNORECASE)]:
            return min(matches, key=len)
    if len(whole) == 1 and not quantisation:
        return whole[0]
    choices = ", ".join(whole) or "none that is in one piece"
    raise Problem(f"end the name with the quantisation of one of its files, as in :Q6_K (it has {choices})")


def _fetch_all(files: Sequence[Remote], folder: Path, room: int, progress: Callable[[int, int], None]) -> None:
    """Complete each file's partial copy, leaving `room` bytes of the disk free."""
    folder.mkdir(exist_ok=True)
    for stale in set(folder.iterdir()) - {file.partial(folder) for file in files}:
        stale.unlink()
    total = sum(file.size for file in files)
    needed, free = total - sum(file.held(folder) for file in files) + room, shutil.disk_usage(folder).free
    if needed > free:
        raise Problem(
            f"it needs {needed / 1e9:.1f} GB in {folder.parent}, which has {free / 1e9:.1f} GB free; "
            "make room, or set IVRALO_HOME to a larger disk"
        )
    before = 0
    for file in files:
        for held in _fetch(file, folder):
            progress(before + held, total)
        before += file.size
        _verify(file, folder)


def _fetch(file: Remote, folder: Path) -> Iterator[int]:
    """Yield the bytes held as they grow. The hub's own downloader would start a killed download afresh."""
    while (start := file.held(folder)) < file.size:
        try:
            with (
                _get(file.url, start) as response,
                file.partial(folder).open("ab" if response.status_code == 206 else "wb", buffering=0) as output,
            ):
                for chunk in response.iter_bytes():
                    output.write(chunk)
                    yield output.tell()
            return
        except httpx2.TransportError:
            if file.held(folder) <= start:
                raise


@contextmanager
def _get(url: str, start: int) -> Iterator[httpx2.Response]:
    headers = build_hf_headers() | {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
    with hub.get_session().stream("GET", url, headers=headers, timeout=TIMEOUT, follow_redirects=True) as response:
        hf_raise_for_status(response)
        yield response


def _verify(file: Remote, folder: Path) -> None:
    intact = file.held(folder) == file.size
    if intact and re.fullmatch(r"[0-9a-f]{64}", file.etag):
        with file.partial(folder).open("rb") as stream:
            intact = hashlib.file_digest(stream, "sha256").hexdigest() == file.etag
    if not intact:
        file.partial(folder).unlink(missing_ok=True)
        raise Problem(f"{file.name} arrived damaged; run again to download it afresh")
