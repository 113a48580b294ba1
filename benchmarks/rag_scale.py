"""Time and peak memory of `tooldeck rag index --method local` at several sizes of one corpus. Needs Linux or macOS.

    python benchmarks/rag_scale.py FOLDER [--sizes 0.1 1] [--embedding-model NAME]

FOLDER is as for rag_recall.py. A size over 1 adds copies whose names are all respelt, so that each copy brings new
entities and no cached vector.
"""

import argparse
import asyncio
import json
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rag_recall import question_sets, time_searches

from tooldeck.rag.status import index_status
from tooldeck.rag.words import COMMON


def respelt(text: str, copy: int) -> str:
    ending = "aeiouynrs"[(copy - 1) % 9] * math.ceil(copy / 9) if copy else ""
    return re.sub(r"\b[A-Z]\w+", lambda word: word[0] if word[0].lower() in COMMON else word[0] + ending, text)


def index(root: Path) -> str:
    command = [sys.executable, "-m", "tooldeck", "rag", "index", "--method", "local", "--root", str(root)]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as child:
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit("Indexing failed.")
    megabytes = usage.ru_maxrss / (1024**2 if sys.platform == "darwin" else 1024)
    return f"{time.perf_counter() - start:.0f} s ({usage.ru_utime + usage.ru_stime:.0f} s of CPU), {megabytes:,.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sizes", type=float, nargs="+", default=[0.1, 1])
    parser.add_argument("--embedding-model")
    options = parser.parse_args()
    if options.embedding_model:
        os.environ["TOOLDECK_EMBEDDING_MODEL"] = options.embedding_model
    corpus = json.loads((options.folder / "corpus.json").read_text(encoding="utf-8"))
    questions = [text for text, _ in question_sets(options.folder)["multi-hop"]]
    for size in options.sizes:
        copies = range(math.ceil(size))
        records = [{key: respelt(text, copy) for key, text in each.items()} for copy in copies for each in corpus]
        with tempfile.TemporaryDirectory() as scratch:
            root = Path(scratch)
            (root / "input").mkdir()
            (root / "input/corpus.json").write_text(json.dumps(records[: round(size * len(corpus))]), encoding="utf-8")
            first = index(root)
            (root / "input/added.txt").write_text("Ada Lovelace worked with Charles Babbage.", encoding="utf-8")
            again, status = index(root), index_status(root)
            print(f"x{size:g}: {status['passages']:,} passages, {status['entities']:,} entities")
            print(f"  index: {first}\n  after adding a file: {again}")
            print(f"  search_passages: {asyncio.run(time_searches(root, questions))}", flush=True)


if __name__ == "__main__":
    main()
