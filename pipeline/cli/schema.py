def schema() -> None:
    """Print the recipe's JSON Schema, with which editors complete its keys."""
    from pipeline.recipe.json_schema import recipe_schema

    print(recipe_schema().decode(), end="")
