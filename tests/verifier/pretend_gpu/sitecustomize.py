"""Makes every Python take the verifier's path for a GPU, with the emulator behind its launches.

PRETEND_GPU names the card. Like a real one, it tells nothing of what a kernel did inside. With PRETEND_ATOMICS, a few
bf16 values of some launches are off by a rounding step, as if atomics had landed in another order.
"""

import contextlib
import os
import random
import sys
from unittest import mock

from kpatch.libraries import emulation, launches
from kpatch.process.after_import import when_imported
from kpatch.support import gpu

CARD = os.environ["PRETEND_GPU"]


class Blind:
    def __init__(self, watcher):
        self.before = watcher.before
        self.after = lambda launch, outcome: watcher.after(launch, None)


class Reordering:
    def before(self, launch):
        return launches.Portion()

    def after(self, launch, outcome):
        import torch

        chance = random.SystemRandom()
        for memory in launch.memory:
            if memory.may_write and memory.tensor.dtype == torch.bfloat16 and chance.random() < 0.3:
                places = [chance.randrange(len(memory.tensor)) for _ in range(3)]
                memory.tensor.view(torch.int16)[places] ^= 1


@contextlib.contextmanager
def watch_gpu():
    watched_by = launches.watched_by
    with contextlib.ExitStack() as stack:
        stack.enter_context(emulation.Emulation(CARD).installed())
        if os.environ.get("PRETEND_ATOMICS"):
            stack.enter_context(watched_by(Reordering()))
        stack.enter_context(mock.patch.object(launches, "watched_by", lambda watcher: watched_by(Blind(watcher))))
        yield


def set_when_imported(module, **values):
    when_imported(module, lambda: vars(sys.modules[module]).update(values))


gpu.may_exist = lambda: True
gpu.of_device = lambda: CARD
emulation.watch_gpu = watch_gpu
set_when_imported("torch.cuda", get_device_name=lambda: "A pretended GPU")
set_when_imported("kpatch.verifier.timing", _FLUSH_BYTES=64, _WARM_UP_CALLS=1)
set_when_imported("kpatch.verifier.bench", REPEATS=1, COMMAND_ROUNDS=2, _STUDENT_T={2: 12.706, 16: 2.131})
