"""Results as images and messages, alike for the node and for the files that commands write."""
