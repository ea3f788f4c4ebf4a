import gzip

import pytest

from tests.projects import RECIPE, cli, edit_recipe, snapshot

MIX = 'mix = [{ source = "web", pool = "P3" }, { source = "chat", share = 0.2 }]'
TWO_QUOTAS = 'mix = [{{ source = "web", share = {} }}, {{ source = "chat", share = {} }}]'.format
BEFORE_READING = [
    ("format = 1", "format = 2", "reads format 1"),
    ("format = 1", "", "`format` is missing"),
    ("epochs = 3", "epoch = 3", "Unknown key `epoch` in `arms.main`. Did you mean `epochs`?"),
    ("probe = 5", "prob = 5", "Unknown key `prob` in `sources.web.pools`. Did you mean `probe`?"),
    ("share = 0.2", "shares = 0.2", "in `arms.main.mix[1]`. Did you mean `share`?"),
    ("seed = 7", "sead = 7", "Unknown key `sead` in `defaults`. Did you mean `seed`?"),
    ("[defaults]", "[default]", "Unknown key `default` at the top level. Did you mean `defaults`?"),
    ("[defaults]", "[train]\nbatchsize = 4\n[defaults]", "Did you mean `batch_size`?"),
    ("context = 32", 'context = "32"', "`defaults.context` is wrong: expected a whole number, got a string"),
    ("context = 32", "context = 0", "`defaults.context` is wrong"),
    ("context = 32", "", "The key `context` is missing in `arms.main`"),
    ("share = 0.2", 'share = "0.2"', "expected a number"),
    ("share = 0.2", "share = nan", "finite"),
    ("share = 0.2", "share = 20", "Write 5% as 0.05"),
    ("share = 0.2", "share = 1.0", "leaves nothing for the bases"),
    ("share = 0.2", "weight = 0.2", 'draw = "stream"'),
    ("share = 0.2", "share = [0.1, 0.2]", "lists 2 values of `share`, but `epochs` is 3"),
    (MIX, f"targets = 900\n{MIX}", "the mix entry for `web` is a base"),
    (MIX, f"targets = 900\n{TWO_QUOTAS(0.7, 0.2)}", "its shares sum to 0.9."),
    (MIX, f"targets = 900\n{TWO_QUOTAS([0.8, 0.8, 0.7], 0.2)}", "sum to 0.9 in epoch 2"),
    (MIX, TWO_QUOTAS(0.7, 0.2), "Set `targets`"),
    ('"paragraph"', '"paragraphs"', "Did you mean `paragraph`?"),
    ('"paragraph"', "“paragraph”", "straight quotes"),
    ('pool = "P3"', 'pool = "P33"', "no pool `P33`. Did you mean `P3`?"),
    ('source = "chat"', 'source = "chats"', "Did you mean `chat`?"),
    ('tokenizer = "small"', 'tokenizer = "smal"', "Did you mean `small`?"),
    ('tokenizer = "small"', "", "no `tokenizer`"),
    ("share = 0.6,", "share = 0.6, characters = 5,", "exactly one of"),
    ("share = 0.6,", 'threshold = "-1",', "`pools.threshold`"),
    ("P3 = 3", "P3 = 1", "are equal"),
    ("validation = 0.1", "validation = 1.5", "`sources.web.validation` is wrong"),
    ("validation = 0.1", 'where = [{ field = "score" }]', "tests nothing"),
    ("[arms.fresh]", '[arms."../x"]', "cannot name a lock file"),
    ('origin = "synthetic"', "", "does not declare `origin`"),
    ('"CC0-1.0"', '" Proprietary"', "is refused"),
    ('"CC0-1.0"', '"UNKNOWN"', "is refused"),
    ('"CC0-1.0"', '"None"', "is refused"),
    ("data/web-*", "data/wbe-*", "`data/wbe-*.jsonl` matches no file"),
    ("data/web-*.jsonl", "data", "That is a folder"),
    ("data/web-*", "${NO_SUCH_PLACE}/web-*", "NO_SUCH_PLACE is not set"),
    ("data/chat.jsonl", "data/[ch]*.jsonl", "matched by both `files` and `validation`"),
    ("small.model", "large.model", "large.model"),
]
WHILE_BUILDING = [
    ("share = 0.6,", "characters = 9999999,", "Lower `pools.characters`"),
    ("probe = 5", "probe = 500", "Lower `pools.probe`"),
    ("validation = 0.1", "validation = 500", "it has only 200"),
    ("P3 = 3 }, probe = 5", "P3 = 99999999 }", "`web` (pool `P3`) is empty"),
    ("share = 0.2", "share = 0.9", "more than `max_passes = 8`"),
    (MIX, f"targets = 90000\nmax_passes = 1\n{TWO_QUOTAS(0.5, 0.5)}", "The largest budget that can be met is"),
    ('unit = "turn"', 'on_error = "skip"', "60 were skipped"),
]


@pytest.mark.parametrize(("old", "new", "said"), BEFORE_READING + WHILE_BUILDING)
def test_a_wrong_recipe_exits_2_with_the_cause(project, old, new, said):
    edit_recipe(project, old, new)
    result = cli(project, "prepare", "main", "--json", status=2)
    assert said in result.err
    assert said in result.json["error"]
    assert not (project / "manifests/locks").exists()
    assert not list(project.glob("artifacts/epochs/*")) + list(project.glob("artifacts/.epochmap/tmp/*"))
    if (old, new, said) in BEFORE_READING:
        assert snapshot(project, "artifacts") == {}


def test_the_licence_gate_comes_before_the_files_and_spares_unused_sources(project):
    edit_recipe(project, "[defaults]", '[sources.unused]\nfiles = ["nowhere"]\n[defaults]')
    cli(project, "prepare", "main")
    edit_recipe(project, 'source = "chat"', 'source = "unused"')
    assert "does not declare" in cli(project, "prepare", "main", status=2).err


def test_a_truncated_file_is_named_and_publishes_nothing(project):
    for path in (project / "data").glob("web-*"):
        path.write_bytes(gzip.compress(path.read_bytes())[:-40])
    assert "data/web-0.jsonl" in cli(project, "prepare", "main", status=2).err
    assert snapshot(project, "artifacts", "manifests/locks", "manifests/inputs") == {}


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")])
def test_a_recipe_saved_by_another_editor_is_the_same_recipe(project, encoding, newline):
    cli(project, "prepare", "main")
    (project / "manifests/recipe.toml").write_text(RECIPE, encoding=encoding, newline=newline)
    assert "nothing to build" in cli(project, "prepare", "main").out


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["prepare", "mian"], "Did you mean `main`?"),
        (["prepare"], "The recipe has: main, fresh"),
        (["prepare", "main", "--wrkers", "2"], "--workers"),
        (["prepare", "main", "--workers", "0"], "--workers"),
        (["prepare", "main", "--root", "/"], "pipeline init"),
        (["verify", "--quick", "--sample", "2"], "Give one of them"),
    ],
)
def test_wrong_usage_exits_2_with_one_object(project, arguments, said):
    assert said in cli(project, *arguments, "--json", status=2).json["error"]


def test_escape_codes_from_the_recipe_reach_the_terminal_spelled_out(project):
    edit_recipe(project, "data/web-*", "\\u001b[2J[red]")
    assert "\\x1b[2J[red]" in cli(project, "prepare", "main", status=2).err
