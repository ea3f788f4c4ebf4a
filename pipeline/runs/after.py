"""`train --after`: the weights that a new stage starts from, and whether its arm's ids mean what they did."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline.loader.arm import Arm
from pipeline.observer import Observer
from pipeline.project.artifacts import ArmArtifacts
from pipeline.project.kept_arm import KeptArm, with_locked_tokenizer
from pipeline.project.locked_arm import LockedArm
from pipeline.runs.folder import Saved
from pipeline.runs.history import History, Stage
from pipeline.runs.recording import read_folder
from stages.errors import InputError
from stages.store.pins import Pin, pin_file
from stages.tokenize.encoders.folder import MORE_TOKENS

_SHAPE = "width", "heads", "feed_forward", "layers"
_ROLES_WITH_IDS = "model", "tokenizer", MORE_TOKENS


def _saved_model(history: History) -> Path | None:
    """Find the Hugging Face model that another trainer saved at the step where its receipt ends."""
    folders = [history.place, *sorted(history.run.glob("*"))] if history.run.is_dir() else []
    models = (folder for folder in folders if (folder / "config.json").is_file())
    return next((folder.resolve() for folder in models if read_folder(folder) == history.stages[-1].state), None)


def _weights(folder: Path) -> dict[str, Pin]:
    return {path.name: pin_file(path) for path in folder.glob("model*.safetensors")}


def _named_model(history: History, saved: Path | None, named: str | None) -> str:
    """Choose the folder to load. One that the command line names must hold the run's weights, if those are known."""
    if named is None and saved is None:
        raise InputError(
            f"No Hugging Face model is saved beside the last receipt of {history.run}.\n"
            "Save it there with `save_pretrained`, merging any adapter first, or name it with `--set model=DIR`."
        )
    if named and saved and _weights(Path(named).expanduser()) != _weights(saved):
        raise InputError(
            f"`--after` goes on from the weights in {saved}, and `{named}` is no folder with a copy of them.\n"
            "Leave out `--set model=...`."
        )
    return named or str(saved)


@dataclass(frozen=True)
class Before:
    """The run that a new stage follows."""

    history: History
    checkpoint: Saved | None  # None if the setting `model` names the folder with the weights
    settings: dict[str, Any]  # those that say which model it is

    @classmethod
    def find(cls, run: Path, recipe: dict[str, Any], overrides: dict[str, Any]) -> "Before":
        """Find a run's weights. Its model replaces the recipe's, and the command line may not ask for another."""
        history, named = History.read(run), overrides.get("model")
        if (state := history.stages[-1].checkpoint) is None:
            return cls(history, None, {"model": _named_model(history, _saved_model(history), named)})
        old = state.settings
        preset = {} if "preset" in recipe else {"preset": old.preset}
        if old.model and named not in (None, old.model):  # a copy, such as one with another `config.json`
            return cls(history, None, preset | {"model": _named_model(history, history.place, named)})
        model = {key: getattr(old, key) for key in ("model", *(() if old.model else _SHAPE))}
        for key in sorted(model.keys() & overrides.keys()):
            if overrides[key] != model[key]:
                raise InputError(
                    f"`--after` goes on with the model of {run}, whose `{key}` is {model[key] or 'not set'}.\n"
                    f"Leave out `--set {key}=...`."
                )
        return cls(history, Saved(history.place, state), preset | model)


def _spellings(arm: LockedArm) -> list[tuple[bytes, str]]:
    """List what each id stands for. A special token has no bytes, and is known by its name."""
    encoder = arm.encoder()
    assert encoder
    return [(it, "" if it else encoder.decode([id], special=True)) for id, it in enumerate(encoder.token_bytes())]


def stages_followed(history: History, arm: Arm, observer: Observer) -> list[Stage]:
    """Return an earlier run's stages, each with its lock. Refuse an arm that cannot follow them."""
    stages = history.with_every_lock(arm.locked.project, observer)
    assert stages[-1].kept
    _check_same_ids(stages[-1].kept, arm, observer)
    return stages


def _check_same_ids(before: KeptArm, arm: Arm, observer: Observer) -> None:
    """Refuse an arm in which an id of the stage before means something else. New ids after the old ones are fine."""
    old, new, project = before.lock, arm.locked.lock, arm.locked.project
    if not (old.tokenizer and new.tokenizer):
        if old.tokenizer or new.tokenizer:
            unknown = new.arm if old.tokenizer else old.arm
            observer.warn(f"Arm `{unknown}` has no tokenizer, so nothing checks that both stages' ids mean the same.")
        return
    same_files = all(old.tokenizer.files.get(role) == new.tokenizer.files.get(role) for role in _ROLES_WITH_IDS)
    old_added, new_added = (lock.request["tokenizer"].get("special_tokens", []) for lock in (old, new))
    if same_files and new_added[: len(old_added)] == old_added:
        return
    try:
        declared = with_locked_tokenizer(project, old, before.declared(project))
    except InputError as error:
        raise InputError(f"Arm `{arm.name}` has another tokenizer than the stage before it.\n{error}") from None
    before_ids, ids = _spellings(LockedArm(project, declared, old, ArmArtifacts())), _spellings(arm.locked)
    if ids[: len(before_ids)] != before_ids:
        first = next(id for id, spelling in enumerate(before_ids) if ids[id : id + 1] != [spelling])
        raise InputError(
            f"Arm `{arm.name}` has another tokenizer than `{old.arm}`, the stage before it: id {first:,} no longer "
            "means what the model has learned.\n"
            f"Give the arm that stage's tokenizer, {old.request['tokenizer']['path']}, with all its `special_tokens`. "
            "New ones may follow them."
        )
