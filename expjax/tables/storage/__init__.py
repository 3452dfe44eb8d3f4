"""The file format of `save` and `load`."""
