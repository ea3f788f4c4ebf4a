"""`find`: from an id or a phrase to documents, and from those to every step that trains on them.

It costs one pass over the ids or the tokens, and one over the epoch maps.
"""

from bisect import bisect_right
from collections.abc import Callable

import msgspec
import numpy as np

from pipeline.inspect.choices import batching
from pipeline.inspect.documents import ArmDocuments, Origin, SourceDocuments
from pipeline.inspect.search import Phrase, with_id
from pipeline.inspect.uses import positions_of_windows
from pipeline.kinds.maps.rows import Arm
from pipeline.kinds.stream.rows import StreamArm
from pipeline.observer import SILENT, Observer
from stages.errors import InputError
from stages.tiers.settings import EXCLUDED, VALIDATION

_EXCERPT_TOKENS = 24  # on either side


class Use(msgspec.Struct):
    epoch: int
    position: int
    step: int


class Match(Origin, kw_only=True):
    tier_name: str
    excerpt: str | None
    trained: bool | None = False  # None where a stream may draw it
    reason: str | None = None  # why no use is listed
    uses: list[Use] = []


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
    return documents.encoder.decode(source.read("tokens.npy", low, high - low), special=True)


def _search(
    documents: ArmDocuments, wanted_id: str | None, text: str | None, limit: int, progress: Callable[[int, int], None]
) -> tuple[int, dict[tuple[str, int], Match]]:
    """How many documents match, and the first of them by source and number."""
    sources = [documents.of(name) for name in documents.arm.declared.sources]
    total, done = sum(shard.counts["tokens"] for source in sources for shard in source.shards), 0
    count, matches = 0, dict[tuple[str, int], Match]()
    for source in sources:
        phrase, unit = None, source.settings.unit
        if text is not None:
            assert documents.encoder is not None
            phrase = Phrase.of(text, documents.encoder, in_lines=unit in ("paragraph", "turn"))
        for shard in source.shards if phrase or unit != "tokens" else ():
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


def _why_left_out(arm: Arm | StreamArm, match: Match) -> str | None:
    """What keeps the document from every mix entry, if its tier does."""
    declared = arm.locked.declared
    pools = [entry.pool for entry in declared.arm.mix if entry.source == match.source]
    if match.tier == VALIDATION:
        return "it is held out for validation"
    if match.tier == EXCLUDED:
        return "it is excluded by `where`, `dedup` or `exclude`"
    if not pools:
        return "its source is only evaluated"
    if all(match.tier > declared.sources[match.source].max_tier(pool) for pool in pools):
        return f"it is outside the arm's pool {' and '.join(dict.fromkeys(map(str, pools)))}"
    return None


def _add_uses(arm: Arm, matches: dict[tuple[str, int], Match], batch_size: int, layout: str) -> None:
    batches, artifacts = arm.batches(batch_size, layout=layout), arm.locked.artifacts
    spans: list[tuple[str, int, int]] = []
    owners: dict[str, list[tuple[int, Match]]] = {}  # by source, ascending by first window
    for (source, document), match in matches.items():
        if match.reason:
            continue
        windows = artifacts.windows(source)
        first, end = windows.document_bounds()[document : document + 2].tolist()
        if first == end:
            match.reason = "its text was dropped, and has no window"
        elif windows.supervised and not windows.targets()[first:end].any():
            match.reason = "none of its windows has a supervised target"
        else:
            spans.append((source, first, end))
            owners.setdefault(source, []).append((first, match))
    for epoch, positions in positions_of_windows(arm.locked, spans):
        located = arm.index.locate(epoch, positions)
        for entry, window, position in np.stack([located.entry, located.window, positions], 1).tolist():
            listed = owners[arm.sources[entry]]
            match = listed[bisect_right(listed, window, key=lambda owner: owner[0]) - 1][1]
            match.uses.append(Use(epoch, position, int(batches.step_of(epoch, position))))
    for match in matches.values():
        match.trained = bool(match.uses)
        if not match.uses and not match.reason:
            match.reason = "its quota is met before its turn comes"


def _add_chances(arm: StreamArm, matches: dict[tuple[str, int], Match]) -> None:
    for (source, _), match in matches.items():
        if match.reason:
            continue
        names = arm.locked.input_names(source)
        if any(names[shard.input] == match.file for shard in arm.locked.artifacts.streams(source).manifest.training):
            match.trained = None
            match.reason = "a stream draws with replacement and has no end, so any step may train on it"
        else:
            match.reason = "its file is too short for a row"


def find(
    arm: Arm | StreamArm,
    *,
    wanted_id: str | None = None,
    text: str | None = None,
    batch_size: int | None = None,
    layout: str | None = None,
    limit: int = 20,
    observer: Observer = SILENT,
) -> Found:
    documents, declared = ArmDocuments(arm.locked), arm.locked.declared
    if (wanted_id is None) == (text is None):
        raise InputError("Give either `--id ID` or `--text PHRASE`.")
    if text is not None and documents.encoder is None:
        raise InputError(f"`{arm.name}` has no tokenizer, so its tokens spell no text.\nName one in the recipe.")
    if text is None and all(source.unit == "tokens" for source in declared.sources.values()):
        raise InputError(f"`{arm.name}` has only raw tokens, which have no ids.\nSearch with `--text PHRASE`.")
    size, chosen = batching(declared, batch_size, layout)
    with observer.task("searching", "tokens") as progress:
        count, matches = _search(documents, wanted_id, text, limit, progress)
    for match in matches.values():
        match.reason = _why_left_out(arm, match)
    if isinstance(arm, StreamArm):
        _add_chances(arm, matches)
    else:
        _add_uses(arm, matches, size, chosen)
    shown = None if isinstance(arm, StreamArm) else chosen
    return Found(arm=arm.name, batch_size=size, layout=shown, matches=count, documents=list(matches.values()))
