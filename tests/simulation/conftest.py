from contextlib import suppress

# The training tests load Triton, whose LLVM crashes if OSMesa's was loaded before it.
with suppress(ImportError):
    import triton  # noqa: F401
