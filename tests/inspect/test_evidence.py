from tests.projects import LICENCE, cli, make_project, write_jsonl

SOURCE = f"""
[sources.few]
files = ["few.jsonl"]
dedup = true
where = [{{ field = "score", min = 1 }}]
{LICENCE}
[arms.few]
mix = [{{ source = "few" }}]
"""


def test_reasons_are_not_guessed_from_inputs_that_have_changed(tmp_path):
    root, records = make_project(tmp_path, SOURCE), [("a river", 1), ("a river", 1), ("a stone", 0)]
    write_jsonl(root / "few.jsonl", [{"text": text, "score": score} for text, score in records])
    cli(root, "prepare", "few")
    found = cli(root, "removed", "few", "--json").json["removed"]
    assert [(removal["record"], removal["reason"]) for removal in found] == [(1, "duplicate"), (2, "where")]

    # These would remove the same two documents, but the first of them for another reason.
    records[1] = "a river", 0.5
    write_jsonl(root / "few.jsonl", [{"text": text, "score": score} for text, score in records])
    assert "as the lock pins them" in cli(root, "removed", "few", status=2).err
