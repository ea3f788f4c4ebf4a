"""`extends`, `seeds`, patterns, a mix entry's `passes` and `documents`, and building from Python."""

import hashlib
import json
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

import pipeline
from pipeline.project.folder import Project
from tests.projects import cli, edit_recipe, make_project, web_records

SWEEP = """
[arms.mix-a]
extends = "main"
epochs = 1
seeds = [1, 2]
train = { preset = "tiny" }

[arms.mix-b]
extends = "mix-a"
seed = 2
train = { batch_size = 3 }

[arms.written-out]
seed = 2
mix = [{ source = "web", pool = "P3" }, { source = "chat", share = 0.2 }]
"""

PORTIONS = """
[arms.all]
crop = false
mix = [{ source = "web" }]

[arms.often]
epochs = 4
mix = [{ source = "web", passes = 2.5 }, { source = "chat", share = 0.01 }]

[arms.once]
extends = "all"
mix = [{ source = "web", passes = 1.0 }]

[arms.few]
mix = [{ source = "web", documents = 20 }]

[arms.more]
seed = 99
mix = [{ source = "web", documents = 50 }]
"""


def test_a_sweep_gives_the_arms_that_could_have_been_written_out(tmp_path):
    root = make_project(tmp_path, SWEEP)
    digests = {arm["arm"]: arm["digest"] for arm in cli(root, "prepare", "mix-*", "written-out", "--json").json["arms"]}
    assert list(digests) == ["mix-a-s1", "mix-a-s2", "mix-b", "written-out"]
    assert digests["mix-a-s1"] != digests["mix-a-s2"] == digests["mix-b"] == digests["written-out"]
    assert [cli(root, "plan", arm, "--json").json["batch_size"] for arm in ("mix-a-s1", "mix-b")] == [16, 3]
    for command in (["status"], ["verify", "--quick"]):
        assert [arm["arm"] for arm in cli(root, *command, "*-s?", "--json").json["arms"]] == ["mix-a-s1", "mix-a-s2"]
    for command in ("push", "pull"):
        assert cli(root, command, tmp_path / "store", "*-b", "--json").json["arms"] == ["mix-b"]
    assert "arms" in cli(root, "prepare", "*-b", "--json").json  # a script's result keeps its shape
    assert "`max-*` matches no arm" in cli(root, "prepare", "max-*", status=2).err


def test_an_heir_takes_train_from_the_defaults_unless_it_has_or_inherits_one(tmp_path):
    root = make_project(tmp_path, SWEEP + '[arms.plain]\nextends = "main"')
    edit_recipe(root, "[defaults]", "[defaults]\ntrain = { clip = 2 }")
    recipe = Project(root).recipe
    assert recipe.declare("plain").train == recipe.declare("main").train == {"clip": 2}
    assert recipe.declare("mix-b").train == {"preset": "tiny", "batch_size": 3}


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ('[arms.a]\nextends = "mian"', "Did you mean `main`?"),
        ('[arms.a]\nextends = "b"\n[arms.b]\nextends = "a"', "a > b > a"),
        ('[arms.a]\nextend = "main"', "Did you mean `extends`?"),
        ('[arms.a]\nextends = "main"\nseed = 1\nseeds = [2]', "both `seed` and `seeds`"),
        ('[arms.a]\nextends = "main"\nseeds = [1]\n[arms.a-s1]\nextends = "main"', "Two arms are named `a-s1`"),
        ('[arms.a]\nmix = [{ source = "web", passes = 0 }]', "Give a number above 0"),
        ('[arms.a]\nmix = [{ source = "web" }, { source = "chat", passes = 2, share = 0.1 }]', "both `passes` and"),
        ('[arms.a]\nmix = [{ source = "web", documents = 4 }]', "cannot hold the probe"),
        ('[arms.a]\nmix = [{ source = "web", documents = 4000 }]', "asks for 4,000 `documents`, but has only"),
    ],
)
def test_mistakes_are_named(tmp_path, lines, message):
    assert message in cli(make_project(tmp_path, lines), "prepare", "a", status=2).err


@pytest.fixture(scope="module")
def portions(tmp_path_factory):
    root = make_project(tmp_path_factory.mktemp("portions"), PORTIONS)
    return root, {arm["arm"]: arm for arm in cli(root, "prepare", "--all", "--json").json["arms"]}


def test_passes_serves_every_window_as_evenly_as_can_be(portions):
    root, arms = portions
    assert arms["once"]["digest"] == arms["all"]["digest"]
    kept, uses = set(np.load(root / arms["all"]["epochs"][0]["file"]).tolist()), Counter()
    for epoch in arms["often"]["epochs"]:
        counts = Counter(number for number in np.load(root / epoch["file"]).tolist() if number in kept)
        assert counts.keys() == kept and set(counts.values()) == {2, 3}
        uses += counts
    assert set(uses.values()) == {10}
    served = sum(
        int((batch["targets"][batch["source"] == 0] != -100).sum())
        for batch in pipeline.open_arm("often", root).batches(256)
    )
    plan = cli(root, "plan", "often", "--json").json["sources"]["web"]
    assert (plan["targets"], plan["passes"]) == (served, 10)
    assert plan["unique_targets"] <= plan["available_targets"]


def test_documents_keeps_the_probe_and_then_the_smallest_pool_hashes(portions, tmp_path):
    root, _ = portions

    def trained(arm):
        rows = cli(root, "show", arm, "--step", 0, "--batch-size", 10_000, "--json").json["rows"]
        return {row["id"]: row["tier"] for row in rows}

    tiers = trained("all")
    order = sorted(tiers, key=lambda id: (tiers[id] > 0, hashlib.sha256(f"pool\0{id}".encode()).digest()))
    assert trained("few").keys() == set(order[:20]) and trained("more").keys() == set(order[:50])
    assert cli(root, "diff", "few", "more", "--json", status=1).json["documents"]["both"] == 20
    assert "`documents`" in cli(root, "find", "few", "--id", order[20], "--json").json["documents"][0]["reason"]
    cli(root, "export", "few", "--format", "uint16", "--out", tmp_path / "out")
    lines = sum(r["text"].count("\n") + 1 for r in web_records(0, 100) + web_records(1, 100) if r["id"] in order[:20])
    assert sum((np.fromfile(file, "<u2") == 3).sum() for file in (tmp_path / "out").glob("*.bin")) == lines


def test_prepare_and_verify_from_python(project, capsys):
    script = project / "unguarded.py"  # as people write them, with no `if __name__ == "__main__"`
    script.write_text("import json, pipeline\nprint(json.dumps(pipeline.prepare_arm('main')))")
    built = json.loads(subprocess.run([sys.executable, script], cwd=project, capture_output=True, check=True).stdout)
    assert {stage["status"] for stage in built["stages"]} == {"built"}
    assert pipeline.prepare_arm("main", project) == cli(project, "prepare", "main", "--json").json
    assert pipeline.verify_arm("main", project, quick=True) == cli(project, "verify", "main", "--quick", "--json").json
    with pytest.raises(pipeline.InputError, match="no arm `--all`"):
        pipeline.prepare_arm("--all", project)
    edit_recipe(project, "epochs = 3", "epochs = 2")
    with pytest.raises(pipeline.MismatchError, match="recipe changed"):
        pipeline.verify_arm("main", project)
    assert "recipe changed" in capsys.readouterr().err
    assert len(pipeline.prepare_arm("main", project, update=True)["epochs"]) == 2
