"""Makes a case's inputs, in a side's process."""

from __future__ import annotations

import os
import pickle
import sys
from typing import Any

from kpatch import cache
from kpatch.recipe.check import Case
from kpatch.verifier import tampering, values
from kpatch.verifier.workload import Workload


class InputMaker:
    def __init__(self, workload: Workload, folder: str) -> None:
        self._workload = workload
        self._folder = folder

    def make(self, case: Case, is_shared: bool, blank: bool = False) -> Any:
        if is_shared:
            return _load(self._file(case))
        inputs = self._workload.inputs(case, blank)
        if case.get("extreme") and not self._workload.takes("extreme"):
            inputs = values.copied(inputs)  # The workload may keep some for later.
            tampering.scatter_extremes(inputs, case.get("seed", 0))
        return inputs

    def make_others(self, case: Case, is_shared: bool) -> Any:
        """Inputs of the same case with other values, even from a workload that draws no random numbers."""
        others = values.copied(self.make(_reseeded(case), is_shared))
        tampering.rescale(others)
        return others

    def share(self, case: Case) -> None:
        for each in (case, _reseeded(case)):
            _save(self.make(each, is_shared=False), self._file(each))

    def _file(self, case: Case) -> str:
        return os.path.join(self._folder, f"inputs-{cache.digest((self._workload.name, case))}")


def _reseeded(case: Case) -> Case:
    return {**case, "seed": case.get("seed", 0) + 1}


def _save(inputs: object, path: str) -> None:
    with open(path, "wb") as file:
        if "torch" in sys.modules:  # Unlike pickle, it keeps views of one storage together.
            sys.modules["torch"].save(inputs, file)
        else:
            pickle.dump(inputs, file)


def _load(path: str) -> Any:
    with open(path, "rb") as file:
        if "torch" in sys.modules:
            return sys.modules["torch"].load(file, weights_only=False)
        return pickle.load(file)


def refill(old: Any, new: Any) -> Any:
    """`new`, but in the very arrays of `old` wherever they have the same layout."""
    old_leaves = dict(values.leaves(old))
    reused = {}
    for name, leaf in values.leaves(new):
        if _overwrite(old_leaves.get(name), leaf):
            reused[id(leaf)] = old_leaves[name]
    return values.rebuilt(new, reused)


def _overwrite(old: Any, new: Any) -> bool:
    if type(old) is not type(new) or not values.is_array(new) or (old.shape, old.dtype) != (new.shape, new.dtype):
        return False
    if values.is_ndarray(old):
        if old.flags.writeable:
            old[...] = new
        return bool(old.flags.writeable)
    if not values.is_strided(old) or (old.stride(), old.storage_offset()) != (new.stride(), new.storage_offset()):
        return False
    if old.untyped_storage().nbytes() != new.untyped_storage().nbytes():
        return False
    old.untyped_storage().copy_(new.untyped_storage())
    sys.modules["torch"].autograd.graph.increment_version(old)  # A cache that watches the version is a sound one.
    return True
