"""Readers and writers of images, labels, frame directories, bags and messages."""
