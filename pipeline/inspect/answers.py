"""The types that several commands, or the kinds of arm, fill in. Their fields are those of `--json`."""

from typing import Any, Literal

import msgspec

from pipeline.inspect.tasks import TaskSummary
from pipeline.text import counted
from stages.documents.presets.rules import preset_of

LockState = Literal["none", "same", "differs", "unreadable"]


class Origin(msgspec.Struct, kw_only=True):
    """Where a document comes from. Raw tokens have no record and no id."""

    source: str
    file: str
    record: int | None
    id: str | None
    tier: int


class Stretch(msgspec.Struct):
    """Neighbouring tokens that are all targets, or none of them. Its text spells out special tokens."""

    text: str
    tokens: int
    supervised: bool
    special: list[tuple[int, int]] = []  # where in `text` each real special token starts and ends


class Window(Origin, kw_only=True):
    """A window of an epoch map, as `show` gives it."""

    epoch: int
    position: int
    pass_number: int = msgspec.field(name="pass")  # over its source's windows; for a base, the epoch
    crop: int  # tokens dropped from its start
    targets: int
    tokens: list[int]
    text: str
    stretches: list[Stretch]
    row: int | None = None  # in the global batch, where a step was asked for


class RecordRow(Window, kw_only=True):
    """A pair, a labelled answer or a prompt. Its `tokens` are those of its parts, which have one stretch each."""

    parts: list[str]  # such as "prompt" and "chosen"
    fields: dict[str, Any]  # its label, and the fields of `keep`


class Draw(Origin, kw_only=True):
    """A row of a stream. It may run through several documents, and its own origin is that of the first."""

    row: int
    offset: int  # among the kept tokens of its file
    targets: int
    tokens: list[int]
    text: str | None  # None with no tokenizer
    documents: list[Origin]


class Chunk(Origin, kw_only=True):
    """A row of a chunk arm. Its own origin is that of its first document."""

    position: int  # among all rows of the run
    phase: int  # 0 until the first of the recipe's `phases`
    pass_number: int = msgspec.field(name="pass")
    targets: int  # only those that are scored
    tokens: list[int]
    text: str | None  # None with no tokenizer
    stretches: list[Stretch]
    documents: list[Origin]
    withdrawn: list[Origin]  # those of its documents that are padding by now
    row: int | None = None  # in the global batch, where a step was asked for


ShownRow = Window | Draw | Chunk


class Use(msgspec.Struct):
    """One time that training meets a document."""

    epoch: int
    position: int
    step: int


class Location(msgspec.Struct, kw_only=True):
    """Where a record is. A record of a benchmark or of an exclusion list has no source."""

    source: str | None = None
    file: str
    record: int
    id: str | None = None


class Removal(Location, kw_only=True):
    """A document that a filter left out."""

    reason: str
    test: dict[str, Any] | None = None  # the first of `where` that it failed, or the entry of `edit` that rejected it
    match: Location | None = None
    score: float | None = None  # its similarity to the match, or the share of a benchmark item that it holds
    excerpt: str | None = None  # None without the tokenizer
    value: Any = msgspec.UNSET  # what failed the test, or its tokens if it is too long. Unset if it cannot be read here
    rule: str | msgspec.UnsetType = msgspec.UNSET  # the rule by which an edit rejected it
    lost_rounds: int | msgspec.UnsetType = msgspec.UNSET  # how many are too long, if the dialogue keeps others


class BenchmarkShare(msgspec.Struct):
    files: str
    items: int
    too_short: int
    found: int
    share: float


class SamplePair(msgspec.Struct):
    reason: str
    score: float
    id: str
    text: str
    match_id: str
    match_text: str
    excerpt: str  # near-duplicates are quoted here from where they differ, and in `text` from their start
    match_excerpt: str


class WhereCount(msgspec.Struct):
    """What one test of `where` did."""

    test: dict[str, Any]
    removed: int | None  # the documents that fail it and no earlier one. None if that takes reading the inputs again
    lowest: float | None = None  # of a `top` test: the range of the values that it keeps
    highest: float | None = None


class EditSample(msgspec.Struct):
    """A passage of a document, from just before the first place that an edit changed."""

    id: str
    before: str
    after: str


class EditCount(msgspec.Struct):
    """What one entry of `edit` did to a source's training documents, before any filter."""

    edit: dict[str, Any]
    documents: int  # that it changed and kept
    characters: int  # that it took out of those, or wrote over
    removed: int  # the documents that it emptied or rejected
    samples: list[EditSample] = []


class Cleaning(msgspec.Struct):
    """A source's filters, and what they did."""

    rules: list[str]
    removed: dict[str, int]  # by reason
    benchmarks: list[BenchmarkShare] = []
    samples: list[SamplePair] = []
    tests: list[WhereCount] = []
    edits: list[EditCount] = []

    def annotated_rules(self, *, with_idle_presets: bool = True) -> list[str]:
        """List the rules, with each test's count and cut-off. A preset has many rules, of which most may be idle."""
        tests, edits, rules = iter(self.tests), iter(self.edits), []
        for rule in self.rules:
            if rule.startswith("edit "):
                edit = next(edits)
                rule += f" changes {edit.characters:,} characters in {counted(edit.documents, 'document')}"
                rule += f", and removes {edit.removed:,}" * bool(edit.removed)
            if rule.startswith("where ") and (test := next(tests)).removed is not None:
                if not (with_idle_presets or test.removed) and preset_of(test.test.get("measure")):
                    continue
                rule += f" removes {test.removed:,}"
                if test.lowest is not None:
                    rule += f"; cut-off {_short(test.lowest)}, keeps values up to {_short(test.highest)}"
            rules.append(rule)
        return rules


def _short(number: float | None) -> str:
    return repr(number).removesuffix(".0")


class Match(Origin, kw_only=True):
    """A document that `find` found."""

    tier_name: str
    excerpt: str | None
    trained: bool | None = False  # None where a stream may draw it
    reason: str | None = None  # why no use is listed
    removal: Removal | None = None  # where a filter left it out
    uses: list[Use] = []
    withdrawn_at: int | msgspec.UnsetType = msgspec.UNSET  # the step in which that phase starts
    stage: int | msgspec.UnsetType = msgspec.UNSET  # with `--run`, the stage of the model's history and its arm
    arm: str | msgspec.UnsetType = msgspec.UNSET


Matches = dict[tuple[str, int], Match]  # by source and document number, ascending within a source


class SourceOverlap(msgspec.Struct, kw_only=True):
    """The documents of `source` whose text the arm already trains on in `twins_in`, which may be the same source."""

    source: str
    validation: bool  # whether they are its validation documents, which makes them a leak
    twins_in: str
    documents: int
    shared_targets: int  # the distinct targets that they share with their twins; for validation and streams, tokens

    @property
    def sentence(self) -> str:
        """Word the overlap for `plan` and the data card."""
        if self.validation:
            kind, where = "Validation documents", f"trained on in {self.twins_in}"
            return f"{kind} of {self.source} that are {where}: {self.documents:,}."
        where = "an earlier one of its own" if self.twins_in == self.source else f"one of {self.twins_in}"
        counts = f"{self.documents:,}, with {self.shared_targets:,} targets"
        return f"Documents of {self.source} that repeat {where}: {counts}."


class HistoryOverlap(msgspec.Struct, kw_only=True):
    """The documents of one stage's `source` whose text a model first trains on in `twins_in` of `twins_stage`."""

    stage: int
    arm: str
    source: str
    validation: bool  # whether they are its validation documents, which makes them a leak
    twins_stage: int
    twins_arm: str
    twins_in: str
    documents: int
    targets: int  # in these documents, each time that the stage trains on them; for validation and streams, tokens
    shared_targets: int  # the distinct ones in the very parts of them that the model has seen

    @property
    def sentence(self) -> str:
        """Word the overlap for `plan` and the model's card."""
        own = f"{self.source} in stage {self.stage} ({self.arm})"
        other = f"{self.twins_in} in stage {self.twins_stage} ({self.twins_arm})"
        if self.validation:
            return f"Validation documents of {own} that are trained on as {other}: {self.documents:,}."
        return (
            f"Documents of {own} that repeat one of {other}: {self.documents:,}, with {self.targets:,} targets. "
            f"Distinct targets in the parts that were trained on before: {self.shared_targets:,}."
        )


class PlanAfter(msgspec.Struct, kw_only=True):
    """What an arm would repeat as the next stage of a model's history."""

    history: list[str]  # the arms of the earlier stages, oldest first
    documents: int
    targets: int
    share: float  # of the arm's targets; in a stream, the expected share
    overlaps: list[HistoryOverlap]  # those in which the arm has a part


class SourcePlan(msgspec.Struct, kw_only=True):
    """What a run takes from a source, over all its mix entries. A stream's totals are None."""

    share: float
    available_targets: int  # in its largest pool of the mix, before any crop
    kept_tokens: int  # of its training documents that pass the filters, in every pool
    windows: int | None = None
    targets: int | None = None
    unique_targets: int | None = None
    repeated_targets: int | None = None
    passes: float | None = None  # windows used for each one available
    steps_per_pass: float | None = None  # of a stream: until it has drawn as many targets as are available
    left_out: dict[str, int]
    account: dict[str, int] = {}  # by entry, the examples with something that is not trained on as it stands
    cleaning: Cleaning | None = None
    # Of the trained `pairs`: `chosen_longer`, `rejected_longer`, `equal`. Of labelled answers: `true`, `false`.
    answers: dict[str, int] | msgspec.UnsetType = msgspec.UNSET


def describe_answers(answers: dict[str, int]) -> list[str]:
    """Word the counts of `SourcePlan.answers`, as clauses that may follow "In SOURCE,"."""
    if not (records := answers.get("pairs") or sum(answers.values())):
        return []
    said = {name: f"{count:,} ({count / records:.1%})" for name, count in answers.items()}
    if "true" in said:
        return [f"{said['true']} of the answers are labelled true, and {said['false']} false."]
    return [
        f"the chosen answer is the longer in {said['chosen_longer']} of the pairs, and the rejected in "
        f"{said['rejected_longer']}.",
        f"the answers are equal in {said['equal']} of the pairs.",
    ]


class PhasePlan(msgspec.Struct, kw_only=True):
    start: int  # in targets
    row: int
    step: int  # the step that holds its first row
    shares: dict[str, float]
    skip: int  # in targets
    withdraw: list[str]

    @property
    def mix_text(self) -> str:
        return ", ".join(f"{source} {share:.1%}" for source, share in self.shares.items())


class RunPlan(msgspec.Struct, kw_only=True):
    """What a run of an arm will consume."""

    arm: str
    digest: str
    lock: LockState
    context: int
    batch_size: int
    unit: str | msgspec.UnsetType = msgspec.UNSET  # only in an arm of whole records, each of which counts as one target
    layout: str | None = None
    epochs: int | None = None
    steps: int | None = None
    rows: int | None = None
    slots: int | None = None  # rows times their width, over all steps
    targets: int | None = None
    unique_targets: int | None = None
    repeated_targets: int | None = None
    targets_per_step: float
    padding: float = 0.0  # the share of slots that hold no token
    sources: dict[str, SourcePlan]
    warnings: list[str] = []  # those of `prepare`
    overlaps: list[SourceOverlap] = []
    after: PlanAfter | msgspec.UnsetType = msgspec.UNSET  # only with `--after`
    parents: dict[str, Cleaning] = {}  # the filters of the sources that the mix uses only through slices
    tasks: dict[str, TaskSummary] = {}
    phases: list[PhasePlan] | msgspec.UnsetType = msgspec.UNSET  # only in a chunk arm, whose own mix is phase 0
