"""A user's class with state of every kind. The files in `data/formats` name it: change nothing."""

import collections
import threading

import jax
import numpy as np
import tensorflow as tf
import torch

import netspec


@netspec.register("StoredTrainee")
class Trainee(netspec.Serializable):
    def __init__(self):
        self.model = model = netspec.MLP(1, input_shape=2, hidden_sizes=[])
        self.books = {"lock": threading.Lock(), "steps": 0, "scores": collections.deque(maxlen=3)}
        self.rng, self.key = np.random.default_rng(), jax.random.key(0)
        self.linear = torch.nn.Linear(2, 1)
        self.adam = torch.optim.Adam(self.linear.parameters(), 0.1)
        self.scale, self.sgd = tf.Variable(1.0), tf.keras.optimizers.SGD(0.1, momentum=0.9)
        self.predict = lambda x: model.predict(x)

    def step(self):
        x = self.rng.normal(size=2).astype(np.float32)
        self.adam.zero_grad()
        self.linear(torch.tensor(x)).square().sum().backward()
        self.adam.step()
        self.sgd.apply([tf.constant(x[0])], [self.scale])
        self.key = jax.random.fold_in(self.key, 1)
        self.books["steps"] += 1
        self.books["scores"].append(float(x[0]))
        weights = self.linear.weight.detach().numpy().copy()
        numbers = [
            self.books["steps"],
            *self.books["scores"],
            self.scale.numpy(),
            float(jax.random.normal(self.key)),
        ]
        return [weights, self.predict(x), numbers]
