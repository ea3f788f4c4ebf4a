import shutil

from tests.projects import cli, edit_recipe


def states(root):
    return {arm["arm"]: (arm["state"], arm["next"]) for arm in cli(root, "status", "--json").json["arms"]}


def main_of(root):
    return cli(root, "status", "main", "--json").json["arms"][0]


def test_it_never_builds(project):
    assert states(project) == {name: ("unbuilt", f"pipeline prepare {name}") for name in ("main", "fresh")}
    assert not (project / "artifacts").exists()
    assert "Did you mean `main`?" in cli(project, "status", "mian", status=2).err


def test_disk_counts_shared_artifacts_once(built):
    found = cli(built, "status", "--json").json
    main, fresh = found["arms"]
    assert found["bytes"] == sum(path.stat().st_size for path in built.glob("artifacts/*/*/*"))
    assert found["bytes"] == main["bytes"] + fresh["own_bytes"] == fresh["bytes"] + main["own_bytes"]
    assert 0 < main["own_bytes"] < main["bytes"] and main_of(built) == main


def test_each_state_names_the_command_that_ends_it(built):
    def check(state, cause):
        found = main_of(built)
        assert found["state"] == state and cause in found["reason"]
        assert found["reason"] in cli(built, "status").out
        cli(built, *found["next"].split()[1:])
        assert main_of(built)["state"] == "ready"

    edit_recipe(built, "epochs = 3", "epochs = 2")
    assert states(built)["fresh"][0] == "ready"
    check("changed", "`arm.epochs` was 3 and is now 2")
    with (built / "data/chat.jsonl").open("a") as file:
        file.write('["a", "river"]\n')
    check("changed", "data/chat.jsonl has other content")
    for map_file in built.glob("artifacts/epochs/*/epoch-1.npy"):
        map_file.write_bytes(map_file.read_bytes()[:-1] + b"\xff")
    check("damaged", "epoch-1.npy does not match")
    shutil.rmtree(built / "manifests/inputs")
    check("damaged", "manifests/inputs/")
    shutil.rmtree(built / "artifacts/epochs")
    check("unbuilt", "1 of its 7 stages")
    (built / "manifests/locks/main.json").write_text("<<<<<<< HEAD")
    check("damaged", "not a valid lock")


def test_an_arm_is_ready_without_its_inputs(built):
    shutil.rmtree(built / "data")
    assert main_of(built)["state"] == "ready" and "is not here" in main_of(built)["reason"]
    shutil.rmtree(built / "artifacts")
    assert states(built)["main"] == ("unbuilt", "pipeline pull URL main")


def test_one_broken_arm_hides_no_other(built):
    edit_recipe(built, 'pool = "P3"', 'pool = "[red]\\u001b[2J"')
    shutil.copy(built / "manifests/locks/main.json", built / "manifests/locks/gone.json")
    assert states(built) == {"main": ("changed", None), "fresh": ("ready", "pipeline train fresh")}
    out = cli(built, "status").out
    assert "no pool `[red]\\x1b[2J`" in out and "gone.json belongs to no arm" in out
