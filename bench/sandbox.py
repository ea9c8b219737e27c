"""What the sandbox adds to a command, and to a warm build: `python -m bench.sandbox [SCALE]`.

The builds need Cargo and CMake. `python -m bench.sandbox FOLDER FILE COMMAND` measures a clone of your own instead, by
adding a /* comment */ to FILE. CPU is that of the whole machine, so keep it otherwise idle.
"""

import os
import resource
import subprocess
import sys
import time
import timeit
from pathlib import Path
from statistics import median

import psutil
import trio

from bench.picture import scratch_home
from ivralo.actors import events as e
from tests.support.coding import coder
from tests.support.commands import command
from tests.support.repository import git, make_repository, write_files
from tests.support.scripted import call, scripted_session

SCALE = float(sys.argv[1]) if len(sys.argv) == 2 else 1
FILES, IGNORED, RUNS, MODULES = int(50_000 * SCALE), int(1_400 * SCALE), 5, int(60 * SCALE)
_RUST = 'pub fn f{0}(n: u64) -> String {{ (0..n).map(|x| format!("{{:?}}", (x, {0}))).collect() }}\n'
_C = '#include <stdio.h>\nint f{0}(int n) {{ return printf("%d", n + {0}); }}\n'
_CMAKE = "cmake_minimum_required(VERSION 3.20)\nproject(p C)\nfile(GLOB all *.c)\nadd_executable(p ${all})\n"
BUILDS = {
    "cargo test": {
        "Cargo.toml": '[package]\nname = "p"\nversion = "1.0.0"\nedition = "2021"\n',
        "src/lib.rs": "".join(f"pub mod m{n};\n" for n in range(MODULES)) + "#[test] fn t() { m0::f0(1000); }\n",
        **{f"src/m{n}.rs": _RUST.format(n) for n in range(MODULES)},
    },
    "cmake -B build && cmake --build build && ctest --test-dir build": {
        "CMakeLists.txt": _CMAKE + "enable_testing()\nadd_test(NAME t COMMAND p)\n",
        "main.c": '#include <stdio.h>\nint main(void) { return puts("1000") < 0; }\n',
        **{f"m{n}.c": _C.format(n) for n in range(MODULES)},
    },
}


def cpu():
    times = psutil.cpu_times()
    return times.user + times.nice + times.system


async def spans(workspace, script, clock, ends, **options):
    """What `clock` counted from the event before each of those that `ends` picks."""
    marks, found = [clock()], []

    def note(event):
        if ends(event):
            found.append(clock() - marks[-1])
        if isinstance(event, e.CallStarted | e.Replied):
            marks.append(clock())

    async with scripted_session(workspace, script, **options) as session:
        with session.listen(note):
            await session.turn("Go")
    assert all(one.status == "ok" for one in session.all(e.CallEnded) if one.tool == "run_command")
    assert all(one.verdict.passed for one in session.all(e.Checked))
    return found


def is_command(event):
    return isinstance(event, e.CallEnded) and event.tool == "run_command"


async def commands(folder):
    names = [f"d{n // 1000}/e{n // 35}/f{n}.py" for n in range(FILES)]
    workspace = make_repository(folder / "large", {".gitignore": "*.o\n"} | {name: name for name in names})
    write_files(workspace, {f"{name}.o": "" for name in names[:: FILES // IGNORED]})
    git(workspace, "gc", "-q")
    await trio.sleep(1.1)  # Git reads again each file that is as young as its index.
    status = median(timeit.repeat(lambda: git(workspace, "status"), number=1, repeat=9))
    print(f"git status on {len(names):,} files: {status * 1000:.0f} ms")
    script = {"Go": [*(command(f"echo {n} >out") for n in range(9)), "Done."]}
    for allow in ("confined", "run_command"):
        first, *rest = await spans(workspace, script, time.perf_counter, is_command, allow=[allow])
        print(f"--allow {allow}: {median(rest) * 1000:.0f} ms, {median(rest) / status:.1f} times; first {first:.1f} s")
    print(f"most memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MiB")


async def build(workspace, name, line):
    source, outside, inside, checks = (workspace / name).read_text(), [], [], []

    def edited(number):
        return f"{source}/* {number} */\n" if len(sys.argv) > 2 else source.replace("1000", number)

    def run_outside(text):
        write_files(workspace, {name: text})
        began = cpu()
        subprocess.run(line, shell=True, cwd=workspace, check=True, capture_output=True)
        return cpu() - began

    for number in range(RUNS):
        run_outside(source)
        outside.append(run_outside(edited(f"200{number}")))
        run_outside(source)

        async def edit(seen, number=number):
            await trio.sleep(5 * SCALE + 2 * outside[-1])  # The check's run on the old files is not to be counted.
            return call("edit_file", path=name, old=source, new=edited(f"300{number}"))

        script = {"Go": [coder(check=line), "Done."], "Code": [edit, command(line), "Done."]}
        answers = lambda question: "n" if question.kind == "patch" else "y"  # noqa: E731
        ends = lambda event: is_command(event) or isinstance(event, e.Checked)  # noqa: E731
        own, check = await spans(workspace, script, cpu, ends, answers=answers)
        inside.append(own)
        checks.append(check)
    plain = median(outside)
    print(f"{line}: {plain:.2f} s of CPU outside")
    print(f"  a coder's first run: {median(inside) / plain:.2f} times that (target: at most 1.5)")
    print(f"  its check: {median(checks) / plain:.2f} times that (target: at most 1.5)")


async def main(folder):
    git(folder, "config", "--global", "gc.auto", "0")
    if len(sys.argv) > 2:
        return await build(Path(sys.argv[1]).resolve(), *sys.argv[2:])
    await commands(folder)
    for line, files in BUILDS.items():
        workspace = make_repository(folder / line.split()[0], files | {".gitignore": "build\ntarget\nCargo.lock\n"})
        await build(workspace, next(name for name, text in files.items() if "1000" in text), line)


if __name__ == "__main__":
    homes = {f"{tool.upper()}_HOME": os.path.expanduser(f"~/.{tool}") for tool in ("rustup", "cargo")}
    homes = {name: os.environ.get(name, usual) for name, usual in homes.items()}
    with scratch_home() as scratch:
        os.environ.update(homes)
        trio.run(main, scratch)
