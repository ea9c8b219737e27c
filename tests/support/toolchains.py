"""Real tools for the sandbox's tests. Run as a module, this downloads them ahead of the tests."""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

CACHE = Path(__file__).parents[2] / ".contracts_cache"
OLD_BUBBLEWRAP = CACHE / "bubblewrap-0.8.0/usr/bin/bwrap"
VITEST = CACHE / "vitest-3.2.4"
JEST = CACHE / "jest-29.7.0"
ACPX = CACHE / "acpx-0.19.1"


def download_old_bubblewrap():
    """Debian 12 has it. Elsewhere its tests are skipped."""
    if OLD_BUBBLEWRAP.exists() or not shutil.which("apt-cache"):
        return
    listed = subprocess.run(["apt-cache", "madison", "bubblewrap"], capture_output=True, text=True).stdout
    if version := re.search(r"\b0\.8\.0-\S+", listed):
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run(["apt-get", "-qq", "download", f"bubblewrap={version[0]}"], cwd=folder, check=True)
            subprocess.run(["dpkg-deb", "-x", *Path(folder).glob("*.deb"), OLD_BUBBLEWRAP.parents[2]], check=True)


def download_vitest():
    if not (VITEST / "node_modules/.bin/vitest").exists():
        VITEST.mkdir(exist_ok=True)
        (VITEST / "package.json").write_text('{"type": "module", "scripts": {"test": "vitest run"}}')
        subprocess.run(["npm", "install", "--silent", "-D", "vitest@3.2.4", "vite@6"], cwd=VITEST, check=True)


def download_jest():
    if not (JEST / "node_modules/.bin/jest").exists():
        JEST.mkdir(exist_ok=True)
        (JEST / "package.json").write_text('{"scripts": {"test": "jest"}}')
        subprocess.run(["npm", "install", "--silent", "-D", "jest@29.7.0"], cwd=JEST, check=True)


def download_acpx():
    """A real client of the Agent Client Protocol. It brings the published schema, and needs Node 22."""
    if not (ACPX / "node_modules/.bin/acpx").exists():
        ACPX.mkdir(exist_ok=True)
        (ACPX / "package.json").write_text("{}")
        packages = "acpx@0.19.1", "@agentclientprotocol/sdk@1.9.0", "node@22"
        subprocess.run(["npm", "install", "--silent", *packages], cwd=ACPX, check=True)


if __name__ == "__main__":
    CACHE.mkdir(exist_ok=True)
    download_old_bubblewrap()
    download_vitest()
    download_jest()
    download_acpx()
