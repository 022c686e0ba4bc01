"""Finds and parses gin files and bindings."""

import ast
import pathlib
import re
from collections.abc import Sequence

import gin

from twoiner_seqio.errors import UserError, suggest

_PACKAGE = pathlib.Path(__file__).parent.parent
# A wheel holds `gin/` and `t5x_configs/` inside the package, and a checkout beside it.
BUNDLED = _PACKAGE if (_PACKAGE / "gin").is_dir() else _PACKAGE.parent


def find_file(name: str, search_paths: Sequence[str]) -> pathlib.Path | None:
    return next(
        (path for root in search_paths if (path := pathlib.Path(root, name)).is_file()), None
    )


def check_files(names: Sequence[str], search_paths: Sequence[str]) -> None:
    for name in names:
        if not find_file(name, search_paths) and not name.startswith("t5x/") and "://" not in name:
            bundled = [str(path.relative_to(BUNDLED)) for path in BUNDLED.glob("gin/**/*.gin")]
            raise UserError(f"There is no gin file {name}. {suggest(name, bundled)}")


def read_statements(
    name: str, search_paths: Sequence[str], seen: frozenset[str] = frozenset()
) -> list[str]:
    """The lines of a gin file and of those that it includes."""
    path = find_file(name, search_paths)
    lines = path.read_text("utf-8-sig", errors="replace").splitlines() if path else []
    included = [
        match[1] for line in lines if (match := re.match(r"include\s+['\"](.+)['\"]", line))
    ]
    seen |= {name}
    return lines + [
        line
        for other in included
        if other not in seen
        for line in read_statements(other, search_paths, seen)
    ]


def uses_upstream(names: Sequence[str], search_paths: Sequence[str]) -> bool:
    lines = [line for name in names for line in read_statements(name, search_paths)]
    pattern = r"(import|from)\s+t5x\b|include\s+['\"]t5x/"
    return any(name.startswith("t5x/") for name in names) or any(
        re.match(pattern, line) for line in lines
    )


def parse_binding_flag(flag: str) -> str:
    """`--gin.NAME=VALUE`. A value whose quotes the shell ate is taken as a string."""
    name, equals, value = flag.removeprefix("--gin.").partition("=")
    if not (name and equals):
        raise UserError(f"{flag} has no value. Write it as --gin.NAME=VALUE.")
    try:
        ast.literal_eval(value)
    except (ValueError, SyntaxError):
        if not value.lstrip().startswith(tuple("@%([{'\"")):
            value = repr(value)
    return f"{name} = {value}"


def parse(names: Sequence[str], bindings: Sequence[str], search_paths: Sequence[str]) -> None:
    for path in search_paths:
        gin.add_config_file_search_path(path)
    try:
        gin.parse_config_files_and_bindings(names, bindings, finalize_config=False)
    except (SyntaxError, ValueError, ImportError, NameError, AttributeError) as error:
        raise UserError(
            "The gin configuration is not valid: " + " ".join(str(error).split())
        ) from error
