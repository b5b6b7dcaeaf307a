"""Methods that compile nothing. Files in the working directory make them misbehave."""

import os
import time
from pathlib import Path

import numpy as np

import otgnet_jax as otg
from otgnet_jax.methods.learner import Learned, Learner, Logits, Method


class Noisy(Learner):
    """Counts its neighbours' labels. The noise is least at a learning rate of 0.003."""

    def learn(self, memory, task, record):
        step = f"{self.config.method} {self.config.seed} {task.index}"
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0
        with Path("learned.log").open("a") as log:
            log.write(f"{step},{os.getpid()},{cores}\n")
        while Path(f"hang {step}").exists():
            time.sleep(0.05)
        if Path(f"raise {step}").exists():
            raise otg.TrainingError("the loss is not finite")
        if Path(f"crash {step}").exists():
            os._exit(9)
        return Learned({}, {})

    def score(self, memory, history, nodes):
        counts = history.label_counts[nodes]
        noise = np.random.default_rng(self.config.seed).normal(size=counts.shape)
        scale = self.config.noise * abs(np.log(self.config.learning_rate / 0.003))
        return Logits(counts + scale * noise, history.features[nodes])


otg.register("mine", Method(None, None, learner=Noisy, settings={"noise": 3.0}))
otg.register(
    "other", Method(None, None, learning_rate=0.01, learner=Noisy, settings={"noise": 3.0})
)
