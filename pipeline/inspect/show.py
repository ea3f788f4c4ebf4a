"""`show`: what a row holds and where it comes from. It takes the lock and the artifacts, and reads only that row."""

from collections.abc import Iterator
from itertools import pairwise

import msgspec
import numpy as np

from pipeline.inspect.choices import batching, check_range
from pipeline.inspect.documents import ArmDocuments, Origin
from pipeline.kinds.maps.rows import Arm
from pipeline.kinds.stream.rows import StreamArm
from stages.errors import InputError


class Stretch(msgspec.Struct):
    """Neighbouring tokens that are all targets, or none of them. Its text spells out special tokens."""

    text: str
    tokens: int
    supervised: bool


class Window(Origin, kw_only=True):
    epoch: int
    position: int
    pass_number: int = msgspec.field(name="pass")  # over its source's windows; for a base, the epoch
    crop: int  # tokens dropped from its start
    targets: int
    tokens: list[int]
    text: str
    stretches: list[Stretch]
    row: int | None = None  # in the global batch, where a step was asked for


class Draw(Origin, kw_only=True):
    """A row of a stream. It may run through several documents, and its own origin is that of the first."""

    row: int
    offset: int  # among the kept tokens of its file
    targets: int
    tokens: list[int]
    text: str | None  # None with no tokenizer
    documents: list[Origin]


class Step(msgspec.Struct, kw_only=True):
    arm: str
    step: int
    batch_size: int
    layout: str | None  # None for a stream
    targets: int
    targets_by_source: dict[str, int]
    rows: list[Window] | list[Draw]  # in `packed`, several windows have the same `row`


def _stretches(documents: ArmDocuments, tokens: np.ndarray, supervised: np.ndarray) -> list[Stretch]:
    assert documents.encoder is not None
    cuts = [0, *(np.flatnonzero(np.diff(supervised)) + 1).tolist(), len(tokens)]
    return [
        Stretch(documents.encoder.decode(tokens[start:end], special=True), end - start, bool(supervised[start]))
        for start, end in pairwise(cuts)
    ]


def _windows(arm: Arm, documents: ArmDocuments, epoch: int, positions: np.ndarray) -> Iterator[Window]:
    assert documents.encoder is not None
    located = arm.index.locate(epoch, positions)
    for at, position in enumerate(positions.tolist()):
        entry = arm.locked.declared.arm.mix[located.entry[at]]
        source, start, count = documents.of(entry.source), int(located.start[at]), int(located.size[at]) + 1
        tokens = source.read("tokens.npy", start, count)
        masked = source.settings.unit == "example"
        supervised = source.read("mask.npy", start, count) > 0 if masked else np.ones(count, bool)
        supervised[0] = False  # nothing comes before it to predict it from
        yield Window(
            **msgspec.structs.asdict(source.origin(source.document_at(start))),
            epoch=epoch,
            position=position,
            pass_number=int(located.pass_number[at]),
            crop=int(located.cropped[at]),
            targets=int(located.targets[at]),
            tokens=tokens.tolist(),
            text=documents.encoder.decode(tokens),
            stretches=_stretches(documents, tokens, supervised),
        )


def describe_window(arm: Arm | StreamArm, epoch: int, position: int) -> Window:
    if isinstance(arm, StreamArm):
        raise InputError(
            f"`{arm.name}` is a stream, which has no epochs or positions.\nAsk for `--step N --batch-size B`."
        )
    check_range("epoch", epoch, arm.epochs, f"`{arm.name}`")
    check_range("position", position, arm.locked.lock.epochs[epoch].windows, f"epoch {epoch} of `{arm.name}`")
    return next(_windows(arm, ArmDocuments(arm.locked), epoch, np.array([position])))


def _mapped_rows(arm: Arm, step: int, batch_size: int, layout: str) -> list[Window]:
    batches, documents = arm.batches(batch_size, layout=layout), ArmDocuments(arm.locked)
    check_range("step", step, len(batches), f"`{arm.name}` in {layout} batches of {batch_size}")
    rows, epochs, positions = batches.places(step)
    windows: dict[int, Window] = {}
    for epoch in np.unique(epochs).tolist():
        places = np.flatnonzero(epochs == epoch)
        for place, window in zip(places.tolist(), _windows(arm, documents, epoch, positions[places]), strict=True):
            window.row = int(rows[place])
            windows[place] = window
    return [windows[place] for place in sorted(windows)]


def _drawn_rows(arm: StreamArm, step: int, batch_size: int, rank: int, micro: int) -> Iterator[Draw]:
    if step < 0:
        raise InputError(f"There is no step {step}: steps count from 0.\nThe nearest is `--step 0`.")
    documents, draws = ArmDocuments(arm.locked), arm.draws(step, rank, micro, batch_size)
    streams = [arm.locked.artifacts.streams(source) for source in arm.sources]
    lines = [(stream.starts(), stream.offsets().view(np.int64)) for stream in streams]
    file_starts = [{shard.input: shard.start for shard in stream.manifest.training} for stream in streams]
    for row, (entry, file, offset) in enumerate(zip(draws.entry, draws.input, draws.offset.tolist(), strict=True)):
        source, (starts, offsets) = documents.of(arm.sources[entry]), lines[entry]
        at = file_starts[entry][file] + offset
        end, tokens, origins = at + arm.context + 1, [], []
        while at < end:
            run = int(np.searchsorted(offsets, at, "right")) - 1
            token = int(starts[run]) + at - int(offsets[run])
            document = source.document_at(token)
            count = min(end - at, source.span(document)[1] - token)
            tokens += source.read("tokens.npy", token, count).tolist()
            origins.append(source.origin(document))
            at += count
        yield Draw(
            **msgspec.structs.asdict(origins[0]),
            row=row,
            offset=offset,
            targets=arm.context,
            tokens=tokens,
            text=documents.encoder.decode(tokens, special=True) if documents.encoder else None,
            documents=origins,
        )


def describe_step(
    arm: Arm | StreamArm,
    step: int,
    batch_size: int | None = None,
    layout: str | None = None,
    *,
    rank: int | None = None,
    micro: int | None = None,
) -> Step:
    """The whole global batch, or for a stream what one rank draws for one micro-batch."""
    size, chosen = batching(arm.locked.declared, batch_size, layout)
    rows: list[Window] | list[Draw]
    if isinstance(arm, StreamArm):
        rows = list(_drawn_rows(arm, step, size, rank or 0, micro or 0))
    elif rank is None and micro is None:
        rows = _mapped_rows(arm, step, size, chosen)
    else:
        raise InputError(
            f"`--rank` and `--micro` are for streams. A step of `{arm.name}` is one global batch, of which rank r "
            "gets the rows r, r + world size and so on.\nLeave them out."
        )
    targets = {source: sum(row.targets for row in rows if row.source == source) for source in arm.sources}
    return Step(
        arm=arm.name,
        step=step,
        batch_size=size,
        layout=None if isinstance(arm, StreamArm) else chosen,
        targets=sum(targets.values()),
        targets_by_source=targets,
        rows=rows,
    )
