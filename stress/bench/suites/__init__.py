"""One module for each benchmark suite, each with a `run` function."""
