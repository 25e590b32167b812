"""The inputs, tasks and timing of `dmp-saliency benchmark`."""
