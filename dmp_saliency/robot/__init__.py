"""Robot descriptions and their link shapes."""
