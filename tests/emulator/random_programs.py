"""Seeded random programs with branches and loops, run in the emulator and on the host.

python tests/emulator/random_programs.py COUNT [FIRST_SEED]
"""

import random
import sys

import numpy as np
from harness import per_lane
from host import OnHost, integers, machine
from llvmlite import binding

WIDTHS = (8, 16, 32, 32, 64, 64, 24)
_BATCH = 100


class Writer:
    """Writes a function whose variables are in memory. LLVM later turns them into phis."""

    def __init__(self, seed):
        self.random, self.lines, self.count = random.Random(seed), [], 0
        self.widths = [self.random.choice(WIDTHS) for _ in range(4)]
        self.counters = 0

    def name(self):
        self.count += 1
        return f"v{self.count}"

    def value(self, instruction):
        name = f"%{self.name()}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def resized(self, value, width, wanted):
        if width == wanted:
            return value
        cast = "trunc" if wanted < width else self.random.choice(["zext", "sext"])
        return self.value(f"{cast} i{width} {value} to i{wanted}")

    def operand(self, width):
        if self.random.random() < 0.2:
            return str(self.random.choice([1, 2, 7, 32, -1, self.random.getrandbits(width - 1)]))
        index = self.random.randrange(len(self.widths))
        return self.resized(self.value(f"load i{self.widths[index]}, ptr %x{index}"), self.widths[index], width)

    def condition(self):
        width = self.random.choice(WIDTHS)
        if self.random.random() < 0.5:
            return self.value(f"trunc i{width} {self.operand(width)} to i1")
        predicate = self.random.choice(["ne", "ult", "uge", "slt", "sgt"])
        return self.value(f"icmp {predicate} i{width} {self.operand(width)}, {self.operand(width)}")

    def expression(self, width):
        kind, left, right = f"i{width}", self.operand(width), self.operand(width)
        name = self.random.choice(
            "add add sub mul and or xor shl lshr ashr udiv srem smax fshl select copy float vector".split()
        )
        if "sh" in name and name != "fshl":
            right = self.value(f"urem {kind} {right}, {width}")
        if name in ("udiv", "srem"):
            right = self.value(f"or {kind} {self.value(f'lshr {kind} {right}, 1')}, 1")
        if name in ("smax", "fshl"):
            third = f", {kind} {self.operand(width)}" if name == "fshl" else ""
            return self.value(f"call {kind} @llvm.{name}.{kind}({kind} {left}, {kind} {right}{third})")
        if name == "select":
            return self.value(f"select i1 {self.condition()}, {kind} {left}, {kind} {right}")
        if name == "float":
            a, b = (self.value(f"sitofp {kind} {each} to float") for each in (left, right))
            result = self.value(f"{self.random.choice(['fadd', 'fmul', 'fdiv'])} float {a}, {b}")
            return self.value(f"call {kind} @llvm.fptosi.sat.{kind}.f32(float {result})")
        if name == "vector":
            vector = f"<{width // 8} x i8>"
            a, b = (self.value(f"bitcast {kind} {each} to {vector}") for each in (left, right))
            mask = ", ".join(f"i32 {self.random.randrange(width // 4)}" for _ in range(width // 8))
            mixed = self.value(f"shufflevector {vector} {a}, {vector} {b}, <{width // 8} x i32> <{mask}>")
            return self.value(f"bitcast {vector} {self.value(f'add {vector} {mixed}, {a}')} to {kind}")
        return left if name == "copy" else self.value(f"{name} {kind} {left}, {right}")

    def jump_if(self, condition, target):
        after = self.name()
        self.lines += [f"br i1 {condition}, label %{target}, label %{after}", f"{after}:"]

    def statements(self, depth, exits):
        for _ in range(self.random.randint(1, 3)):
            choice = self.random.random()
            if choice < 0.55 or depth == 3:
                index = self.random.randrange(len(self.widths))
                self.lines.append(f"store i{self.widths[index]} {self.expression(self.widths[index])}, ptr %x{index}")
            elif choice < 0.67:  # A break or continue of any enclosing loop, or a return
                self.jump_if(self.condition(), self.random.choice(exits))
            elif choice < 0.83:
                self.choice(depth, exits)
            else:
                self.loop(depth, exits)

    def choice(self, depth, exits):
        first, second, after = self.name(), self.name(), self.name()
        if self.random.random() < 0.3:
            value = self.value(f"and i32 {self.operand(32)}, 3")
            cases = f"i32 0, label %{first} i32 2, label %{second} i32 3, label %{first}"
            self.lines.append(f"switch i32 {value}, label %{after} [{cases}]")
        else:
            self.lines.append(f"br i1 {self.condition()}, label %{first}, label %{second}")
        for label in (first, second):
            self.lines.append(f"{label}:")
            self.statements(depth + 1, exits)
            self.lines.append(f"br label %{after}")
        self.lines.append(f"{after}:")

    def loop(self, depth, exits):
        """Each lane has its own number of rounds."""
        head, after, counter = self.name(), self.name(), f"%counter{self.counters}"
        self.counters += 1
        rounds = self.value(f"and i32 {self.operand(32)}, 3")
        self.lines += [f"store i32 {rounds}, ptr {counter}", f"br label %{head}", f"{head}:"]
        left = self.value(f"load i32, ptr {counter}")
        self.lines.append(f"store i32 {self.value(f'add i32 {left}, -1')}, ptr {counter}")
        self.jump_if(self.value(f"icmp slt i32 {left}, 0"), after)
        self.statements(depth + 1, [*exits, head, after])
        self.lines += [f"br label %{head}", f"{after}:"]

    def function(self, name):
        for index, width in enumerate(self.widths):
            self.lines.append(f"store i{width} {self.resized('%' + 'abca'[index], 64, width)}, ptr %x{index}")
        for _ in range(2):
            self.statements(0, ["end"])
        self.lines += ["br label %end", "end:"]
        total = "0"
        for index, width in enumerate(self.widths):
            value = self.resized(self.value(f"load i{width}, ptr %x{index}"), width, 64)
            total = self.value(f"add i64 {self.value(f'mul i64 {total}, 6364136223846793005')}, {value}")
        variables = [f"%x{index} = alloca i{width}" for index, width in enumerate(self.widths)]
        variables += [f"%counter{index} = alloca i32" for index in range(self.counters)]
        header = f"define i64 @{name}(i64 %a, i64 %b, i64 %c) {{"
        return "\n".join([header, *variables, *self.lines, f"ret i64 {total}", "}", ""])


def in_registers(text, names):
    """With phis for the variables. Every other function is also simplified, which makes other shapes of loops."""
    module, target = binding.parse_assembly(text), machine()
    for number, name in enumerate(names):
        passes = binding.create_new_function_pass_manager()
        passes.add_sroa_pass()
        if number % 2:
            passes.add_instruction_combine_pass()
            passes.add_simplify_cfg_pass()
        passes.run(
            module.get_function(name), binding.create_pass_builder(target, binding.create_pipeline_tuning_options())
        )
    return {name: str(module.get_function(name)) for name in names}


def disagreements(seeds, fused_every=50):
    """The seeds whose programs give another result in the emulator, for any of 96 inputs."""
    names = [f"program{seed}" for seed in seeds]
    text = "".join(Writer(seed).function(name) for seed, name in zip(seeds, names))
    on_host, functions = OnHost(text, names), in_registers(text, names)
    found = []
    for seed, name in zip(seeds, names):
        columns = integers(64, seed, 96)
        body, inputs = f"%r = call i64 @{name}(i64 %a, i64 %b, i64 %c)", [("i64", each) for each in columns]
        emulated = per_lane(body, "i64", np.uint64, *inputs, top=functions[name], is_fused=seed % fused_every == 0)
        if not np.array_equal(emulated, on_host(name, columns)):
            found.append(seed)
    return found


if __name__ == "__main__":
    first = int(sys.argv[2]) if len(sys.argv) > 2 else 0
    end, wrong = first + int(sys.argv[1]), []
    for start in range(first, end, _BATCH):
        wrong += disagreements(range(start, min(start + _BATCH, end)), fused_every=200)
        print(f"\r{min(start + _BATCH, end) - first} programs, {len(wrong)} disagree {wrong[:10]}", end="", flush=True)
    sys.exit(bool(wrong))
