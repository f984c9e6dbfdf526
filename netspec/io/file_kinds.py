"""The kinds of file that users bring, and how to tell them by their first bytes.

Whoever is given the wrong kind can then say what it is, and what to do with it. A name proves
nothing, so none is looked at. `importers.identify` looks further, into zips and pickles.
"""

import re
from typing import NamedTuple

HEAD_BYTES = 4096
"""How much of a file's start `kind_by_head` can use."""

_SHORTEST = 9  # a saved file that is cut to less may start as any other kind does
_PICKLE_STARTS = (b"\x80", b"(d", b"(l", b"}", b"ccopy")
_ZLIB_STARTS = (b"x\x01", b"x^", b"x\x9c", b"x\xda")
_COMPRESSED_STARTS = (*_ZLIB_STARTS, b"ZF", b"\x1f\x8b", b"BZh", b"\xfd7zXZ")  # as joblib writes


class FileKind(NamedTuple):
    """`what` ends the sentence "it is ...", and `advice` is the way forward."""

    what: str
    advice: str = ""


_THROUGH_ONNX = "convert it to ONNX, as tf2onnx does, and import that"
_BY_HAND = "describe the network in a spec, and give it the arrays with set_param_dict"

SAVED = FileKind(
    "a saved file of netspec's", "netspec.load and the other commands take it as it is"
)
SAFETENSORS = FileKind("another program's safetensors file, with no network in it", _BY_HAND)
ONNX = FileKind("an ONNX file", "convert it with `netspec import` or netspec.load_onnx")
RSL_RL = FileKind(
    "a checkpoint of rsl_rl", "convert it with `netspec import` or netspec.load_rsl_rl"
)
PYTORCH = FileKind(
    "a file of PyTorch's",
    "`netspec import` converts it or says how to, and netspec.read_state_dict gives its tensors",
)
ZIP = FileKind("a zip", "use load_sb3 or `netspec import` if it is stable-baselines3's")
PICKLE = FileKind(
    "a pickle", "use pickle.load if you trust it, or `netspec import` if it is rllab's"
)
KERAS = FileKind("a Keras model", "export it with model.export(format='onnx'), and import that")
HDF5 = FileKind("an HDF5 file", f"if it is a Keras model, {_THROUGH_ONNX}; else {_BY_HAND}")
TFLITE = FileKind("a TFLite model", _THROUGH_ONNX)
SAVED_MODEL = FileKind("a TensorFlow SavedModel", _THROUGH_ONNX)
ORT = FileKind("a model in ONNX Runtime's own format", "import the ONNX file that it was made from")
NUMPY = FileKind("a file of NumPy's arrays, with no network in it", _BY_HAND)
LFS_POINTER = FileKind("only a Git LFS pointer", "fetch the real file with `git lfs pull`")
HTML = FileKind("a web page", "download the file itself, by the page's raw or download link")
EMPTY = FileKind("an empty file", "it was truncated, or its download or its writer failed")
UNKNOWN = FileKind("of no kind that is known here")

_SIGNATURES = {
    # A protocol buffer, whose first field is a version: a SavedModel's is 1, and ONNX's is from 3.
    SAVED_MODEL: rb"\x08\x01\x12",
    ONNX: rb"\x08[\x03-\x3f][\x12\x1a\x22\x28\x32\x3a\x42\x72]",
    TFLITE: rb".{4}TFL3",
    ORT: rb".{4}ORTM",
    HDF5: rb"\x89HDF\r\n\x1a\n",
    NUMPY: rb"\x93NUMPY",
    LFS_POINTER: rb"version https://git-lfs",
    HTML: rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|!--)",
    # A zip's first name starts at byte 30. `torch.save` writes its pickle first, uncompressed.
    PYTORCH: rb"PK\x03\x04.{26}[^/]+/data\.pkl",
    ZIP: rb"PK(\x03\x04|\x05\x06)",
}

_RSL_RL_ENTRY = re.compile(rb"(model|actor|student)_state_dict")
_RSL_RL_SIGN = re.compile(rb"(actor|student|mlp)\.0\.weight|mlp\.input_norm|\x05\0\0\0infos")


def looks_like_container(head: bytes) -> bool:
    """Whether a file starts as safetensors does: with a length below 4 GB, and then JSON."""
    return head[4:9] == b"\0\0\0\0{"


def looks_like_saved_file(head: bytes) -> bool:
    """Whether a file starts as netspec's do. It may still be damaged."""
    return b'"netspec":' in head[:64]


def looks_like_pickle(head: bytes) -> bool:
    """Whether a file starts as a pickle does, or as one that joblib has compressed."""
    return head.startswith(_PICKLE_STARTS + _COMPRESSED_STARTS) and not looks_like_container(head)


def looks_like_rsl_rl(pickled: bytes) -> bool:
    """Whether a PyTorch file's pickle has rsl_rl's names. Many others have a "model_state_dict"."""
    return bool(_RSL_RL_ENTRY.search(pickled) and _RSL_RL_SIGN.search(pickled))


def kind_by_head(head: bytes) -> FileKind:
    """The kind of a file that starts with these bytes."""
    if len(head) < _SHORTEST and not head.endswith(b"."):  # that ends a whole pickle
        return UNKNOWN if head else EMPTY
    if looks_like_container(head):
        return SAVED if looks_like_saved_file(head) else SAFETENSORS
    for kind, signature in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            return RSL_RL if kind is PYTORCH and looks_like_rsl_rl(head) else kind
    return PICKLE if looks_like_pickle(head) else UNKNOWN
