import argparse
import importlib

GROUPS = [
    "acting",
    "compiled",
    "fitting",
    "frameworks",
    "gymnax",
    "images",
    "importing",
    "microcontrollers",
    "onnx_files",
    "peers",
    "ppo",
    "trpo",
    "tiles",
    "end_to_end",
    "scaling",
]

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument(
    "groups", nargs="*", metavar="GROUP", help=f"any of {', '.join(GROUPS)}; by default all"
)
groups = parser.parse_args().groups or GROUPS
if not set(groups) <= set(GROUPS):
    parser.error(f"expected any of {', '.join(GROUPS)}")

print("| Work | Against | netspec | Peer | Ratio | Target |\n|---|---|---|---|---|---|")
for group in groups:
    for row in importlib.import_module(f"benchmarks.{group}").rows():
        print("|", " | ".join(row.cells()), "|", flush=True)
