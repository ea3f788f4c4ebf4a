"""The arms of a new recipe: the standard ones where there is web text, and one over all the data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from pipeline.init import sizing
from pipeline.init.excerpt import Excerpt
from pipeline.init.import_tokenizer import NewTokenizer
from pipeline.init.sniff_format import SourceDraft
from pipeline.observer import Observer
from stages.errors import InputError

SEEDS = (1591996171, 136617650, 1137767227)
_SHARES = {"chat": Decimal("0.05"), "instruct": Decimal("0.2")}


@dataclass(frozen=True)
class ArmTables:
    """The `[defaults]` and `[arms.NAME]` tables of a new recipe, and the comment above the arms."""

    defaults: dict[str, Any]
    arms: dict[str, dict[str, Any]]
    comment: str


def _standard_arms(
    tokenizers: Sequence[str], pools: Sequence[str], quotas: list[dict[str, Any]]
) -> Iterator[tuple[str, dict[str, Any]]]:
    for name in tokenizers:
        own = {} if name == tokenizers[0] else {"tokenizer": name}
        for pool in pools:
            epochs, mix = sizing.DIVISORS[pool], {"mix": [{"source": "web", "pool": pool}, *quotas]}
            if epochs > 1:
                yield f"{name}-ep{epochs}", own | {"epochs": epochs} | mix
            elif own:
                yield f"{name}-fresh", own | mix
            else:
                for number, seed in enumerate(SEEDS):
                    yield f"{name}-fresh-s{number + 1}", ({"seed": seed} if number else {}) | mix


def _add_pools(web: SourceDraft, excerpt: Excerpt, observer: Observer) -> dict[str, float]:
    """Adds `pools` to the draft, and returns the bytes of text in each pool."""
    sizes, probe = sizing.choose_pools(web.source, excerpt)
    pools = {"share": sizing.POOL_SHARE, "divisors": {name: sizing.DIVISORS[name] for name in sizes}}
    web.suggest("pools", pools | ({"probe": probe} if probe else {}), "P1 is 56% of the text; the others nest in it")
    if empty := [name for name in sizing.DIVISORS if name not in sizes]:
        observer.warn(f"`web` has too few documents to fill {' and '.join(empty)}, so their arms are left out.")
    return sizes


def plan_arms(
    drafts: Sequence[SourceDraft],
    excerpts: dict[str, Excerpt],
    tokenizers: Sequence[NewTokenizer],
    observer: Observer,
    *,
    with_full: bool,
) -> ArmTables:
    """Chooses the context and the shares from tokenized samples. Also adds `pools` to the `web` draft."""
    samples = {
        draft.name: [
            sizing.tokenize_sample(draft.name, draft.source, excerpts[draft.name], t.encoder) for t in tokenizers
        ]
        for draft in drafts
    }
    context = sizing.choose_context([one for each in samples.values() for one in each], tokenizers[0].longest_context)
    rates = {name: [one.targets_per_byte(context) for one in each] for name, each in samples.items()}
    for name, rate in rates.items():
        if not min(rate):
            raise InputError(
                f"Source `{name}` has no supervised target within a context of {context}.\n"
                "Check that its records have responses or assistant turns."
            )
    names = [tokenizer.name for tokenizer in tokenizers]
    crop = {"probability": Decimal("0.30"), "minimum": 8}
    defaults = {"tokenizer": names[0], "context": context, "crop": crop, "seed": SEEDS[0]}
    if all(draft.source.unit == "example" for draft in drafts):
        del defaults["crop"]  # examples are never cropped
    web, *others = drafts
    if web.role != "web":
        mix = [{"source": draft.name} for draft in drafts]
        return ArmTables(defaults, {f"{names[0]}-full": {"epochs": 1, "mix": mix}}, "All of the data, once per epoch.")

    pools = _add_pools(web, excerpts["web"], observer)
    run_bytes = [size * sizing.DIVISORS[name] for name, size in pools.items()]
    run_bytes += [sizing.training_bytes(web.source, excerpts["web"])] if with_full else []
    quotas = []
    for draft in others:
        targets = min(rates[draft.name]) * sizing.training_bytes(draft.source, excerpts[draft.name])
        wanted = round(_SHARES[draft.role] / sum(other.role == draft.role for other in others), 4).normalize()
        share = sizing.choose_share(wanted, targets, max(run_bytes) * max(rates["web"]))
        quotas.append({"source": draft.name, "share": share})
        if share < wanted:
            observer.warn(
                f"`{draft.name}` is small, so its share is {share:f} and not {wanted}: "
                f"no arm then repeats it more than about {sizing.PASSES} times."
            )
    arms = {f"{names[0]}-full": {"epochs": 1, "mix": [{"source": "web"}, *quotas]}} if with_full else {}
    comment = (
        "Each web window comes once per epoch. A source with a `share` supplies that share of the targets.\n"
        + "`full` takes all of the web text. " * with_full
        + "`fresh`, `ep5` and `ep20` are equally long, on ever smaller pools."
    )
    return ArmTables(defaults, arms | dict(_standard_arms(names, list(pools), quotas)), comment)
