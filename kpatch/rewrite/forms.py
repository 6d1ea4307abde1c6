"""The forms that a piece of code can take, and its layout at another indentation."""

from __future__ import annotations

import re
from typing import NamedTuple

from kpatch.rewrite.source import mask, unix_lines
from kpatch.rewrite.tree import Node, Run


class CodeForm(NamedTuple):
    """What must surround a piece of code to make it a module, and the fields that lead back to it."""

    prefix: str
    suffix: str
    route: tuple[str, ...]

    def around(self, code: str) -> str:
        return self.prefix + code + self.suffix

    def run_in(self, module: Node) -> Run:
        parent = module
        for field in self.route[:-1]:
            if len(parent.field(field)) != 1:
                raise SyntaxError("unbalanced brackets")
            parent = parent.field(field)[0]
        for group in parent.groups:
            if group.field == self.route[-1] and group.nodes:
                return Run(parent, group, 0, len(group.nodes))
        raise SyntaxError("there is no code")


STATEMENTS = CodeForm("", "", ("body",))
EXPRESSION = CodeForm("(", "\n)", ("body", "value"))
ELIF = CodeForm("if _: pass\n", "", ("body", "orelse"))
EXCEPT = CodeForm("try: pass\n", "", ("body", "handlers"))
DECORATORS = CodeForm("", "\ndef _(): pass", ("body", "decorator_list"))
BLOCK_FORMS = (STATEMENTS, ELIF, EXCEPT)
HEADER_FORMS = tuple(form._replace(suffix="\n pass") for form in BLOCK_FORMS)
ITEM_FORMS = {
    "argument": CodeForm("_(", "\n)", ("body", "value", "args")),
    "element": CodeForm("[", "\n]", ("body", "value", "elts")),
    "entry": CodeForm("{", "\n}", ("body", "value", "entries")),
    "parameter": CodeForm("def _(", "\n): pass", ("body", "args")),
    "import": CodeForm("from _ import (", "\n)", ("body", "names")),
}
FORMS = (*BLOCK_FORMS, *HEADER_FORMS, DECORATORS, EXPRESSION, *ITEM_FORMS.values())


def form_of(run: Run) -> CodeForm:
    """The form of code that is cut out of a file."""
    sort = run.group.sort
    if sort == "statement":
        return EXCEPT if run.group.field == "handlers" else STATEMENTS
    if sort == "decorator":
        return DECORATORS
    if sort == "part" and len(run.nodes) > 1:  # As after `del`, `with` or `global`
        return ITEM_FORMS["element"]
    return ITEM_FORMS.get(sort, EXPRESSION)


class Fragment(NamedTuple):
    """A piece of code whose lines after the first are relative to `indent`."""

    text: str
    form: CodeForm
    indent: str = ""

    @classmethod
    def of(cls, run: Run) -> Fragment:
        indent = ""
        if run.nodes and run.nodes[0].has_span:
            indent = run.source.indent_at(run.span[0])
        return cls(unix_lines(run.text), form_of(run), indent)

    def at(self, indent: str, unit: str = "    ", newline: str = "\n") -> str:
        """The text for a line that is indented by `indent`. Strings that span lines keep their value."""
        first, *others = self.text.split("\n")
        if others and not self._is_plain(unit):
            return self._shifted(indent, unit).replace("\n", newline)
        lines = [first]
        for line in others:
            lines.append(indent + line.removeprefix(self.indent) if line.strip() else line)
        return newline.join(lines)

    def _is_plain(self, unit: str) -> bool:
        """Whether each line can simply be given another margin. That spares importing libcst, which takes 0.2 s."""
        if mask(self.text).count("\n") != self.text.count("\n") or "\t" in self.text or "\f" in self.text:
            return False
        margins = re.findall(r"\n( *)\S", self.text)
        steps = [len(margin) - len(self.indent) for margin in margins]
        return unit == "    " and all(step >= 0 and step % len(unit) == 0 for step in steps)

    def _shifted(self, indent: str, unit: str) -> str:
        import libcst

        opening, closing = self._framing(self.indent)
        try:
            module = libcst.parse_module(opening + self.text + closing)
        except libcst.ParserSyntaxError:
            # Inside brackets indentation means nothing, so it may stay when libcst has no form for the piece.
            if self.form in BLOCK_FORMS:
                raise SyntaxError("libcst cannot read this code") from None
            return self.text
        block: libcst.Module | libcst.IndentedBlock = module
        if self.indent:
            block = libcst.ensure_type(libcst.ensure_type(module.body[0], libcst.If).body, libcst.IndentedBlock)
        first, *others = block.body
        comments = [*module.header[1:], *getattr(first, "leading_lines", ())]
        statements = [first.with_changes(leading_lines=comments), *others]
        if indent:
            statements = [libcst.If(libcst.Integer("1"), libcst.IndentedBlock(statements, indent=indent))]
        # Blocks in the piece that used its own unit of indentation take the file's.
        if self.indent or self.form in HEADER_FORMS:
            unit = module.default_indent
        code = module.with_changes(body=statements, header=[], default_indent=unit).code
        opening, closing = self._framing(indent)
        if not indent:
            opening = opening.removeprefix("\n")
        return code[len(opening) : -len(closing)]

    def _framing(self, margin: str) -> tuple[str, str]:
        """What must come before and after the code to make a module in which it has this margin."""
        prefix = self.form.prefix.replace("\n", f"\n{margin}")
        suffix = self.form.suffix.replace("\n", f"\n{margin}")
        block = "if 1:" if margin else ""
        return f"{block}\n{margin}{prefix}", f"{suffix}\n{margin}pass\n"
