"""`find`: from an id or a phrase to documents, and from those to every step that trains on them.

It costs one pass over the ids or the tokens, and whatever the kind of arm needs to list the steps.
"""

from collections.abc import Callable

import msgspec

from pipeline.inspect.answers import Match, Matches
from pipeline.inspect.documents import ArmDocuments, SourceDocuments
from pipeline.inspect.lookups import lookups_of
from pipeline.inspect.removed import add_removals, in_words
from pipeline.inspect.search import Phrase, with_id
from pipeline.loader.base import BaseArm
from pipeline.observer import SILENT, Observer
from stages.errors import InputError
from stages.tiers.settings import EXCLUDED, VALIDATION

_EXCERPT_TOKENS = 24  # on either side


class Found(msgspec.Struct, kw_only=True):
    arm: str
    batch_size: int
    layout: str | None  # None for a stream
    matches: int  # also those beyond the limit
    documents: list[Match]


def _excerpt(
    documents: ArmDocuments, source: SourceDocuments, document: int, end: int | None, reach: int
) -> str | None:
    """The text around the phrase that ends in token `end` and spans at most `reach` tokens, or else the start."""
    low, high = source.span(document)
    if documents.encoder is None or low == high:
        return None
    if end is None:
        high = min(high, low + 2 * _EXCERPT_TOKENS)
    else:
        low, high = max(low, end - reach - _EXCERPT_TOKENS), min(high, end + _EXCERPT_TOKENS)
    return documents.encoder.decode(source.tokens(low, high - low), special=True)


def _search(
    documents: ArmDocuments, wanted_id: str | None, text: str | None, limit: int, progress: Callable[[int, int], None]
) -> tuple[int, Matches]:
    """How many documents match, and the first `limit` of them."""
    sources = [documents.of(name) for name in documents.arm.declared.sources]
    total, done = sum(shard.counts["tokens"] for source in sources for shard in source.shards), 0
    count, matches = 0, Matches()
    for source in sources:
        phrase, unit = None, source.settings.unit
        if text is not None:
            assert documents.encoder is not None
            phrase = Phrase.of(text, documents.encoder, in_lines=unit in ("paragraph", "turn"))
        for shard in source.shards if phrase or source.has_ids else ():
            rows, ends = phrase.search(shard) if phrase else (with_id(shard, wanted_id or ""), None)
            count += len(rows)
            for at, row in enumerate(rows[: limit - len(matches)].tolist()):
                document, end = shard.first_document + row, None if ends is None else int(ends[at])
                origin = source.origin(document)
                matches[source.source, document] = Match(
                    **msgspec.structs.asdict(origin),
                    tier_name=source.tier_name(origin.tier),
                    excerpt=_excerpt(documents, source, document, end, len(phrase.needle) if phrase else 0),
                )
            done += shard.counts["tokens"]
            progress(done, total)
    return count, matches


def _why_left_out(arm: BaseArm, match: Match) -> str | None:
    """What keeps the document from every mix entry, if its tier does."""
    declared = arm.locked.declared
    pools = [entry.pool for entry in declared.arm.entries if entry.source == match.source]
    if match.tier == VALIDATION:
        return "it is held out for validation"
    if match.removal:
        return f"it is excluded ({match.removal.reason}): it {in_words(match.removal)}"
    if match.tier == EXCLUDED:
        return "it is excluded by `where`, `dedup` or `exclude`; telling which takes its input files"
    if not pools:
        return f"its source is only {'evaluated' if match.source in declared.arm.eval else 'named by `against`'}"
    if all(match.tier > declared.sources[match.source].max_tier(pool) for pool in pools):
        return f"it is outside the arm's pool {' and '.join(dict.fromkeys(map(str, pools)))}"
    return None


def find(
    arm: BaseArm,
    *,
    wanted_id: str | None = None,
    text: str | None = None,
    batch_size: int | None = None,
    layout: str | None = None,
    limit: int = 20,
    observer: Observer = SILENT,
) -> Found:
    lookups = lookups_of(arm)
    documents, declared = lookups.documents, arm.locked.declared
    if (wanted_id is None) == (text is None):
        raise InputError("Give either `--id ID` or `--text PHRASE`.")
    if text is not None and documents.encoder is None:
        raise InputError(f"`{arm.name}` has no tokenizer, so its tokens spell no text.\nName one in the recipe.")
    if text is None and not any(documents.of(name).has_ids for name in declared.sources):
        raise InputError(f"`{arm.name}` has only raw tokens, which have no ids.\nSearch with `--text PHRASE`.")
    batching = lookups.batching(declared, batch_size, layout)
    with observer.task("searching", "tokens") as progress:
        count, matches = _search(documents, wanted_id, text, limit, progress)
    add_removals(arm.locked, matches, observer)
    for match in matches.values():
        match.reason = _why_left_out(arm, match)
    lookups.add_uses({key: match for key, match in matches.items() if not match.reason}, batching)
    shown = batching.layout if lookups.HAS_LAYOUTS else None
    return Found(arm=arm.name, batch_size=batching.size, layout=shown, matches=count, documents=list(matches.values()))
