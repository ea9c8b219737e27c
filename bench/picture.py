"""Draws docs/terminal.png from a real run of the tutorial, against a scripted server.

python -m bench.picture           the picture
python -m bench.picture FOLDER    also each moment of a run with three instances, at two sizes, dark and light
"""

import os
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from PIL import Image, ImageColor, ImageDraw, ImageFont

from tests.support.scene import ASK, Scene, make_project, python_first
from tests.support.server import serve
from tests.support.terminal import CTRL_O, CTRL_T, ESC, IDLE, LISTENING, UP, open_terminal
from tests.support.tutorial import SCRIPT, follow_tutorial

PICTURE = Path(__file__).parents[1] / "docs" / "terminal.png"
THEMES = ("dark", "light")
COLOURS = {
    "paper": ("#16181d", "#ffffff"),
    "default": ("#d8dce4", "#24292f"),
    "red": ("#f07178", "#cf222e"),
    "green": ("#8fd08a", "#1a7f37"),
    "brown": ("#e6c173", "#9a6700"),
    "blue": ("#6cb0f5", "#0969da"),
    "magenta": ("#c792ea", "#8250df"),
    "cyan": ("#5fc9d3", "#1b7c83"),
}
SETTINGS = 'context_window = 32768\n[prices."chat:scripted"]\ninput = 3\noutput = 15\n'
SIZE, CELL, MARGIN = 20, (12, 25), 20


def draw(screen, theme, rows=None):
    colours = {name: ImageColor.getrgb(pair[THEMES.index(theme)]) for name, pair in COLOURS.items()}
    rows = rows or range(screen.lines)
    faces = {(False, False): "", (True, False): "-Bold", (False, True): "-Oblique", (True, True): "-BoldOblique"}
    fonts = {key: ImageFont.truetype(f"DejaVuSansMono{face}.ttf", SIZE) for key, face in faces.items()}
    image = Image.new(
        "RGB", (screen.columns * CELL[0] + 2 * MARGIN, len(rows) * CELL[1] + 2 * MARGIN), colours["paper"]
    )
    pen = ImageDraw.Draw(image)
    for place, row in enumerate(rows):
        for column in range(screen.columns):
            cell, (x, y) = screen.buffer[row][column], (MARGIN + column * CELL[0], MARGIN + place * CELL[1])
            ink = colours.get(cell.fg, colours["default"])
            if cell.blink:
                ink = tuple((3 * one + 2 * paper) // 5 for one, paper in zip(ink, colours["paper"], strict=True))
            at_cursor = (screen.cursor.x, screen.cursor.y) == (column, row) and not screen.cursor.hidden
            if cell.reverse or at_cursor:
                pen.rectangle((x, y, x + CELL[0] - 1, y + CELL[1] - 1), ink)
                ink = colours["paper"]
            if cell.data == "─":
                pen.rectangle((x, y + CELL[1] // 2, x + CELL[0] - 1, y + CELL[1] // 2), ink)
            elif cell.data == "│":
                pen.rectangle((x + CELL[0] // 2, y, x + CELL[0] // 2, y + CELL[1] - 1), ink)
            else:
                pen.text((x, y), cell.data, ink, fonts[cell.bold, cell.italics])
            if cell.underscore:
                pen.line((x, y + CELL[1] - 3, x + CELL[0], y + CELL[1] - 3), ink)
    return image


@contextmanager
def scratch_home():
    """An environment with none of the developer's keys or settings."""
    saved = dict(os.environ)
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder).resolve()
        (home / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.com\n")
        (home / "ivralo").mkdir()
        os.environ.clear()
        os.environ.update(PATH=saved["PATH"], HOME=str(home), IVRALO_HOME=str(home / "ivralo"), LANG="C.UTF-8")
        try:
            yield home
        finally:
            os.environ.clear()
            os.environ.update(saved)


def moments(size):
    """Plays the scene, and yields the name and the screen of each moment."""
    scene = Scene()
    with (
        scratch_home() as home,
        serve(scene.script, SETTINGS),
        open_terminal(make_project(home / "jobs"), size=size, PATH=python_first()) as terminal,
    ):
        terminal.press("/")
        terminal.see("/instances")
        yield "commands", terminal.screen
        terminal.send("\x7f" + ASK)
        terminal.see("edit_file jobs/nightly.py", LISTENING)
        yield "edit", terminal.screen
        terminal.press("w")
        terminal.see("test_nightly.py → exit", "Waiting on any instance")
        yield "working", terminal.screen
        scene.release["finder"].set()
        terminal.see("instance 1 done")
        terminal.press(CTRL_T)
        terminal.see("Team ·")
        yield "team", terminal.screen
        terminal.press(CTRL_T)
        scene.release["coder"].set()
        terminal.see("Apply its patch", LISTENING)
        yield "patch", terminal.screen
        terminal.press("y")
        terminal.see("instance 2 done")
        scene.release["reviewer"].set()
        terminal.see(IDLE, "Changed:")
        yield "answer", terminal.screen
        terminal.press(CTRL_O)
        terminal.see("Transcript of")
        terminal.press(UP)
        terminal.see("Code Engineer instance 2 · run")
        yield "steps", terminal.screen
        terminal.press(ESC)


def draw_patch_dialog(terminal):
    """From the user's request down to the footer."""
    if "Apply its patch" in terminal.shown:
        rows = terminal.shown.splitlines()
        first = next(number for number, row in enumerate(rows) if row.startswith("› Have a coder"))
        picture = draw(terminal.screen, "dark", range(first, len(rows)))
        picture.quantize(128, dither=Image.Dither.NONE).save(PICTURE, optimize=True)


def main():
    with scratch_home() as home, serve(SCRIPT, SETTINGS):
        follow_tutorial(home, at_dialog=draw_patch_dialog)
    for folder in sys.argv[1:]:
        for columns, lines in ((80, 24), (140, 40)):
            for name, screen in moments((columns, lines)):
                for theme in THEMES:
                    draw(screen, theme).save(Path(folder, f"{name}-{columns}x{lines}-{theme}.png"))


if __name__ == "__main__":
    main()
