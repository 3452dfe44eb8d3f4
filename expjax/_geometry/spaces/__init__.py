"""The public space classes."""
