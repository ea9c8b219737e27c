"""The two error rates of `ivralo why` on the model-labelled claims. Run: python -m bench.why"""

import os
import tempfile
from pathlib import Path

import trio

from tests.support.claims import FOLDER, judge, load


def main():
    for name in sorted(path.stem for path in FOLDER.glob("*.json")):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.com\n")
            os.environ.update(HOME=folder, IVRALO_HOME=f"{folder}/home")
            judged = trio.run(judge, load(name), Path(folder, "workspace").resolve())
        for label, error in ((True, "supported, but told no evidence"), (False, "unsupported, but matched")):
            chains = [chain for _, labelled, chain in judged if labelled is label]
            wrong = [chain for chain in chains if chain.supported is not label]
            print(f"{name}: {error}: {len(wrong)} of {len(chains)}")
            for chain in wrong:
                print(f"    {chain.claim}  (unmatched: {', '.join(chain.unmatched) or 'nothing'})")


if __name__ == "__main__":
    main()
