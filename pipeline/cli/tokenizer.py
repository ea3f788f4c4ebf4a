from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.cli.examples import epilog
from pipeline.cli.options import AsJson, Name, Root, open_project
from pipeline.cli.output import print_json, say
from pipeline.cli.progress import Display

if TYPE_CHECKING:
    from pipeline.init.tokenizer_commands import Added

app = typer.Typer(
    name="tokenizer", help="Train a tokenizer, or copy one from the hub.", no_args_is_help=True, rich_markup_mode=None
)


@app.command(epilog=epilog("tokenizer train"))
def train(
    name: Name,
    vocab_size: Annotated[int, typer.Option(min=1, max=1 << 20, metavar="N", help="Pieces in all.")] = 12288,
    sources: Annotated[
        list[str] | None,
        typer.Option("--source", metavar="NAME", help="Train on this source. Default: all that an arm trains on."),
    ] = None,
    root: Root = None,
    as_json: AsJson = False,
) -> None:
    """Train a SentencePiece model on the recipe's sources."""
    from pipeline.init.tokenizer_commands import train_tokenizer

    _render(train_tokenizer(open_project(root), name, vocab_size, sources or (), Display()), as_json)


@app.command(epilog=epilog("tokenizer add"))
def add(
    name: Name,
    hub_id: Annotated[str, typer.Argument(metavar="HUB_ID", help="A model, such as openai-community/gpt2.")],
    eos: Annotated[str | None, typer.Option(metavar="TOKEN", help="Its EOS, if its files name none.")] = None,
    root: Root = None,
    as_json: AsJson = False,
) -> None:
    """Copy a tokenizer from the Hugging Face hub into the project."""
    from pipeline.init.tokenizer_commands import add_tokenizer

    _render(add_tokenizer(open_project(root), name, hub_id, eos), as_json)


def _render(added: "Added", as_json: bool) -> None:
    if as_json:
        print_json(added)
        return
    say(f"Wrote {added.path}, with {added.vocab_size:,} tokens. Commit it.", style="bold")
    if added.recipe != "declared":
        say("Added to the recipe:" if added.recipe == "added" else "Put this in the recipe:")
        say(f"\n{added.recipe_lines}")
        say(f'An arm uses it with `tokenizer = "{added.name}"`.')
