"""Every way by which an image reaches a model."""

import base64
import io
import json
import os

import pytest
from PIL import Image

from tests.support.extensions import declare, listing_server
from tests.support.families import KEY, Anthropic
from tests.support.scripted import call, last_result, open_instance, scripted_session
from tests.support.server import run_ivralo
from tests.support.terminal import ENTER, IDLE, open_terminal


def picture(size=(8, 6), kind="PNG", mode="RGB"):
    Image.new(mode, size).save(data := io.BytesIO(), kind)
    return data.getvalue()


def sizes(request):
    images = [image for message in request.messages for image in getattr(message, "images", ())]
    return [(one.media_type, Image.open(io.BytesIO(base64.b64decode(one.data))).size) for one in images]


@pytest.mark.parametrize(
    ("name", "made", "sent"),
    [
        ("a.png", {}, ("image/png", (8, 6))),
        ("A.PNG", {"kind": "JPEG"}, ("image/jpeg", (8, 6))),
        ("screenshot", {}, ("image/png", (8, 6))),
        ("a.bmp", {"kind": "BMP"}, ("image/png", (8, 6))),
        ("a.tif", {"kind": "TIFF", "mode": "I;16"}, ("image/png", (8, 6))),
        ("a.jpg", {"kind": "JPEG", "mode": "CMYK", "size": (9000, 900)}, ("image/jpeg", (2000, 200))),
    ],
)
async def test_read_file_shows_an_image_also_after_a_resume(workspace, name, made, sent):
    (workspace / name).write_bytes(picture(**made))
    async with scripted_session(workspace, {"Begin": [call("read_file", path=name), "Seen."]}) as session:
        await session.turn("Begin")
    (workspace / name).unlink()
    async with scripted_session(workspace, {"Again": ["Yes."]}, resume="latest") as session:
        await session.turn("Again")
    assert sizes(session.model.seen[0].request) == [sent]


@pytest.mark.parametrize(
    ("length", "said"), [(45, "a.png is a broken image"), (21 << 20, "a.png is an image of over 20 MB")]
)
async def test_a_broken_or_huge_image_is_refused_by_name(workspace, length, said):
    (workspace / "a.png").write_bytes(picture())
    os.truncate(workspace / "a.png", length)
    async with scripted_session(workspace, {"Begin": [call("read_file", path="a.png"), last_result]}) as session:
        assert said in (await session.turn("Begin")).answer
    done = run_ivralo("ask", "Go", "--image", "a.png", cwd=workspace)
    assert done.returncode == 2 and said in done.stderr


async def test_an_instance_s_paths_and_an_mcp_result_bring_images(workspace, home):
    (workspace / "a.png").write_bytes(picture())
    shot = {"type": "image", "mimeType": "image/png", "data": base64.b64encode(picture((3, 3))).decode()}
    declare(home / "mcp.json", web=listing_server([{"name": "shoot", "inputSchema": {}}], {"content": [shot]}))
    script = {"Begin": [open_instance("Look", paths=["a.png"]), call("mcp__web__shoot"), "Done."], "Look": ["Seen."]}
    async with scripted_session(workspace, script, answers="y") as session:
        await session.turn("Begin")
    assert sizes(session.model.requests("Look")[0].request) == [("image/png", (8, 6))]
    assert sizes(session.model.seen[-1].request) == [("image/png", (3, 3))]


def test_the_user_s_own_paths_attach_images_and_piped_ones_do_not(workspace, home, tmp_path, monkeypatch):
    monkeypatch.setenv("IVRALO_API_KEY", KEY)
    for place in (workspace / "a.png", outside := tmp_path / "Screen Shot.png"):
        place.write_bytes(picture())
    (workspace / "bad.png").write_text("no")

    def attached():
        return json.dumps(server.bodies[-1]["messages"][-1]).count('"base64"')

    with Anthropic(lambda *_: f"Answer {len(server.bodies)}.") as server:
        server.configure(home)
        done = run_ivralo("ask", "See @a.png, @bad.png", "--image", outside, cwd=workspace, input=f"'{outside}'")
        assert attached() == 2 and "Not attached: bad.png is a broken image" in done.stderr
        with open_terminal(workspace) as terminal:
            for number, pasted in enumerate(
                [str(outside).replace(" ", "\\ "), f"'{outside}'", outside.as_uri(), str(outside)], 2
            ):
                terminal.paste(pasted)
                terminal.press(ENTER)
                terminal.see(f"Answer {number}.", "with 1 image", IDLE)
                assert attached() == 1
