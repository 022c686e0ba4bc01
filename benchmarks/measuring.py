"""Takes each measurement in a process of its own, and keeps it, so that a stopped run resumes."""

import importlib
import json
import os
import subprocess
import sys
import time
from typing import Any

from benchmarks.models import WORK


def measure(function: str, *arguments: Any) -> dict[str, Any]:
    """What `benchmarks.<function>` returns. Deleting its file in WORK has it measured again."""
    kept = WORK / "measured" / f"{' '.join(map(str, (function, *arguments)))}.json"
    if not kept.exists():
        print(f"Measuring {kept.stem}", file=sys.stderr)
        kept.parent.mkdir(parents=True, exist_ok=True)
        request = json.dumps([function, arguments, str(kept)])
        subprocess.run([sys.executable, "-m", __name__, request], check=True, stdout=sys.stderr)
    return json.loads(kept.read_bytes())


def time_process(command: list[str], **options: Any) -> dict[str, float]:
    start = time.perf_counter()
    process = subprocess.Popen(command, **options)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(status, command)
    return {"seconds": time.perf_counter() - start, "gigabytes": usage.ru_maxrss * 1024 / 1e9}


if __name__ == "__main__":
    from twoiner_seqio.cli import process

    process.prepare()  # The baselines gain from its allocator settings too.
    function, arguments, kept = json.loads(sys.argv[1])
    module, name = function.split(".")
    result = getattr(importlib.import_module(f"benchmarks.{module}"), name)(*arguments)
    with open(kept, "w") as file:
        json.dump(result, file)
