import errno
import json
import signal

import pytest

import pipeline
from pipeline.runs.folder import RunFolder
from pipeline.train.evaluate import Evaluator
from pipeline.train.learner import Learner
from tests.projects import cli
from tests.train.running import checkpoints, column, contents, lines, metadata, train


def outcome(run):
    """All that a run leaves, less its timings."""
    steps = [line | {"seconds": 0} for line in lines(run / "metrics.jsonl")]
    return steps, lines(run / "evaluations.jsonl"), metadata(run)


def on_call(monkeypatch, owner, name, number, action):
    """Do `action` just before that call of a method, counted from 0."""
    method, calls = getattr(owner, name), iter(range(10_000))

    def wrapped(*arguments):
        if next(calls) == number:
            action()
        return method(*arguments)

    monkeypatch.setattr(owner, name, wrapped)


def fill_the_disk():
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.fixture
def unbroken(root, tmp_path):
    train(root, "main", tmp_path / "unbroken", "--steps", 8)
    return outcome(tmp_path / "unbroken")


@pytest.mark.parametrize("layout", ["padded", "bucketed", "packed"])
def test_resuming_around_an_epoch_boundary_repeats_the_unbroken_run(root, tmp_path, layout):
    boundary = pipeline.open_arm("main", root).batches(16, layout).step_of(1, 0)
    train(root, "main", tmp_path / "unbroken", layout=layout)
    for stop in range(max(1, boundary), boundary + 2):
        train(root, "main", tmp_path / "run", "--stop-after", stop, layout=layout)
        assert column(tmp_path / "run", "step") == list(range(stop))
    train(root, "main", tmp_path / "run")  # the layout is remembered
    assert outcome(tmp_path / "run") == outcome(tmp_path / "unbroken")


def test_a_stream_resumes_exactly_but_only_as_it_was_split(root, tmp_path):
    train(root, "stream", tmp_path / "unbroken", "--steps", 6, accumulation=2)
    train(root, "stream", tmp_path / "run", "--steps", 6, "--stop-after", 2, accumulation=2)
    error = train(root, "stream", tmp_path / "run", accumulation=4, status=1).err
    assert "accumulation: 2 there, 4 here" in error and "micro-batch: 8 there, 4 here" in error
    train(root, "stream", tmp_path / "run")
    assert outcome(tmp_path / "run") == outcome(tmp_path / "unbroken")
    assert metadata(tmp_path / "run")["sampler_version"] == 2


@pytest.mark.parametrize(
    ("arm", "settings", "message"),
    [
        ("fresh", {}, "data: `main` with digest"),
        ("main", {"batch_size": 8}, "batch size: 16 there, 8 here"),
        ("main", {"layout": "packed"}, "layout: padded there, packed here"),
        ("main", {"width": 32}, "width: 16 there, 32 here"),
    ],
)
def test_resuming_on_something_else_says_what_differs(root, tmp_path, arm, settings, message):
    train(root, "main", tmp_path, "--stop-after", 1)
    before = contents(tmp_path)
    assert message in train(root, arm, tmp_path, status=1, **settings).err
    assert contents(tmp_path) == before


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_checkpoints_first(root, tmp_path, monkeypatch, unbroken, number):
    handler = signal.getsignal(number)
    on_call(monkeypatch, Learner, "accumulate", 2, lambda: signal.raise_signal(number))
    train(root, "main", tmp_path / "run", "--steps", 8, status=128 + number)
    assert metadata(tmp_path / "run")["step"] == 3
    assert signal.getsignal(number) == handler
    train(root, "main", tmp_path / "run")
    assert outcome(tmp_path / "run") == unbroken


@pytest.mark.parametrize(
    ("owner", "method", "call"),
    [(Learner, "update", 2), (Learner, "update", 6), (Learner, "save", 1), (Evaluator, "evaluate", 1)],
)
def test_after_a_crash_each_step_is_logged_once(root, tmp_path, monkeypatch, unbroken, owner, method, call):
    run = tmp_path / "run"
    on_call(monkeypatch, owner, method, call, fill_the_disk)
    train(root, "main", run, "--steps", 8, status=2)
    # What a kill leaves besides: a torn line and half a checkpoint.
    with (run / "metrics.jsonl").open("a") as file:
        file.write('{"step":')
    (leftover := run / f"checkpoints/.step-{'0' * 16}").mkdir()
    train(root, "main", run, "--steps", 8)
    assert not leftover.exists()
    assert outcome(run) == unbroken


def test_a_finished_run_stays_as_it_is_until_it_is_lengthened(root, tmp_path):
    train(root, "main", tmp_path, "--steps", 6)
    before = contents(tmp_path)
    assert "Finished 6 steps" in train(root, "main", tmp_path).out
    assert "has done 6 steps" in train(root, "main", tmp_path, "--steps", 4, status=2).err
    assert contents(tmp_path) == before
    assert "warning: Changed since the checkpoint: steps 6 to 8" in train(root, "main", tmp_path, "--steps", 8).err
    assert column(tmp_path, "step") == list(range(8))


def test_a_damaged_checkpoint_is_named_and_the_one_before_serves(root, tmp_path, unbroken):
    run = tmp_path / "run"
    train(root, "main", run, "--steps", 8, "--stop-after", 6)
    weights = checkpoints(run)[-1] / "model.safetensors"
    data = bytearray(weights.read_bytes())
    data[-1] ^= 1
    weights.write_bytes(data)
    assert f"{weights} is missing or damaged" in train(root, "main", run, status=1).err
    weights.parent.rename(tmp_path / "deleted")
    train(root, "main", run)
    assert outcome(run) == unbroken


def test_a_newer_format_is_refused(root, tmp_path):
    train(root, "main", tmp_path, "--stop-after", 1)
    (checkpoints(tmp_path)[0] / "checkpoint.json").write_text(json.dumps({"format": 2}))
    assert "newer release" in train(root, "main", tmp_path, status=2).err
    assert "newer release" in cli(root, "verify", "--run", tmp_path, status=2).err


def test_two_runs_cannot_share_a_folder(root, tmp_path):
    with RunFolder(tmp_path).claim(None):
        assert "Another process" in train(root, "main", tmp_path, status=2).err
