"""How examples were laid out and masked before revision 4 of `tokens`. It runs for old locks, and never changes."""
