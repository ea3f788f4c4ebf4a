"""Adding a named table, such as a new tokenizer's, to a recipe that exists."""

from pipeline.project.drafts import draft, edited_recipe, save
from pipeline.project.folder import Project
from pipeline.recipe.reading import FILE_NAME
from stages.errors import InputError

WAY_OUT = "Locks may pin it. Choose another name, or delete it first."


def check_name(name: str) -> None:
    if not FILE_NAME.fullmatch(name):
        raise InputError(f"The name {name!r} cannot name a file.\nUse letters, digits and `_ . + -`.")


def append_table(project: Project, lines: str) -> str:
    """Append a table to the recipe and return "added". Return "missing" if that would break the recipe."""
    files = edited_recipe(project, append=lines)
    try:
        draft(project, files)
    except InputError:  # as when the tables of this kind are inline
        return "missing"
    save(files)
    return "added"
