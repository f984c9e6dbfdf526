"""PyTorch's operators that its exporter lacks, takes apart or gets wrong, in terms of others.

Each entry has the arguments of the operator of that name in `torch.ops.aten`.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn import functional

_ONE_PLAIN_LAYER = {
    "num_layers": 1,
    "dropout": 0.0,
    "train": False,
    "bidirectional": False,
    "batch_first": False,
}


def _one_step(layer: Callable[..., Any], x: Any, state: Any, *weights: Any) -> list[Any]:
    """A cell is a recurrent layer on a sequence of one step."""
    given = [array for array in weights if array is not None]
    _, *states = layer(x[None], state, given, has_biases=len(given) > 2, **_ONE_PLAIN_LAYER)
    return [last.squeeze(0) for last in states]


def _gru_cell(x: Any, h: Any, *weights: Any) -> list[Any]:
    return _one_step(torch.gru, x, h[None], *weights)


def _lstm_cell(x: Any, state: Sequence[Any], *weights: Any) -> list[Any]:
    return _one_step(torch.lstm, x, [part[None] for part in state], *weights)


def _rms_norm(x: Any, shape: Sequence[int], weight: Any = None, eps: float | None = None) -> Any:
    mean_square = (x * x).mean(list(range(-len(shape), 0)), keepdim=True)
    y = x / torch.sqrt(mean_square + (torch.finfo(x.dtype).eps if eps is None else eps))
    return y if weight is None else y * weight


def _attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """A query for which all keys are masked gives zeros, where the exporter's formula gives NaN."""
    if enable_gqa:
        repeats = int(query.shape[-3]) // int(key.shape[-3])
        key, value = (x.repeat_interleave(repeats, -3) for x in (key, value))
    scale = int(query.shape[-1]) ** -0.5 if scale is None else scale
    scores = query @ key.transpose(-2, -1) * scale
    if is_causal:
        attn_mask = torch.ones(int(query.shape[-2]), int(key.shape[-2])).tril() > 0
    if attn_mask is None:
        return scores.softmax(-1) @ value
    if attn_mask.dtype == torch.bool:
        attn_mask = torch.where(attn_mask, 0.0, -math.inf)
    is_blind = attn_mask.amax(-1, keepdim=True) == -math.inf
    scores = scores + attn_mask.masked_fill(is_blind, 0)
    return scores.softmax(-1).masked_fill(is_blind, 0) @ value


def _fused_encoder_layer(x: Any, width: int, heads: int, *arguments: Any) -> Any:
    """What a trace of a `TransformerEncoderLayer` holds, if it was made without gradients."""
    into, out_of = arguments[0:2], arguments[2:4]
    use_gelu, norm_first, epsilon = arguments[4:7]
    norms = arguments[7:9], arguments[9:11]
    widen, narrow = arguments[11:13], arguments[13:15]
    mask, mask_type = (*arguments[15:], None, None)[:2]
    if mask is not None:
        mask = (mask[:, None, None] if mask_type == 1 else mask) == 0  # 1 is a mask of the keys

    def attend(x: Any) -> Any:
        parts = functional.linear(x, *into).chunk(3, -1)
        query, key, value = (part.unflatten(-1, (heads, -1)).transpose(1, 2) for part in parts)
        joined = _attention(query, key, value, mask).transpose(1, 2).flatten(2)
        return functional.linear(joined, *out_of)

    def feed_forward(x: Any) -> Any:
        activation = functional.gelu if use_gelu else functional.relu
        return functional.linear(activation(functional.linear(x, *widen)), *narrow)

    for block, (gain, bias) in zip((attend, feed_forward), norms, strict=True):
        if norm_first:
            x = x + block(functional.layer_norm(x, [width], gain, bias, epsilon))
        else:
            x = functional.layer_norm(x + block(x), [width], gain, bias, epsilon)
    return x


def _adaptive_average(x: Any, size: Sequence[int]) -> Any:
    """The exporter takes only sizes that divide the image's, where all windows are alike."""
    lengths = [int(length) for length in x.shape[-2:]]
    if all(length % count == 0 for length, count in zip(lengths, size, strict=True)):
        return functional.adaptive_avg_pool2d(x, size)
    for axis, length, count in zip((-2, -1), lengths, size, strict=True):
        means = []
        for index in range(count):
            start = index * length // count
            stop = math.ceil((index + 1) * length / count)
            means.append(x.narrow(axis, start, stop - start).mean(axis, keepdim=True))
        x = torch.cat(means, axis)
    return x


REWRITES: dict[str, Callable[..., Any]] = {
    "gru_cell": _gru_cell,
    "lstm_cell": _lstm_cell,
    "rms_norm": _rms_norm,
    "scaled_dot_product_attention": _attention,
    "_transformer_encoder_layer_fwd": _fused_encoder_layer,
    "adaptive_avg_pool2d": _adaptive_average,
    "hstack": lambda parts: torch.cat(parts, 1 if parts[0].ndim > 1 else 0),
    "vstack": lambda parts: torch.cat([x if x.ndim > 1 else x.reshape(1, -1) for x in parts]),
    "vdot": torch.dot,
    "expm1": lambda x: torch.tanh(x / 2) * (x.exp() + 1),
    # The tensors of a replay need not lie in memory as the module's did, and are never changed.
    "view": torch.reshape,
    "copy_": lambda x, source, non_blocking=False: source.to(x.dtype).expand_as(x),
    "fill_": lambda x, value: torch.zeros_like(x) + value,
    "zero_": torch.zeros_like,
    "squeeze_": torch.squeeze,
    "unsqueeze_": torch.unsqueeze,
    "transpose_": torch.transpose,
    "t_": torch.t,
}
