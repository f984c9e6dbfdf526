"""The `.bin` target: the flat vector, as a header with external weights reads it."""

import zlib

from netspec.ship.c.firmware import FLOAT_BYTES, Firmware
from netspec.ship.targets import Export, Options, render_export
from netspec.ship.traced_model import TracedModel


def render(traced: TracedModel, options: Options) -> bytes:
    return traced.model.get_param_values().astype("<f4").tobytes()


def describe(export: Export) -> list[str]:
    """The two checksums by which firmware can tell that these bytes are whole, and are for it."""
    header = render_export(export.traced.model, ".h", Options(weights="external"))
    return [
        f"PARAMS_SIZE: {len(export.content) // FLOAT_BYTES}",
        f"CODE_CRC32: {Firmware(header.traced).code_crc32:#010x}",
        f"params_crc32: {zlib.crc32(export.content):#010x}",
    ]
