"""Tokens that were made elsewhere: headerless files, llm.c shards, `.npy`, Megatron, and tables of `input_ids`.

They are copied into shards like any other input, so that a run needs only artifacts and no later edit can touch it.
"""

PART_TOKENS = 1 << 25  # decides the bytes of shards, so it never changes
REVISION = 3  # of the stage. Those before it read every file as headerless uint16
