"""Runs a sweep of data sets, shots, seeds and variants, and writes its table and plot.

    python -m launch.study launch/sweeps/table2.toml --out runs/table2 --kind gpu --chips 8

Repeat the command to resume. A run that the results file already holds is not made again.
"""

import argparse
import importlib.util
import json
import pathlib
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from typing import Any

from etils import epath

from launch.grid import Result, Run, Sweep, read_results, read_sweep, write_results
from launch.report import format_table, render_plot, update_page
from launch.staleness import check_current
from twoiner_seqio.checkpoints.manifest import MANIFEST_FILE
from twoiner_seqio.config.settings import DecodingSettings
from twoiner_seqio.errors import UserError

_LAUNCH = pathlib.Path(__file__).parent
_SCORES = ("split", "f1", "precision", "recall", "span_f1", "paper_f1", "calibration_error")


def main(arguments: Sequence[str]) -> int:
    options = _build_parser().parse_args(arguments)
    sweep, out = read_sweep(options.sweep), epath.Path(options.out)
    if importlib.util.find_spec("matplotlib") is None:
        raise UserError("The plot needs Matplotlib: pip install -c constraints.txt '.[sweeps]'")
    path = options.results or pathlib.Path("results", f"{options.sweep.stem}.jsonl")
    results = read_results(path)
    if not options.report_only:
        check_current(sweep, results, path)

    def collect() -> list[Run]:
        """Records the runs that have finished, and returns the others."""
        for run in sweep.runs:
            if run.key not in results and (run.directory(out) / "metrics.json").exists():
                results[run.key] = _read_run(run, run.directory(out))
                write_results(path, results)
        return [run for run in sweep.runs if run.key not in results]

    pending = collect()
    if pending and not options.report_only:
        commit = _git("rev-parse", "--short", "HEAD") or "unknown"
        commit += "-dirty" * bool(_git("status", "--porcelain", "gin", "twoiner_seqio"))
        with tempfile.NamedTemporaryFile("w", suffix=".jobs") as jobs:
            for run in pending:
                line = ["train", *run.arguments, f"--gin.MODEL_DIR={str(run.directory(out))!r}"]
                print(shlex.join(line), file=jobs, flush=True)
                _note_commit(run.directory(out), commit)
            command = _launcher(options, jobs.name)
            with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as launcher:
                for _ in launcher.stdout or ():  # A line for each run that ends.
                    print(f"{len(collect())} of {len(sweep.runs)} runs are left.", file=sys.stderr)
        pending = collect()

    _report(sweep, results, out, options)
    if pending:
        print(f"{len(pending)} runs have not finished. The same command resumes.", file=sys.stderr)
    return int(bool(pending) and not options.report_only)


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m launch.study", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("sweep", type=pathlib.Path, help="a file like those in launch/sweeps/")
    add("--out", required=True, help="the directory for the runs, table.md and plot.png")
    add("--results", type=pathlib.Path, help="default: results/SWEEP.jsonl")
    add("--kind", choices=["cpu", "gpu", "tpu"], default="cpu")
    add("--chips", default="1", help="how many runs this machine makes at once")
    add("--pod", nargs=2, metavar=("NAME", "ZONE"), help="run on a pod, with --out in a bucket")
    add("--page", type=pathlib.Path, help="a Markdown page whose copy of the table is renewed")
    add("--report-only", action="store_true", help="start no run")
    return parser


def _launcher(options: argparse.Namespace, jobs: str) -> list[str]:
    if options.pod:
        name, zone = options.pod
        return [str(_LAUNCH / "tpu.sh"), "sweep", "--name", name, "--zone", zone, "--jobs", jobs]
    logs = f"runs/logs/{options.sweep.stem}" if "://" in options.out else f"{options.out}/logs"
    machine = ["--kind", options.kind, "--chips", options.chips]
    return [str(_LAUNCH / "sweep.sh"), "--jobs", jobs, "--logs", logs, *machine]


def _note_commit(directory: epath.Path, commit: str) -> None:
    """Before the run, since the checkout may move on. A resumed run can have several."""
    earlier = _commits(directory) if any(directory.glob("checkpoint_*")) else []
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "commits.txt").write_text("\n".join(dict.fromkeys([*earlier, commit])))


def _git(*arguments: str) -> str:
    command = ["git", *arguments]
    return subprocess.run(
        command, cwd=_LAUNCH.parent, capture_output=True, text=True
    ).stdout.strip()


def _commits(directory: epath.Path) -> list[str]:
    path = directory / "commits.txt"
    return path.read_text().split() if path.exists() else []


def _read_run(run: Run, directory: epath.Path) -> Result:
    metrics, manifest = (
        json.loads((directory / name).read_bytes()) for name in ("metrics.json", MANIFEST_FILE)
    )
    search: dict[str, Any] = {name: manifest[name] for name in DecodingSettings.model_fields}
    return {
        "arguments": run.arguments,
        "scores": {n: v for n, v in metrics.items() if n in _SCORES or n.startswith("predictors/")},
        "commit": " ".join(_commits(directory)),
        "settings": manifest["experiment"] | search,
    }


def _report(
    sweep: Sweep, results: dict[str, Result], out: epath.Path, options: argparse.Namespace
) -> None:
    table = format_table(sweep, results)
    out.mkdir(parents=True, exist_ok=True)
    (out / "table.md").write_text(f"# {sweep.title}\n\n{table}\n")
    (out / "plot.png").write_bytes(render_plot(sweep, results))
    if options.page:
        page = update_page(options.page.read_text("utf-8"), options.sweep.stem, table)
        options.page.write_text(page, "utf-8")
    print(table)


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except (UserError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
