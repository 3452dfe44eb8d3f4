class FileError(ValueError):
    """A file cannot be read or written. The message names it, and the cause."""
