"""Error handling, logging and progress bars that both command line tools share."""
