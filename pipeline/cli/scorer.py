from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.cli.examples import epilog
from pipeline.cli.options import AsJson, Name, Root, open_project
from pipeline.cli.output import print_json, say
from pipeline.cli.progress import Display

if TYPE_CHECKING:
    from pipeline.init.scorer_commands import AddedScorer

app = typer.Typer(
    name="scorer", help="Import or train a classifier for `where`.", no_args_is_help=True, rich_markup_mode=None
)


@app.command(epilog=epilog("scorer add"))
def add(
    name: Name,
    file: Annotated[str, typer.Argument(metavar="FILE", help="A supervised fastText model, .bin or .ftz.")],
    label: Annotated[
        str | None, typer.Option("--label", metavar="LABEL", help="The label whose probability is the score.")
    ] = None,
    root: Root = None,
    as_json: AsJson = False,
) -> None:
    """Fold a fastText model into a scorer of the project."""
    from pipeline.init.scorer_commands import add_scorer

    _render(add_scorer(open_project(root), name, file, label), as_json)


@app.command(epilog=epilog("scorer train"))
def train(
    name: Name,
    good: Annotated[list[str], typer.Option(metavar="GLOB", help="Documents that should score high.")],
    bad: Annotated[list[str], typer.Option(metavar="GLOB", help="Documents that should score low.")],
    char_ngrams: Annotated[
        bool | None,
        typer.Option(help="Use character n-grams, as Chinese and Japanese need. Default: if the text has few spaces."),
    ] = None,
    root: Root = None,
    as_json: AsJson = False,
) -> None:
    """Train a scorer to tell good documents from bad ones."""
    from pipeline.init.scorer_commands import train_scorer

    _render(train_scorer(open_project(root), name, good, bad, char_ngrams, Display()), as_json)


def _render(added: "AddedScorer", as_json: bool) -> None:
    if as_json:
        print_json(added)
        return
    if training := added.training:
        say(f"Accuracy on held-out examples: {training.accuracy:.1%}, where guessing gives 50%.", style="bold")
        for side, result in (("good", training.good), ("bad", training.bad)):
            say(f"  {side}: {result.correct:,} of {result.held_out:,} right, after training on {result.trained:,}")
    say(f"Wrote {added.path}, of {added.bytes / 1e6:,.1f} MB. Commit it.", style="bold")
    say(f"Its score is the probability of `{added.label}`.")
    if added.recipe != "declared":
        say("Added to the recipe:" if added.recipe == "added" else "Put this in the recipe:")
        say(f"\n{added.recipe_lines}")
    say(f'A source uses it with `where = [{{ scorer = "{added.name}", min = 0.5 }}]`.')
