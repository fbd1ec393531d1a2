"""The train state, the compiled step, the loop and checkpoints."""
