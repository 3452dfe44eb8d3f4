"""`Stacking`, and the parts that only it uses."""
