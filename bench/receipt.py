"""The cost of a receipt beside a step of the standard model, in this process, on a GPU if there is one."""

import time

import pipeline
from bench.harness import Bench
from bench.harness.corpus import ARM, built_project, enlarged
from bench.harness.report import goal, note

RECEIPTS = 200
CPU_ROWS = 8  # a whole batch takes minutes there, so one micro-batch is timed and multiplied


def main(bench: Bench) -> None:
    from pipeline.recipe.train_settings import TrainSettings
    from pipeline.train.learner import Learner
    from pipeline.train.model import Decoder
    from pipeline.train.world import join_world

    arm, settings = pipeline.open_arm(ARM, built_project(bench, enlarged(bench, 0))), TrainSettings()
    print(f"\n## A receipt beside a step of the standard model, {settings.batch_size} rows\n")
    with join_world("auto") as world:
        learner = Learner(Decoder(settings, arm.vocab_size, arm.context), settings, len(arm.sources), world)
        rows = CPU_ROWS if world.device.type == "cpu" else settings.batch_size

        def step_seconds(batch: dict) -> float:
            started = time.perf_counter()
            learner.accumulate([{key: array[:rows] for key, array in batch.items()}])
            learner.sums.tolist()  # waits for a GPU
            return (time.perf_counter() - started) * settings.batch_size / rows

        for layout in ("padded", "packed"):
            batch, receipt = arm.batches(settings.batch_size, layout)[0], pipeline.Receipt()
            started = time.perf_counter()
            for _ in range(RECEIPTS):
                receipt.update(batch)
            cost = (time.perf_counter() - started) / RECEIPTS
            step = min(step_seconds(batch) for _ in range(bench.repeats))
            note(f"{layout}: receipt {cost * 1e3:.2f} ms, forward and backward on {world.device.type} {step:.3f} s")
            goal("percent of a step", 100 * cost / step, at_most=2)
