"""From the recipe's settings to each stage's request, which holds no name, path or licence."""

from pipeline.inputs import SourceInputs
from pipeline.recipe.declared import Declared
from pipeline.recipe.schema import MixEntry, Pools, Source
from stages.conditions import Labels
from stages.crop import Crop
from stages.encode import ShardRequest
from stages.epochs import EntryRequest, EpochsRequest
from stages.exclusions import Readable
from stages.inputs import InputFile
from stages.readers.settings import resolve
from stages.streams import StreamsRequest
from stages.tiers import PoolsRequest, TiersRequest
from stages.tokenizer import TokenizerPin
from stages.tokens import TokensRequest
from stages.windows import WindowsRequest


def readable(source: Source, files: list[InputFile]) -> list[Readable]:
    settings = source.read_settings
    return [(file, resolve(settings, file.name)) for file in files]


def tokens_request(source: Source, inputs: SourceInputs, tokenizer: TokenizerPin | None) -> TokensRequest:
    requests = [
        ShardRequest(read=settings, tokenizer=tokenizer, template=source.template, date=source.date)
        for _, settings in readable(source, inputs.files + inputs.validation)
    ]
    return TokensRequest.of(requests, len(inputs.validation))


def windows_request(source: Source, context: int) -> WindowsRequest:
    return WindowsRequest(
        context=context, overflow=source.overflow or ("truncate" if source.unit == "example" else "split")
    )


def _pools_request(pools: Pools) -> PoolsRequest:
    return PoolsRequest(
        divisors=sorted(pools.divisors.values(), reverse=True),
        threshold=pools.threshold,
        characters=pools.characters,
        share=pools.share,
        probe=pools.probe,
    )


def tiers_request(source: Source, inputs: SourceInputs) -> TiersRequest:
    return TiersRequest(
        validation_share=source.validation if isinstance(source.validation, float) else 0.0,
        validation_count=source.validation if isinstance(source.validation, int) else 0,
        pools=_pools_request(source.pools) if source.pools else None,
        labels=None if source.labels == Labels() else source.labels,
        where=source.where,
        dedup=source.dedup,
        exclude=[settings for _, settings in readable(source, inputs.exclude)],
    )


def _entry_request(declared: Declared, entry: MixEntry) -> EntryRequest:
    crop, share = declared.crop_of(entry), entry.share
    return EntryRequest(
        max_tier=declared.sources[entry.source].max_tier(entry.pool),
        seed=declared.seed_of(entry),
        share=list(map(str, share)) if isinstance(share, list) else None if share is None else str(share),
        crop=Crop(probability=crop.probability, minimum=crop.minimum) if crop else None,
    )


def epochs_request(declared: Declared) -> EpochsRequest:
    arm = declared.arm
    entries = [_entry_request(declared, entry) for entry in arm.mix]
    return EpochsRequest(entries=entries, epochs=arm.epochs, seed=arm.seed, targets=arm.targets)


def streams_request(declared: Declared, source: str) -> StreamsRequest:
    arm = declared.arm
    tiers = [declared.sources[source].max_tier(entry.pool) for entry in arm.mix if entry.source == source]
    spare = arm.sampler_version == 1 and not arm.aligned  # version 1 never draws a shard's last offset
    return StreamsRequest(min_tokens=arm.context + 1 + spare, max_tier=tiers[0] if tiers else None)
