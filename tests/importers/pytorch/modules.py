"""Modules as users write them, each with an example of its inputs."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def mlp(inputs=5, outputs=3):
    return nn.Sequential(nn.Linear(inputs, 8), nn.ELU(), nn.Dropout(0.5), nn.Linear(8, outputs))


def cnn():
    return nn.Sequential(
        nn.Conv2d(2, 4, 3, padding=1),
        nn.BatchNorm2d(4),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(2),
        nn.Conv2d(4, 4, 2),
        nn.GroupNorm(2, 4),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(4, 2),
    )


class Recurrent(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.lstm = nn.LSTM(5, 4, num_layers=2, **options)

    def forward(self, obs: Tensor, state: tuple[Tensor, Tensor]):
        y, state = self.lstm(obs, state)
        return y.tanh(), state


class Cells(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRUCell(5, 4)
        self.lstm = nn.LSTMCell(4, 3)

    def forward(self, x, g, h, c):
        g = self.gru(x, g)
        h, c = self.lstm(g, (h, c))
        return {"g": g, "h": h, "c": c}


class Experts(nn.Module):
    def __init__(self, k):
        super().__init__()
        self.k = k
        self.gate = nn.Linear(5, 4)
        self.experts = nn.ModuleList(mlp() for _ in range(4))

    def forward(self, x):
        scores = self.gate(x)
        if self.k < 4:
            best, chosen = scores.topk(self.k, dim=-1)
            scores = torch.full_like(scores, -math.inf).scatter_(1, chosen, best)
        answers = torch.stack([expert(x) for expert in self.experts], 1)
        return torch.einsum("be,bea->ba", [scores.softmax(-1), answers])


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)

    def forward(self, x, padding, mask):
        return self.attention(x, x, x, key_padding_mask=padding, attn_mask=mask)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, norm_first=True)
        self.encoder = nn.TransformerEncoder(layer, 1, enable_nested_tensor=False)

    def forward(self, x, padding, mask):
        return self.encoder(x, mask, padding)


class Tokens(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(7, 6)
        self.norm = nn.LayerNorm(6)
        self.rms = nn.RMSNorm(6)

    def forward(self, ids):
        x = self.rms(self.norm(self.table(ids)).mean(1))
        return F.normalize(x), x.argmax(-1)


class Twins(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Linear(5, 4)

    def forward(self, obs: dict[str, Tensor]):
        return (self.encoder(obs["state"]) * self.encoder(obs["goal"])).sum(-1).squeeze()


class InPlace(nn.Module):
    def forward(self, x):
        first = x[:, :2]
        x[:, 1:].mul_(2)
        y = torch.zeros(x.shape[0], 4)
        for index in range(2):
            y[:, 2 * index] += first[:, index]
        y[:, 1] = 7
        return y


class Exporter(nn.Module):
    """A policy that keeps its memory in buffers, as those for legged robots do."""

    def __init__(self):
        super().__init__()
        self.memory = nn.LSTM(5, 4, num_layers=2)
        self.actor = mlp(4)
        self.register_buffer("hidden_state", torch.zeros(2, 1, 4))
        self.register_buffer("cell_state", torch.zeros(2, 1, 4))

    def forward(self, x):
        y, (h, c) = self.memory(x.unsqueeze(0), (self.hidden_state, self.cell_state))
        self.hidden_state[:] = h
        self.cell_state[:] = c
        return self.actor(y.squeeze(0))


class Smoother(nn.Module):
    """Its memory is a plain attribute, which each call replaces."""

    def __init__(self):
        super().__init__()
        self.actor = mlp()
        self.last = torch.zeros(1, 3)

    def forward(self, x):
        self.last = 0.5 * self.last + self.actor(x)
        return self.last


class LateMemory(nn.Module):
    """Its memory is None until the first call."""

    def __init__(self):
        super().__init__()
        self.rnn = nn.LSTM(5, 4)
        self.state = None

    def forward(self, x):
        y, self.state = self.rnn(x[None], self.state)
        return y[0]


class Lambda(nn.Module):
    """`function(self, x)`, with these attributes."""

    def __init__(self, function, **attributes):
        super().__init__()
        self.function = function
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, x):
        return self.function(self, x)


def _normal(*shapes):
    return lambda rows: [torch.randn([rows if n is None else n for n in x]) for x in shapes]


def _with_state(shape, layers):
    def inputs(rows):
        obs, h, c = _normal(shape, [layers, None, 4], [layers, None, 4])(rows)
        return [obs, (h, c)]

    return inputs


def _masked(rows):
    padding = (torch.rand(rows, 4) < 0.5) & (torch.arange(4) > 0)
    return [torch.randn(rows, 4, 8), padding, torch.ones(4, 4, dtype=torch.bool).triu(1)]


VECTOR = _normal([None, 5])

CASES = {  # what makes the module, and what makes its inputs for a number of rows
    "mlp": (mlp, VECTOR),
    "cnn": (cnn, _normal([None, 2, 6, 6])),
    "lstm": (Recurrent, _with_state([3, None, 5], 2)),
    "both ways": (
        lambda: Recurrent(batch_first=True, bidirectional=True),
        _with_state([None, 3, 5], 4),
    ),
    "plain rnn": (lambda: nn.RNN(5, 4), _normal([3, None, 5])),
    "cells": (Cells, _normal([None, 5], [None, 4], [None, 3], [None, 3])),
    "soft experts": (lambda: Experts(4), VECTOR),
    "top experts": (lambda: Experts(2), VECTOR),
    "attention": (Attention, _masked),
    "encoder": (
        lambda: nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True),
        _normal([None, 3, 8]),
    ),
    "masked encoder": (Encoder, _masked),
    "uneven pools": (lambda: nn.AdaptiveAvgPool2d((3, 2)), _normal([None, 2, 5, 7])),
    "aliases": (
        lambda: Lambda(
            lambda _, x: torch.hstack([x.mT, x.swapaxes(1, 2)]) + torch.vstack([x[:, :1, :2]])
        ),
        _normal([None, 2, 3]),
    ),
    "spectral norm": (lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(5, 2)), VECTOR),
    "tokens": (Tokens, lambda rows: [torch.randint(7, (rows, 3))]),
    "twins": (Twins, lambda rows: [{key: torch.randn(rows, 5) for key in ("state", "goal")}]),
    "in place": (InPlace, VECTOR),
}
