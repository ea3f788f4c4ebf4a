"""Turns dialogues into token ids, with a mask of the tokens that the model is trained to write.

Start at `examples.py`, whose `ExampleEncoder` takes the readers' `Dialogue`s. Without a chat template it writes the
text itself. With one, `layout.py` does, and the hard part is to find the assistant's turns in the rendered text:

- `template.py` runs the Jinja template.
- `spelling.py` learns how that template wants reasoning, tool calls and content to be given.
- `marks.py` puts numbered anchors into the dialogue, which show where each of its texts lands.
- `stops.py` learns what the template writes before an answer, and which token ends one.
- `masks.py` uses both to find where each answer starts and ends.

`stencils.py` reuses one dialogue's layout for all of its shape, where `watch.py` proves that the template allows it.
`patterns.py` fills each dialogue's texts into such a layout.

`rounds.py` cuts a dialogue into one sequence for each round, and `turn_keys.py` finds what of its turns was not read.

Either way the result is a list of segments, which `segments.py` encodes for a whole batch at once.

`post_training.py` encodes pairs, labelled answers and prompts with the same steps.

`settings.py` has the recipe's keys, and `account.py` the warnings about data that is not trained on as it was given.
`before_revision_4.py` and `before_revision_7.py` serve old locks.
"""
