import gzip
import shutil

import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet

from pipeline.executors.pools import Engine, Joined, Processes, Threads
from tests.faults.builds import STREAM_ARM, shard_keys, snapshot
from tests.projects import cli, edit_recipe, make_project, web_records


def test_threads_and_processes_give_the_same_bytes(tmp_path, monkeypatch):
    """Every kind of part crosses to a worker, as does every kind of task."""
    root = make_project(tmp_path / "threads", STREAM_ARM)
    tables = [pa.Table.from_pylist(web_records(seed, 100)) for seed in (4, 5, 6)]
    pyarrow.parquet.write_table(tables[0], root / "data/web-2.parquet", row_group_size=20)
    pyarrow.feather.write_feather(tables[1], root / "data/web-3.arrow", chunksize=20)
    pyarrow.csv.write_csv(tables[2], root / "data/web-4.csv")
    (root / "data/web-5.jsonl.gz").write_bytes(gzip.compress((root / "data/web-0.jsonl").read_bytes()))
    edit_recipe(root, 'web-*.jsonl"]', 'web-*"]\ndedup = true\nwhere = [{ field = "score", min = 1 }]')
    copy, joined = (shutil.copytree(root, tmp_path / name) for name in ("processes", "joined"))
    # All files are then cut in this process, which alone knows of the small parts.
    monkeypatch.setattr("stages.documents.scheduling._SMALL_FILE_BYTES", 0)
    monkeypatch.setattr("stages.documents.scheduling._FILES_PER_WORKER", 10**9)
    monkeypatch.setattr("stages.readers.parts.PART_BYTES", 12_000)
    for folder, executor in ((root, Threads(3)), (copy, Processes(2)), (joined, Joined(Processes(1)))):
        monkeypatch.setattr(Engine, "open", lambda *_, executor=executor: executor)
        cli(folder, "prepare", "--all")
    assert len(shard_keys(snapshot(root))) > 20
    assert snapshot(copy) == snapshot(joined) == snapshot(root)
