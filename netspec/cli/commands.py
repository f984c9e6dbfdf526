"""The commands that need little code. A command's docstring is its help."""

import codecs
import json
import os
import sys
from argparse import Namespace

import netspec
from netspec.cli.opening import open_model, open_model_with, refuse_group
from netspec.core.errors import MissingDependencyError, NetspecError, printable, show


def print_error(error: BaseException) -> None:
    """Prints an error as one line on standard error."""
    if isinstance(error, OSError) and error.filename:
        text = f"{error.filename}: {error.strerror}"
    else:
        text = str(error) or type(error).__name__
    print(f"error: {printable(text)}", file=sys.stderr)


def output_encoding() -> str:
    """The canonical name of standard output's encoding, such as "utf-8"."""
    return codecs.lookup(getattr(sys.stdout, "encoding", None) or "utf-8").name


def check(args: Namespace) -> int:
    """Check specs, without allocating any weights. The status is 1 if one is wrong."""
    status = 0
    for path in args.file:
        try:
            model = open_model(path, args).model
            print(f"{printable(path)}: ok, {type(model).__name__}")
        except (NetspecError, OSError) as error:
            print_error(error)
            status = 1
    return status


def summary(args: Namespace) -> None:
    """Show a table of layers, shapes and parameter counts, and the metadata."""
    model, metadata = open_model_with("summary", args)
    print(model.summary())
    if metadata:
        print("\nmetadata:")
    for key, value in metadata.items():
        print(printable(f"  {key}: {json.dumps(value, ensure_ascii=False)}"))


def build(args: Namespace) -> None:
    """Build a spec and write it as a saved file, with the Gymnasium id that it names."""
    model, metadata = open_model(args.file, args)
    netspec.save(model, args.output, metadata)
    print(f"wrote {printable(args.output)}")


def spec(args: Namespace) -> None:
    """Print a model's spec as YAML."""
    from netspec.core.yaml_writer import write_yaml

    model = open_model(args.file, args).model
    if output_encoding() == "utf-8":
        print(model.to_yaml(), end="")
    else:  # with YAML's own escapes, so that the text still reads back as the same spec
        print(write_yaml(model.to_spec(), ascii_only=True), end="")


def plot(args: Namespace) -> None:
    """Draw the layer graph, or with --axes a heat map of an action or a value."""
    from netspec.cli.plots import figures, heat_map, layer_graph

    if not args.axes and (args.range or args.head or args.index is not None):
        raise NetspecError("--range, --index and --head are for a heat map; give --axes too")
    model = open_model_with("get_output" if args.axes else "summary", args).model
    if args.axes:
        figure = heat_map.draw(model, args.axes, args.range, args.index, args.head)
    else:
        figure = layer_graph.draw(model)
    figures.write(figure, args.output)
    print(f"wrote {printable(args.output)}")


# Whoever names one of these wants a file of that kind, not a SavedModel directory.
_OTHER_FORMATS = (".c", ".cc", ".cpp", ".hpp", ".pb", ".pt", ".safetensors", ".tflite")


def export(args: Namespace) -> None:
    """Write a model that runs without netspec, in the format that the output's suffix names."""
    from netspec.networks import ImportedNetwork
    from netspec.ship.checks import check_export
    from netspec.ship.targets import TARGETS, Options, render_export
    from netspec.support.atomic import write_whole

    suffix = "" if os.path.isdir(args.output) else os.path.splitext(args.output)[1].lower()
    for_header = {x: getattr(args, x) for x in ("name", "weights") if getattr(args, x) is not None}
    for option in for_header:
        if suffix != ".h":
            raise NetspecError(f"--{option} is for a C header; give an output that ends in .h")
    for option in ("rename", "outputs", "batch_size", "split_state"):
        if getattr(args, option) and suffix != ".onnx":
            flag = f"--{option.replace('_', '-')}"
            raise NetspecError(f"{flag} is for an ONNX file; give an output that ends in .onnx")
    if suffix in _OTHER_FORMATS:
        raise NetspecError(f"cannot write a {suffix} file. {export_formats()}")
    rename = _new_names(args.rename or [])
    model, metadata = open_model(args.file, args)
    refuse_group(model, args)
    if suffix in TARGETS:
        options = Options(
            # An imported network's file has the original's metadata, and no more.
            metadata=None if isinstance(model, ImportedNetwork) else metadata,
            rename=rename,
            outputs=args.outputs,
            batch_size=args.batch_size,
            split_state=args.split_state,
            **for_header,
        )
        rendered = render_export(model, suffix, options)
        verdict = check_export(rendered)
        module = rendered.target.module()
        facts = module.describe(rendered) if hasattr(module, "describe") else []
        write_whole(args.output, rendered.content)
        print(f"wrote {printable(args.output)}, {verdict}", *facts, sep="\n")
        return
    try:
        netspec.export_saved_model(model, args.output)
    except MissingDependencyError as error:
        raise NetspecError(
            f"an output that does not end in {' or '.join(TARGETS)} is a SavedModel, and {error}"
        ) from error
    print(f"wrote {printable(args.output)}, a SavedModel directory")


def _new_names(pairs: list[str]) -> dict[str, str]:
    """What `--rename OLD=NEW` says. The last `=` divides, so that any old name can be given."""
    new_names = {}
    for pair in pairs:
        old, _, new = pair.rpartition("=")
        if not old or not new or old in new_names:
            raise NetspecError(f"expected --rename OLD=NEW, once for each name; found {show(pair)}")
        new_names[old] = new
    return new_names


def export_formats() -> str:
    """The end of `netspec export --help`, which says what each suffix writes."""
    from netspec.ship.targets import TARGETS

    suffixes = [
        f"{suffix} ({target.title})" if target.title else suffix
        for suffix, target in TARGETS.items()
    ]
    return f"The suffixes are {', '.join(suffixes)}. Any other path becomes a SavedModel directory."


def schema(args: Namespace) -> None:
    """Print the JSON Schema of a spec, for completion in editors."""
    print(json.dumps(netspec.json_schema(), indent=2))
