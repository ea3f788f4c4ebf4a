"""What programs and scripts may rely on. A line may be added here, but never changed or removed."""

import inspect
import subprocess
import sys
from importlib.metadata import version

import typer.main

import pipeline
from pipeline.cli import app
from tests.projects import cli

COMMANDS = {
    "init": "--web --chat --instruct --license --origin --source --license-url --redistribution --tokenizer --eos "
    "--set --registry --dataset --mix",
    "prepare": "--all --update --workers --ray",
    "verify": "--quick --sample --run --workers --ray",
    "train": "--steps --batch-size --out --stop-after --branch --set",
    "status": "",
    "plan": "--batch-size --layout",
    "show": "--step --batch-size --layout --epoch --position --rank --micro",
    "find": "--id --text --batch-size --layout --limit",
    "diff": "",
    "report": "--out",
    "compare": "--plot",
    "export": "--format --out",
    "push": "--repair --workers",
    "pull": "--workers",
    "clean": "--dry-run",
    "tokenizer train": "--vocab-size --source",
    "tokenizer add": "--eos",
}


def flags_by_command(group, prefix=""):
    found = {}
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            found |= flags_by_command(command, f"{name} ")
        else:
            found[prefix + name] = {flag for param in command.params for flag in param.opts if flag.startswith("-")}
    return found


def test_commands_and_flags():
    expected = {name: {*flags.split(), "--root", "--json"} for name, flags in COMMANDS.items()}
    assert flags_by_command(typer.main.get_command(app)) == expected


def parameters(function):
    return [
        str(parameter.replace(annotation=inspect.Parameter.empty))
        for parameter in inspect.signature(function).parameters.values()
    ]


def test_python_names(project):
    assert pipeline.__all__ == ["InputError", "MismatchError", "PipelineError", "Receipt", "open_arm"]
    assert all(getattr(pipeline, name) for name in pipeline.__all__)
    assert parameters(pipeline.open_arm) == ["name", "root=None"]
    cli(project, "prepare", "main")
    arm = pipeline.open_arm("main", root=project)
    assert parameters(arm.window) == ["epoch", "position"]
    assert parameters(arm.batches) == [
        "batch_size",
        "layout='padded'",
        "rank=0",
        "world_size=1",
        "pad_to=None",
        "style=None",
    ]


def test_only_training_imports_torch(project):
    cli(project, "prepare", "main")
    script = "import sys, pipeline; pipeline.open_arm('main').batches(4)[0]; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], cwd=project).returncode == 0


def test_version(project):
    assert cli(project, "--version").out == f"pipeline {version('epochmap')}\n"


def test_the_shell_completes_arm_names(project, monkeypatch):
    monkeypatch.chdir(project)
    for name, value in {
        "_PIPELINE_COMPLETE": "complete_bash",
        "COMP_WORDS": "pipeline prepare f",
        "COMP_CWORD": "2",
    }.items():
        monkeypatch.setenv(name, value)
    assert subprocess.check_output([sys.executable, "-m", "pipeline"], text=True).split() == ["fresh"]
