"""The oracle: LLVM itself, compiling the same function for this CPU. Also the values to try."""

import ctypes
import functools

import numpy as np
from harness import DTYPES
from llvmlite import binding

_DRIVER = """
define void @all_{name}(ptr %rows, ptr %results, i64 %count) {{
entry:
  br label %next
next:
  %index = phi i64 [0, %entry], [%following, %next]
  %place = getelementptr [3 x i64], ptr %rows, i64 %index
  %row = load [3 x i64], ptr %place
  %a = extractvalue [3 x i64] %row, 0
  %b = extractvalue [3 x i64] %row, 1
  %c = extractvalue [3 x i64] %row, 2
  %result = call i64 @{name}(i64 %a, i64 %b, i64 %c)
  %out = getelementptr i64, ptr %results, i64 %index
  store i64 %result, ptr %out
  %following = add i64 %index, 1
  %is_done = icmp eq i64 %following, %count
  br i1 %is_done, label %done, label %next
done:
  ret void
}}
"""


def machine():
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    _load_half_precision_support()
    features = binding.get_host_cpu_features().flatten()
    return binding.Target.from_default_triple().create_target_machine(binding.get_host_cpu_name(), features, opt=0)


@functools.cache
def _load_half_precision_support():
    binding.load_library_permanently("libgcc_s.so.1")


class OnHost:
    """Functions that take three i64 and return one."""

    def __init__(self, text, names):
        module = binding.parse_assembly(text + "".join(_DRIVER.format(name=name) for name in names))
        module.verify()
        self._engine = binding.create_mcjit_compiler(module, machine())
        self._engine.finalize_object()

    def __call__(self, name, columns):
        rows = np.ascontiguousarray(np.uint64(columns).T)
        results = np.zeros(len(rows), np.uint64)
        run = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3)(self._engine.get_function_address(f"all_{name}"))
        run(rows.ctypes.data, results.ctypes.data, len(rows))
        return results


def integers(width, seed=0, count=1024):
    """Three columns: every pair of edge values, and then values of every size."""
    random, top = np.random.default_rng(seed), 1 << width
    edges = [0, 1, 2, 3, width - 1, width, 2**24 + 1, 2**31, 2**32 - 1, 2**53 + 1, top // 2 - 1, top // 2, top // 2 + 1]
    edges = np.uint64([each % top for each in [*edges, -2, -1]])
    columns = random.integers(0, 2**64, (3, count), np.uint64) & np.uint64(top - 1)
    columns[:, ::2] >>= random.integers(0, width, (3, count // 2), np.uint64)
    return _with_edges(columns, edges, random)


def floats(kind, seed=0, count=1024):
    """The bits of three columns: every pair of edge values, then any bits, then values of like sizes."""
    dtype, random = np.dtype(DTYPES[kind]), np.random.default_rng(seed)
    unsigned, width = f"uint{8 * dtype.itemsize}", 8 * dtype.itemsize
    with np.errstate(over="ignore"):
        sizes = np.array([0, 0.5, 1, 1.5, 2.5, 2.0**31, np.inf, np.nan]).astype(dtype).view(unsigned).tolist()
    sizes += [1, sizes[-2] - 1, sizes[1] - 1]  # The least, the greatest, and just below a half
    edges = np.uint64(sizes + [each | 1 << (width - 1) for each in sizes])
    columns = random.integers(0, 2**64, (3, count), np.uint64) >> np.uint64(64 - width)
    columns[:, ::2] = (random.standard_normal((3, count // 2)) * 8).astype(dtype).view(unsigned)
    return _with_edges(columns, edges, random)


def _with_edges(columns, edges, random):
    pairs = np.array(np.meshgrid(edges, edges)).reshape(2, -1)[:, : columns.shape[1] // 2]
    columns[:, : pairs.shape[1]] = [*pairs, random.choice(edges, pairs.shape[1])]
    return columns
