"""`python -m benchmarks [PART...]` prints the tables of the manual."""

import importlib
import os
import sys

import jax

PARTS = ["online", "tuning", "rules", "accuracy", "tables", "command_line", "geometry"]
PARTS += ["higher_rank", "batch", "sparse_accuracy", "sparse_speed", "kernel_experts", "survey"]
PARTS += ["stacking", "stacking_speed", "training", "panels", "lowering", "accelerator"]
PARTS += ["kernel_learning", "kernel_operators"]

jax.config.update("jax_enable_x64", True)
print(f"jax {jax.__version__}, float64, on {jax.devices()[0].device_kind}; {os.cpu_count()} cores")
if unknown := set(sys.argv[1:]) - set(PARTS):
    sys.exit(f"There is no part {unknown.pop()}. Choose from {', '.join(PARTS)}.")
for name in sys.argv[1:] or PARTS:
    importlib.import_module(f".{name}", __package__).print_report()
