"""What an arm with `draw = "chunks"` must satisfy beyond keys and types. None of it needs the data."""

from itertools import pairwise

from pipeline.recipe.schema import ArmSettings, MixEntry, Source
from stages.errors import InputError
from stages.files.urls import without_credentials
from stages.store.pins import without_defaults

_ENTRY_KEYS = ("source", "pool", "weight", "passes", "seed", "max_passes")
_MOST_ROWS = 1 << 48


def check_chunks(arm: ArmSettings, sources: dict[str, Source]) -> None:
    if arm.epochs != 1:
        raise InputError("a chunk arm has no epochs. Set `epochs = 1`, and give its length as `targets` or `passes`.")
    mixes = [arm.mix, *(phase.mix for phase in arm.phases if phase.mix)]
    amounts = [_check_mix(mix, arm) for mix in mixes]
    if arm.temperature is not None and None not in amounts:
        raise InputError(
            "`temperature` weighs only a mix whose entries have no `weight` or `passes`. Remove those, or it."
        )
    if amounts[-1] == "passes" and arm.targets is not None:
        raise InputError(
            "both `targets` and the `passes` of its last mix set its length. Remove `targets`, or use `weight`."
        )
    if amounts[-1] != "passes" and arm.targets is None:
        raise InputError("nothing sets its length. Set `targets`, or give each entry of its last mix `passes`.")
    if arm.targets is not None and arm.targets < arm.context:
        raise InputError(f"`targets` is {arm.targets:,}, less than one row of {arm.context:,}. Raise it.")
    if (arm.targets or 0) + sum(phase.start + phase.skip for phase in arm.phases) > _MOST_ROWS * arm.context:
        raise InputError("it would pass 2^48 rows. Lower `targets`, `start` or `skip`.")
    _check_phases(arm)
    first: dict[str, MixEntry] = {}
    for entry in arm.entries:
        earlier = first.setdefault(entry.source, entry)
        for key in ("pool", "seed"):
            if getattr(entry, key) != getattr(earlier, key):
                raise InputError(
                    f"`{entry.source}` has another `{key}` in a later phase, so it could not go on where it stopped. "
                    "Give it the same one in every mix."
                )


def check_chunk_keys(arm: ArmSettings) -> None:
    for key in ("phases", "temperature", "spool"):
        if getattr(arm, key) and arm.draw != "chunks":
            raise InputError(f'`{key}` needs `draw = "chunks"`. Set that, or remove it.')


def _check_mix(mix: list[MixEntry], arm: ArmSettings) -> str | None:
    """Gives the key by which its entries say how much they give, or None if their size decides."""
    for number, entry in enumerate(mix):
        subject = f"the mix entry for `{entry.source}`"
        if unfit := [key for key in without_defaults(entry) if key not in _ENTRY_KEYS]:
            keys = ", ".join(f"`{key}`" for key in _ENTRY_KEYS[1:])
            raise InputError(f"{subject} has `{unfit[0]}`, but in a chunk arm it takes only {keys}.")
        if entry.weight is not None and entry.weight <= 0:
            raise InputError(f"{subject} needs a positive `weight`. To stop a source, leave it out of the mix.")
        if entry.weight is not None and entry.passes is not None:
            raise InputError(f"{subject} has both `weight` and `passes`, each of which sets its amount. Remove one.")
        if any(entry.source == other.source for other in mix[:number]):
            raise InputError(f"`{entry.source}` is in a mix twice. Keep one entry, with the sum of both.")
    amounts = {"weight" if entry.weight else "passes" if entry.passes else None for entry in mix}
    if len(amounts) > 1 or (amounts == {None} and len(mix) > 1 and arm.temperature is None):
        raise InputError(
            "give every entry of a mix a `weight`, or every one `passes`. Or give them neither, and set `temperature` "
            "on the arm to weigh them by size."
        )
    return amounts.pop()


def _check_phases(arm: ArmSettings) -> None:
    for earlier, later in pairwise(arm.phases):
        if later.start <= earlier.start:
            raise InputError(
                f"the phase with `start = {later.start:_}` follows one with `start = {earlier.start:_}`. "
                "List phases in the order of the run, and join those that start together."
            )
    for phase in arm.phases:
        subject = f"the phase with `start = {phase.start:_}`"
        if not (phase.mix or phase.skip or phase.withdraw):
            raise InputError(f"{subject} changes nothing. Give it `mix`, `skip` or `withdraw`.")
        if arm.targets is not None and phase.start // arm.context >= arm.targets // arm.context:
            raise InputError(
                f"{subject} has no row, since the run ends at `targets = {arm.targets:_}`. Raise `targets`."
            )
        for path in phase.withdraw:
            if {"*", "?"} & set(without_credentials(path)):
                raise InputError(
                    f"{subject} withdraws the glob `{path}`, so a new file would change rows that are already trained "
                    "on. Name each file, and give a new list a new phase."
                )
