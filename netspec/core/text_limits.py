"""How long a spec's text may be. The writer holds to this too, so what it writes can be read."""

from netspec.core.errors import SpecError

MOST_BYTES = 32 << 20
MOST_BESIDE_DIGITS = 4 << 20  # each value needs a separator, so this bounds how many there are


def check_length(length: int, advice: str = "") -> None:
    """Raises if a spec of `length` bytes is over the limit. `advice` ends the message."""
    if length > MOST_BYTES:
        raise SpecError(f"the spec is larger than the limit of {MOST_BYTES >> 20} MB{advice}")


def check_text(text: str, advice: str = "") -> None:
    """Raises if a spec's text is over either limit. `advice` ends the message."""
    digits = sum(map(text.count, "0123456789."))
    if len(text) - digits > MOST_BESIDE_DIGITS:
        limit = f"{MOST_BESIDE_DIGITS >> 20} MB, not counting digits"
        raise SpecError(f"the spec is larger than the limit of {limit}{advice}")
    check_length(len(text), advice)
