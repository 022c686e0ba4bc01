"""Formats scores as tables."""

import collections
import re
from collections.abc import Iterable, Mapping, Sequence


def get_scores_by_type(scores: Mapping[str, float]) -> list[tuple[str, float, float, float, int]]:
    """Rows of label, precision, recall, F1 and gold count, ending with all types together."""
    suffixes = {name[3:]: name[2:] for name in scores if name.startswith("f1/")}
    return [
        (
            label,
            scores[f"precision{s}"],
            scores[f"recall{s}"],
            scores[f"f1{s}"],
            int(scores[f"support{s}"]),
        )
        for label, s in [*suffixes.items(), ("all types", "")]
    ]


def format_scores(scores: Mapping[str, float]) -> str:
    rows = get_scores_by_type(scores)
    width = max(len(row[0]) for row in rows)
    lines = [f"{'type':<{width}}  precision  recall      f1  entities"]
    for label, precision, recall, f1, support in rows:
        lines.append(f"{label:<{width}}  {precision:9.2f}  {recall:6.2f}  {f1:6.2f}  {support:8}")
    headline = (
        f"{name} {scores[name]:.2f}" for name in ("f1", "span_f1", "paper_f1") if name in scores
    )
    predictors = [
        f"{name.split('/')[1]} {score:.2f}"
        for name, score in scores.items()
        if re.fullmatch(r"predictors/\w+/f1", name)
    ]
    by_predictor = [f"f1 by predictor: {'   '.join(predictors)}"] if predictors else []
    return "\n".join([*lines, "", "   ".join(headline), *by_predictor])


def format_markdown_table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (heading, ["---"] * len(heading), *rows)
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def merge_member_scores(
    scores: Mapping[str, Mapping[str, float]], is_mixture: bool
) -> dict[str, float]:
    """The first member's scores, and for a mixture every member's as `members/NAME/f1` and so
    on."""
    merged = dict(next(iter(scores.values())))
    for member, member_scores in scores.items() if is_mixture else ():
        merged |= {f"members/{member}/{name}": value for name, value in member_scores.items()}
    return merged


def format_member_scores(scores: Mapping[str, float]) -> str:
    """A table for each member that `merge_member_scores` has named, or else the one table."""
    by_member: dict[str, dict[str, float]] = collections.defaultdict(dict)
    for key, value in scores.items():
        if key.startswith("members/"):
            _, member, name = key.split("/", 2)
            by_member[member][name] = value
    tables = [f"{member}\n{format_scores(table)}" for member, table in by_member.items()]
    return "\n\n".join(tables) or format_scores(scores)
