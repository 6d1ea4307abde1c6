"""A guarded patch inside the compiled model of a real vLLM, against the same edit made on disk.

It takes some minutes, and downloads distilgpt2. The Python that it is given needs a CPU build of vLLM, and kpatch.
"""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support import Project, required

MODEL_FILE = "model_executor/models/gpt2.py"
OLD, NEW = "hidden_states = self.act(hidden_states)", "hidden_states = self.act(hidden_states) * 0.75"
RECIPE = f"""
    [[patch]]
    module = "vllm.model_executor.models.gpt2"
    function = "GPT2MLP.forward"
    when = "hidden_states.shape[-1] == 768"
    edit = [{{ find = "{OLD}", replace = "{NEW}" }}]

    [[patch]]  # Its guard holds for no call.
    module = "vllm.model_executor.models.gpt2"
    function = "GPT2Attention.forward"
    when = "hidden_states.shape[-1] == 1024"
    edit = [{{ find = "return attn_output", replace = "return attn_output * 0" }}]
"""
PROGRAM = """
    import json, sys
    from vllm import LLM, SamplingParams

    if __name__ == "__main__":
        is_eager, workers = json.loads(sys.argv[1])
        model = LLM(
            "distilbert/distilgpt2", dtype="float32", max_model_len=32, max_num_seqs=1,
            enforce_eager=is_eager, tensor_parallel_size=workers,
        )
        (answer,) = model.generate("The capital of France is", SamplingParams(temperature=0, max_tokens=6, logprobs=0))
        logprobs = [each.logprob for step in answer.outputs[0].logprobs for each in step.values()]
        print("logprobs", json.dumps(logprobs))
"""
LOCAL_ONLY = {
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


def linked_copy(package, folder, edits):
    """A folder to import vLLM from, with some of its files edited."""
    shutil.copytree(package, folder / "vllm", copy_function=os.symlink, ignore=shutil.ignore_patterns("__pycache__"))
    for name, (old, new) in edits.items():
        path = folder / "vllm" / name
        text = path.read_text()
        path.unlink()
        path.write_text(text.replace(old, new))
    return str(folder)


class Vllm:
    def __init__(self, python, folder):
        self.python, self.project = python, Project(folder)
        code = "import importlib.util; print(importlib.util.find_spec('vllm').origin)"
        package = Path(subprocess.check_output([python, "-c", code], text=True).strip()).parent
        # On a CPU, vLLM fails in this call and so never loads a saved graph, which is what could hide a patch.
        call = "loaded_fn._artifacts.compiled_fn.finalize_loading(model.vllm_config)"
        reloading = {"compilation/decorators.py": (call, "pass")}
        self.stock = linked_copy(package, folder / "stock", reloading)
        self.edited = linked_copy(package, folder / "edited", {**reloading, MODEL_FILE: (OLD, NEW)})
        self.project.recipe("scaled", RECIPE)
        self.program = self.project.write("generate.py", PROGRAM)
        self.log = ""

    def logprobs(self, path, is_eager, workers=1, **variables):
        caches = {"VLLM_CACHE_ROOT": f"{path}/cache", "PYTHONPYCACHEPREFIX": str(self.project.folder / "pyc")}
        arguments = self.python, self.program, json.dumps([is_eager, workers])
        variables |= {"PYTHONDONTWRITEBYTECODE": "", **caches, **LOCAL_ONLY}
        with self.project.start(*arguments, path=path, **variables) as process:
            output, errors = process.communicate(timeout=3600)  # Compiling the model's C++ is slow on a busy machine.
        self.log = output + errors
        assert process.returncode == 0, self.log[-6000:]
        (line,) = [line for line in output.splitlines() if line.startswith("logprobs ")]
        return json.loads(line.removeprefix("logprobs "))

    @property
    def loaded_a_saved_graph(self):
        return "Directly load AOT compilation" in self.log


@pytest.fixture(scope="module")
def vllm(tmp_path_factory):
    return Vllm(required("KPATCH_VLLM_PYTHON", "a Python with vLLM for the CPU"), tmp_path_factory.mktemp("vllm"))


@pytest.fixture(scope="module")
def on_disk(vllm):
    return vllm.logprobs(vllm.edited, is_eager=True)


def close_to(logprobs):
    return pytest.approx(logprobs, abs=1e-3)


def test_compiled_with_a_warm_stock_cache_and_stock_afterwards(vllm, on_disk):
    stock = vllm.logprobs(vllm.stock, is_eager=False)
    assert stock != pytest.approx(on_disk, abs=0.05)
    assert vllm.logprobs(vllm.stock, is_eager=False, KPATCH="scaled") == close_to(on_disk)
    assert not vllm.loaded_a_saved_graph
    assert "never went live" not in vllm.log
    assert "GPT2MLP.forward: it was never selected" not in vllm.log
    assert vllm.logprobs(vllm.stock, is_eager=False, KPATCH="scaled") == close_to(on_disk)
    assert vllm.loaded_a_saved_graph
    assert "GPT2MLP.forward: it was never selected" not in vllm.log
    assert vllm.logprobs(vllm.stock, is_eager=False) == close_to(stock)


def test_eager(vllm, on_disk):
    assert vllm.logprobs(vllm.stock, is_eager=True, KPATCH="scaled") == on_disk


def test_two_workers(vllm, on_disk):
    assert vllm.logprobs(vllm.stock, is_eager=False, workers=2, KPATCH="scaled") == close_to(on_disk)
    assert vllm.log.count("scaled is live in vllm.model_executor.models.gpt2.GPT2MLP.forward") >= 2
