"""What a source's `where`, `dedup` and `decontaminate` must satisfy beyond keys and types."""

from collections.abc import Iterable, Mapping

from pipeline.recipe.schema import Source
from stages.errors import InputError, nearest
from stages.tiers.settings import Condition


def check_filters(source: Source) -> None:
    for condition in source.where:
        _check_condition(condition)
    if source.unit == "tokens" and source.records_removals:
        raise InputError("raw tokens have no text or fields for its filters to read. Filter them before tokenizing.")
    if any(benchmark.unit == "tokens" for benchmark in source.decontaminate):
        raise InputError('`decontaminate` compares words, so it cannot read `unit = "tokens"`. Give it the text.')


def _check_condition(condition: Condition) -> None:
    if (condition.field is None) == (condition.measure is None):
        raise InputError("each test of `where` needs either a `field` or a `measure`. Give it one of them.")
    subject = f"the `where` test on `{condition.measure or condition.field}`"
    bounded = condition.min is not None or condition.max is not None
    lists = {"in": condition.among, "not_in": condition.not_in}
    lists_and_files = lists | {"in_file": condition.in_file, "not_in_file": condition.not_in_file}
    given = [f"`{key}`" for key, value in lists_and_files.items() if value is not None] + ["a bound"] * bounded
    if not bounded and not any(lists_and_files.values()):
        raise InputError(
            f"{subject} tests nothing. Give it `min`, `max`, a list `in` or `not_in`, or a file of values."
        )
    if len(given) > 1:
        raise InputError(f"{subject} has both {given[0]} and {given[1]}. Write them as two tests.")
    if condition.measure and not bounded:
        raise InputError(f"{subject} has {given[0]}, but a measure is a number. Give it `min` or `max`.")
    if condition.min is not None and condition.max is not None and condition.min > condition.max:
        raise InputError(f"{subject} has `min` above `max`, so nothing can pass. Swap them.")
    if (condition.measure or "").endswith("share") and max(condition.min or 0, condition.max or 0) > 1:
        raise InputError(f"{subject} has a bound above 1, but it is a share. Write 30% as 0.3.")


def with_rivals(names: Iterable[str], sources: Mapping[str, Source]) -> list[str]:
    """These sources, then all others that their `against` names, at any remove."""
    found, checked = dict.fromkeys(names), set[str]()

    def visit(name: str, path: tuple[str, ...]) -> None:
        for rival in sources[name].against if name not in checked else ():
            if rival not in sources:
                raise InputError(
                    f"Source `{name}`: `against` names a source `{rival}` that the recipe lacks. "
                    f"{nearest(rival, sources)}"
                )
            if rival in path:
                circle = " -> ".join(f"`{step}`" for step in (*path[path.index(rival) :], rival))
                raise InputError(f"`against` goes in a circle: {circle}. Name only sources that win over this one.")
            if sources[rival].unit == "tokens":
                raise InputError(
                    f"Source `{name}`: `against` names `{rival}`, whose raw tokens have no words. Remove it."
                )
            found.setdefault(rival)
            visit(rival, (*path, rival))
        checked.add(name)

    for name in list(found):
        visit(name, (name,))
    return list(found)
