"""A run's losses and scores, and the rows of a step."""

from functools import lru_cache

from flask import Blueprint, abort, g, render_template, request

from pipeline.inspect.browse.step import row_page
from pipeline.inspect.lookups import batching_of
from pipeline.inspect.losses import Curve, curves_of, score_table, spikes_of
from pipeline.runs.folder import RunFolder
from pipeline.runs.history import History
from pipeline.view.asking import history, number, open_arm
from pipeline.view.chart import Chart

pages = Blueprint("runs", __name__)


def _folder(run: History, stage: int) -> RunFolder | None:
    return saved.run if (saved := run.with_logs(stage)) else None


@lru_cache(2)
def _read_curves(folder: RunFolder, size: int, changed: int) -> list[Curve]:
    return curves_of(folder.steps())


def _curves(folder: RunFolder | None) -> list[Curve]:
    if not folder or not folder.metrics_file.is_file():
        return []
    status = folder.metrics_file.stat()
    return _read_curves(folder, status.st_size, status.st_mtime_ns)


@pages.get("/run")
def run() -> str:
    found, stage = history() or abort(404, "The address names no run.")
    folder, state = _folder(found, stage), found.stages[stage].state
    curves = _curves(folder)
    end = max((int(curve.steps[-1]) for curve in curves), default=0)
    first, last = sorted(min(number(name, default), end) for name, default in (("from", 0), ("to", end)))
    shown = [some for curve in curves if len((some := curve.between(first, last)).steps)]
    sources = (
        [entry["source"] for entry in kept.lock.request["arm"]["mix"]] if (kept := found.stages[stage].kept) else []
    )
    names = dict.fromkeys([*sources, *(curve.source for curve in curves)])
    return render_template(
        "run.html",
        history=found,
        stage=stage,
        state=state,
        reading=found.reading(None, stage),
        chart=Chart(shown, first, last) if shown else None,
        colours={name: f"c{at % 8}" if name else "whole" for at, name in enumerate(names)},
        end=end,
        spikes=spikes_of(shown),
        scores=score_table(folder.evaluations()) if folder else None,
    )


@pages.get("/arms/<arm>/step")
def step(arm: str) -> str:
    lookups, step, losses = open_arm(arm).lookups, number("step"), {}
    size, layout, batch = None, None, step
    if run := history():
        size, layout, read = run[0].reading(step, run[1])
        batch = read or 0
        for curve in _curves(_folder(*run)):
            if len((at := curve.between(step, step)).steps):
                losses[curve.source] = float(at.losses[0]), float(at.usual[0])
    batching = batching_of(g.declared, size, layout)
    if not lookups.HAS_END:
        batching = batching._replace(rank=number("rank"), micro=number("micro"))
    source, first = request.args.get("only"), number("first")
    return render_template(
        "step.html",
        step=step,
        batching=batching,
        is_stream=not lookups.HAS_END,
        saved=run[0].stages[run[1]].state.step if run else None,
        page=row_page(lookups, batch, batching, source, first),
        only=source,
        first=first,
        losses=losses,
    )
