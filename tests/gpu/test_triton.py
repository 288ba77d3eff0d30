"""Every Triton kernel compiles for the cards that PyTorch's build supports, with the Triton that comes with it."""

import json
import os
import subprocess
import sys

import pytest

from tests.helpers.processes import ROOT

pytestmark = [pytest.mark.gpu, pytest.mark.pretend]

SHARED_MEMORY_KB = {75: 64, 80: 163, 86: 99, 90: 227}  # for one block

# The learner's own launch is caught, so that what is compiled is what would run.
COMPILE = """
import json, sys, torch, triton
from functools import partial
from importlib.metadata import requires
from packaging.requirements import Requirement
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import mangle_type
from lit_modules.word2vec import gpu, gpu_kernel
from lit_modules.word2vec.module import Word2Vec
from lit_modules.word2vec.frequencies import Frequencies

(wanted,) = (each for each in map(Requirement, requires("torch")) if each.name == "triton")
assert triton.__version__ in wanted.specifier

def compile_only(kernel, *arguments, grid, warmup, num_stages=3, **constants):
    types = [*map(mangle_type, arguments), *["constexpr"] * len(constants)]
    source = triton.compiler.ASTSource(kernel, dict(zip(kernel.arg_names, types)), constants)
    print(triton.compile(source, GPUTarget("cuda", int(sys.argv[1]), 32), {"num_stages": num_stages}).metadata.shared)

for kernel in (gpu_kernel.learn, gpu_kernel.settle):
    kernel.run = partial(compile_only, kernel)
for options in json.loads(sys.argv[2]):
    torch.use_deterministic_algorithms(options.pop("deterministic"))
    model = Word2Vec(["a", "b"], [5, 5], subsample=0, **options)
    learner = gpu.GPULearner(model.settings, Frequencies(model.counts, 0, 0.75))
    learner(model.inputs.data, model.outputs.data, torch.ones(1, 9, dtype=torch.int32), (0.1, 0.1), torch.Generator())
"""
# The default, and the widest window of each tile and span.
WINDOWS = {"skipgram": [5, 40, 100], "cbow": [5, 48, 100]}


def test_all_kernels_are_named_here():
    kernels = {path.name: path.read_text().count("@triton.jit") for path in (ROOT / "lit_modules").rglob("*.py")}
    assert {name: count for name, count in kernels.items() if count} == {"gpu_kernel.py": 4}  # two are helpers


@pytest.mark.parametrize("card", SHARED_MEMORY_KB)
def test_word2vecs_kernel_compiles_within_the_shared_memory(card, tmp_path):
    cases = [{"architecture": name, "window": window, "dim": 300} for name in WINDOWS for window in WINDOWS[name]]
    cases = [case | {"deterministic": False} for case in cases] + [
        case | {"deterministic": True} for case in cases[::3]
    ]
    environment = os.environ | {"PRETEND_GPU": "", "TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", COMPILE, str(card), json.dumps(cases)]
    sizes = list(map(int, subprocess.check_output(command, cwd=ROOT, env=environment, text=True).split()))
    assert len(sizes) == len(cases) + 2  # a deterministic launch is followed by `settle`
    assert max(sizes) <= SHARED_MEMORY_KB[card] * 1024
