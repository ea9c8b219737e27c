"""The images that go with the user's message."""

import os
from collections.abc import Callable
from pathlib import Path

from ivralo.runtime.errors import Problem, UsageProblem
from ivralo.runtime.models.images import is_image_file, read_image
from ivralo.runtime.models.messages import Image
from ivralo.runtime.tracebacks import explain

MOST_IMAGES = 20
"""In one message."""


def given_image(path: str) -> Image:
    """For `--image`."""
    try:
        return read_image(Path(os.path.realpath(os.path.expanduser(path))), path)
    except OSError as error:
        raise UsageProblem(f"--image {path}: {error.strerror}. Give the path of an image file") from None
    except Problem as problem:
        raise UsageProblem(f"--image: {problem}") from None


def named_images(text: str, folder: Path, warn: Callable[[str], None]) -> list[Image]:
    """Those whose paths the user wrote. The message may be about a broken one, so it goes all the same."""
    if "@" not in text and "/" not in text:
        return []
    from ivralo.runtime.files.mentions import mentions_in

    images: list[Image] = []
    for mention in (one for one in mentions_in(text, folder) if is_image_file(one.place)):
        if len(images) == MOST_IMAGES:
            warn(f"Not attached: {mention.name} and any after it, as a message takes {MOST_IMAGES} images.")
            break
        try:
            images.append(read_image(mention.place.resolve(), mention.name))
        except (Problem, OSError) as error:
            warn(f"Not attached: {explain(error)}.")
    return images
