"""One folder for each kind of arm, named as the recipe's `draw` names it."""
