"""Checking a step, epoch or position that a user asks about, so that a wrong one names the nearest that is right."""

from stages.errors import InputError


def check_range(noun: str, number: int, count: int, whole: str) -> None:
    if not count:
        raise InputError(f"{whole} has no {noun}s.")
    if not 0 <= number < count:
        raise InputError(
            f"There is no {noun} {number}: {whole} has {noun}s 0 to {count - 1}.\n"
            f"The nearest is `--{noun} {min(max(number, 0), count - 1)}`."
        )


def refuse_ranks(arm: str, rank: int | None, micro: int | None) -> None:
    """For an arm whose steps do not depend on who reads them."""
    if rank is not None or micro is not None:
        raise InputError(
            f"`--rank` and `--micro` are for streams. A step of `{arm}` is one global batch, of which rank r "
            "gets the rows r, r + world size and so on.\nLeave them out."
        )
