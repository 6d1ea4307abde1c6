"""A script: answers each line of JSON on its input with the assembly of the module in it."""

import importlib
import json
import re
import sys
import types


def main() -> None:
    folder, sys.path = sys.argv[1], json.loads(sys.argv[2])
    # Only the bindings are needed. The packages above them would import torch, which takes seconds.
    for name, path in (("flydsl", folder), ("flydsl.compiler", f"{folder}/compiler")):
        sys.modules[name] = types.ModuleType(name)
        sys.modules[name].__path__ = [path]
    ir = importlib.import_module("flydsl._mlir.ir")
    pass_manager = importlib.import_module("flydsl._mlir.passmanager").PassManager
    llvm_options = importlib.import_module("flydsl.compiler.llvm_options").llvm_options
    for line in sys.stdin:
        text, binary_pass, options = json.loads(line)
        with ir.Context() as context, llvm_options(options):
            context.enable_multithreading(False)
            context.load_all_available_dialects()
            module = ir.Module.parse(text)
            pass_manager.parse(f"builtin.module({binary_pass})").run(module.operation)
            escaped = "".join(re.findall(r'assembly = "([^"]*)"', str(module))[:1])
        print(json.dumps(re.sub(r"\\([0-9A-F]{2})", lambda escape: chr(int(escape[1], 16)), escaped)), flush=True)


if __name__ == "__main__":
    main()
