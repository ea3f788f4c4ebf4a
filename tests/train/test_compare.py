import json
import statistics

import pytest

from tests.projects import cli, edit_recipe, make_project
from tests.train.running import SETTINGS, checkpoints, lines, metadata, train


def final(run):
    line = lines(run / "evaluations.jsonl")[-1]
    web = line["validation"]["web"]["bits_per_character"]
    return web, web - line["probe"]["web"]["bits_per_character"]


def test_seeds_are_grouped_and_other_runs_measured_against_them(root, tmp_path):
    runs = {"main": "main", "s1": "fresh", "s1 again": "fresh", "$s2^$": "reseeded"}
    for name, arm in runs.items():
        train(root, arm, tmp_path / name, "--steps", 3, milestones=1, eval_rows=0)
    paths = [tmp_path / name for name in runs]
    report = cli(root, "compare", *paths, "--json").json
    seeds, other = report["groups"]
    assert [[run["run"] for run in group["runs"]] for group in (seeds, other)] == [list(runs)[1:], ["main"]]
    bits, gaps = zip(final(tmp_path / "s1"), final(tmp_path / "$s2^$"), strict=True)  # the repeat is no third seed
    assert seeds["mean"]["gap"]["web"] == pytest.approx(statistics.mean(gaps))
    assert seeds["spread"]["validation"]["web"] == pytest.approx(statistics.stdev(bits))
    assert (other["spread"], report["warnings"]) == (None, [])
    assert (tmp_path / "compare.png").read_bytes().startswith(b"\x89PNG")

    assert "`--plot`" in cli(root, "compare", *paths, "--plot", root / "manifests/plot.png", status=2).err

    difference = final(tmp_path / "main")[0] - statistics.mean(bits)
    table = cli(root, "compare", *tmp_path.iterdir(), "--plot", tmp_path / "other.png").out
    assert f"{difference:+.4f} ({abs(difference) / statistics.stdev(bits):.1f} sd)" in table


def test_runs_that_do_not_compare_are_pointed_out(root, tmp_path):
    first, second = tmp_path / "a/run", tmp_path / "b/run"
    train(root, "fresh", first, "--steps", 4, "--stop-after", 1)
    assert "has not reached a milestone" in cli(root, "compare", first, status=2).err
    assert "no checkpoint" in cli(root, "compare", tmp_path, status=2).err
    train(root, "fresh", first, "--stop-after", 2)
    train(root, "fresh", second, "--steps", 4, eval_rows=3, seed=1)
    result = cli(root, "compare", first, second)
    for warning in ("a/run is unfinished", "different validation text of `web`", "Only a sample"):
        assert warning in result.err
    assert "nothing here shows how large noise is" in result.out


def test_the_plot_has_each_curve_and_says_which_way_is_better(root, tmp_path, monkeypatch):
    expected, drawn = [], []
    for steps in (2, 4):
        train(root, "fresh", tmp_path / str(steps), "--steps", steps, milestones=2)
        records = lines(tmp_path / f"{steps}/evaluations.jsonl")
        expected.append([[line["step"], line["validation"]["web"]["bits_per_character"]] for line in records])
    monkeypatch.setattr("pipeline.runs.plots.save_figure", lambda figure, path: drawn.extend(figure.axes))
    cli(root, "compare", tmp_path / "2", tmp_path / "4")
    (curves,) = (axes for axes in drawn if axes.get_title("left") == "web: validation, lower is better")
    assert [line.get_xydata().tolist() for line in curves.lines] == expected and len(expected[0]) > 1


def test_a_corrected_licence_leaves_a_group_of_seeds_whole(tmp_path):
    root = make_project(tmp_path, SETTINGS)
    for seed in range(3):
        if seed == 2:
            edit_recipe(root, "CC0-1.0", "MIT")
            cli(root, "prepare", "main", "--update")
        train(root, "main", root / f"s{seed}", "--steps", 1, seed=seed)
    older = metadata(root / "s0")
    del older["data_design"]
    (checkpoints(root / "s0")[-1] / "checkpoint.json").write_text(json.dumps(older))
    assert len(cli(root, "compare", "s0", "s1", "s2", "--json").json["groups"]) == 1


def test_the_advice_on_a_sample_of_rows_works(root, tmp_path):
    def warnings(run, rows):
        train(root, "fresh", tmp_path / run, "--steps", 1, eval_rows=rows)
        return " ".join(cli(root, "compare", tmp_path / run, "--json").json["warnings"])

    assert "repeat each run's `train` command with `--set eval_rows=0`" in warnings("first", 1)
    assert "sample" not in warnings("first", 0)
