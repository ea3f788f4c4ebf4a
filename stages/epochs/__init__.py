"""Stage 4: the windows of each epoch, in training order."""
