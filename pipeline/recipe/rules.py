"""What a recipe must satisfy beyond keys and types. None of it needs the data."""

import datetime
from fractions import Fraction

from pipeline.recipe.chunk_rules import check_chunk_keys, check_chunks
from pipeline.recipe.example_keys import check_example_keys
from pipeline.recipe.filter_rules import check_filters
from pipeline.recipe.schema import LICENCE_KEYS, ArmSettings, MixEntry, Source
from stages.errors import InputError, nearest
from stages.store.pins import without_defaults

_REFUSED_LICENCES = ("unknown", "none", "proprietary")
_MOST_PASSES = 10_000
_RAW_KEYS = {"files", "unit", "validation", "text", "dtype", "eos_id", "dedup", *LICENCE_KEYS}


def check_licence(name: str, source: Source) -> None:
    missing = [f"`{key}`" for key, value in source.licence.items() if not value.strip()]
    if missing:
        raise InputError(
            f"Source `{name}` does not declare {', '.join(missing)}, so it is refused.\n"
            f"Add {'that key' if len(missing) == 1 else 'those keys'} under [sources.{name}] in the recipe."
        )
    if source.license.strip().casefold() in _REFUSED_LICENCES:
        raise InputError(
            f'Source `{name}` has `license = "{source.license}"`, so it is refused.\n'
            "Declare the licence under which you may train on it, or take it out of the arm.\n"
            'For data that your organisation owns, say so: `license = "LicenseRef-internal"`, with `license_url` '
            'naming the policy or contract that allows training, and `redistribution = "not allowed"`.'
        )


def check_source(name: str, source: Source) -> None:
    try:
        _check_unit(source)
        _check_pools(source)
        check_filters(source)
    except InputError as error:
        raise InputError(f"Source `{name}`: {error}") from None


def check_arm(name: str, arm: ArmSettings, sources: dict[str, Source]) -> None:
    try:
        for entry in arm.entries:
            _check_entry(entry, sources[entry.source])
        if arm.crop is True or any(entry.crop is True for entry in arm.mix):
            raise InputError("`crop = true` does not say how. Write `crop = { probability = 0.30, minimum = 8 }`.")
        if any(seed >= 1 << 64 for seed in (arm.seed, *(entry.seed or 0 for entry in arm.entries))):
            raise InputError("a `seed` is too large. Give one below 2^64.")
        if arm.tokenizer is None and any(source.unit != "tokens" for source in sources.values()):
            raise InputError("it has no `tokenizer`. Name one of [tokenizers], in the arm or in [defaults].")
        for source in arm.eval:
            if not sources[source].validation:
                raise InputError(f"`eval` names `{source}`, which has no `validation` to score. Give it one.")
        check_chunk_keys(arm)
        _RULES_BY_DRAW[arm.draw](arm, sources)
    except InputError as error:
        raise InputError(f"Arm `{name}`: {error}") from None


def _check_unit(source: Source) -> None:
    given = without_defaults(source)
    if source.unit == "tokens":
        unfit = [key for key in given if key not in _RAW_KEYS]
        if unfit:
            raise InputError(f"raw tokens have no text or fields for `{unfit[0]}` to apply to. Remove that key.")
        if source.eos_id is None and source.dedup:
            raise InputError("raw tokens have no documents for `dedup` to compare. Mark them with `eos_id`.")
        if source.eos_id is None and source.validation and not source.validation_globs:
            raise InputError(
                "raw tokens have no documents to hold out. Mark them with `eos_id`, or give `validation` as a list of "
                "files."
            )
    elif unfit := [key for key in ("dtype", "eos_id") if key in given]:
        raise InputError(f'`{unfit[0]}` applies only to raw tokens. Remove it, or set `unit = "tokens"`.')
    check_example_keys(source)
    try:
        datetime.date.fromisoformat(source.date)
    except ValueError:
        raise InputError(f"`date` is {source.date!r}. Write it like 2024-01-01.") from None


def _check_pools(source: Source) -> None:
    pools = source.pools
    if pools is None:
        return
    if sum(value is not None for value in (pools.threshold, pools.characters, pools.share)) != 1:
        raise InputError("`pools` needs exactly one of `share`, `characters` and `threshold`.")
    threshold = pools.threshold
    if threshold is not None and not (
        threshold.isascii() and threshold.isdigit() and len(threshold) <= 20 and int(threshold) <= 1 << 64
    ):
        raise InputError(f"`pools.threshold` is {threshold!r}. Give a whole number of at most 2^64, in quotes.")
    if len(set(pools.divisors.values())) < len(pools.divisors):
        raise InputError("two of `pools.divisors` are equal, so their pools would be too. Remove one.")


def _check_entry(entry: MixEntry, source: Source) -> None:
    if entry.pool is not None and entry.pool not in source.pool_names:
        advice = nearest(entry.pool, source.pool_names) if source.pools else f"Add [sources.{entry.source}.pools]."
        raise InputError(f"source `{entry.source}` has no pool `{entry.pool}`. {advice}")
    if entry.passes is not None and not 0 < entry.passes <= _MOST_PASSES:
        raise InputError(
            f"`passes` is {entry.passes} for `{entry.source}`. Give a number above 0, up to {_MOST_PASSES:,}."
        )
    if entry.documents and source.pools and entry.documents < source.pools.probe:
        raise InputError(
            f"`documents = {entry.documents}` cannot hold the probe of `{entry.source}`, which every arm trains on. "
            f"Give at least {source.pools.probe}, or lower `pools.probe`."
        )


def _check_maps(arm: ArmSettings, sources: dict[str, Source]) -> None:
    for name, source in sources.items():
        if source.unit == "tokens":
            raise InputError(f'`{name}` is raw tokens, which have no windows. Set `draw = "stream"` or `"chunks"`.')
    for entry in arm.mix:
        subject = f"the mix entry for `{entry.source}`"
        if entry.weight is not None:
            raise InputError(
                f'{subject} has a `weight`, which needs `draw = "stream"` or `"chunks"`. Or give a `share`.'
            )
        if entry.share is None and arm.targets is not None:
            raise InputError(f"{subject} is a base, but an arm with `targets` has only quotas. Give it a `share`.")
        if entry.passes is not None and entry.share is not None:
            raise InputError(f"{subject} has both `passes` and `share`, each of which sets its amount. Remove one.")
        if len(entry.shares(arm.epochs)) != arm.epochs:
            raise InputError(
                f"{subject} lists {len(entry.shares(arm.epochs))} values of `share`, but `epochs` is {arm.epochs}. "
                "Give one for each epoch."
            )
        if not all(0 <= share <= 1 for share in entry.shares(arm.epochs)):
            raise InputError(f"{subject} has a `share` outside 0 to 1. Write 5% as 0.05.")
    if arm.targets is None and all(entry.share is not None for entry in arm.mix):
        raise InputError(
            "every mix entry has a `share`, so nothing sets its size. Set `targets`, or remove one `share`."
        )
    listed = any(isinstance(entry.share, list) for entry in arm.mix)
    for epoch, shares in enumerate(zip(*(entry.shares(arm.epochs) for entry in arm.mix), strict=True)):
        total = sum(map(Fraction, shares))
        found = f"its shares sum to {sum(shares)}" + (f" in epoch {epoch}" if listed else "")
        if arm.targets is not None and total != 1:
            raise InputError(f"{found}. Under `targets`, the `share` values must sum to exactly 1.")
        if arm.targets is None and total > 1 - Fraction(1, 10**12):
            raise InputError(f"{found}, which leaves nothing for the bases. Lower a `share`.")


def _check_stream(arm: ArmSettings, sources: dict[str, Source]) -> None:
    if arm.targets is not None:
        raise InputError("a stream has no end, so `targets` does not apply. Remove it, and give `train --steps`.")
    for name, source in sources.items():
        if source.unit == "example":
            raise InputError(f'`{name}` holds examples, whose masks a stream would lose. Remove `draw = "stream"`.')
    seen = set()
    for entry in arm.mix:
        subject = f"the mix entry for `{entry.source}`"
        unfit = [key for key in without_defaults(entry) if key not in ("source", "pool", "weight")]
        if unfit:
            raise InputError(f"{subject} has `{unfit[0]}`, but in a stream it takes only `pool` and `weight`.")
        if entry.weight is None or entry.weight <= 0:
            raise InputError(f"{subject} needs a positive, finite `weight`.")
        if entry.source in seen:
            raise InputError(f"`{entry.source}` is in the mix twice. Keep one entry, with the sum of the weights.")
        seen.add(entry.source)


_RULES_BY_DRAW = {"maps": _check_maps, "stream": _check_stream, "chunks": check_chunks}
