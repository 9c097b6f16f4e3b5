"""The public interface is the one in tests/interface.txt. A line may go only with an upgrade step in CHANGELOG.md.

python tests/python/test_interface.py    # Adds the lines of what is new.
"""

import inspect
import re
import subprocess
from pathlib import Path

from pycparser import CParser, c_ast, c_generator

import isobit.torch.adapters

ROOT = Path(__file__).parents[2]
RECORD = ROOT / "tests/interface.txt"
MODULES = [isobit, isobit.bf16, isobit.torch, isobit.torch.adapters, isobit.torch.functional, isobit.torch.nn]
STANDARD_TYPES = ["bool", "int64_t", "size_t", "uint16_t"]


def header_text():
    """The headers by themselves, with the standard ones' types as opaque names."""
    headers = "".join(path.read_text() for path in sorted(ROOT.glob("include/isobit/*.h"), key=includes_of))
    command = ["cc", "-E", "-P", "-undef", "-x", "c", "-D__attribute__(x)=", "-"]
    text = subprocess.check_output(command, input=re.sub(r"#include.*", "", headers), text=True)
    return "".join(f"typedef int {name};" for name in STANDARD_TYPES) + text


def includes_of(path):
    """How deep its includes go, so that sorting puts each header after those that it needs."""
    names = re.findall(r"#include <isobit/(.*)>", path.read_text())
    return 1 + max((includes_of(path.with_name(name)) for name in names), default=0)


class CLister(c_ast.NodeVisitor):
    def __init__(self):
        self.lines, self.show = [], c_generator.CGenerator().visit

    def visit_Struct(self, node):
        self.lines += [f"struct {node.name} #{i}: {self.show(member)}" for i, member in enumerate(node.decls or [])]

    def visit_Typedef(self, node):
        self.lines.append(f"type {node.name}")
        self.generic_visit(node)

    def visit_EnumeratorList(self, node):
        value = -1
        for each in node.enumerators:
            value = int(self.show(each.value)) if each.value else value + 1
            self.lines.append(f"enum {each.name} = {value}")

    def visit_FuncDef(self, node):
        self.visit(node.decl)

    def visit_FuncDecl(self, node):
        self.lines.append(f"function {self.show(node)}")


def parameter_lines(name, function):
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        position = "*" if parameter.kind >= parameter.KEYWORD_ONLY else f"#{place}"
        yield f"python {name} {position}: {parameter.replace(annotation=parameter.empty)}"


def own_methods(kind):
    for base in kind.__mro__:
        if base.__module__.startswith("isobit"):
            yield from (name for name in vars(base) if name in ("__init__", "__call__") or not name.startswith("_"))


def python_lines(name, value):
    yield f"python {name}"
    if inspect.isclass(value):
        for method in own_methods(value):
            yield from python_lines(f"{name}.{method}", getattr(value, method))
    elif inspect.isfunction(value) or inspect.ismethod(value):
        yield from parameter_lines(name, value)


def current():
    lister = CLister()
    lister.visit(CParser().parse(header_text()))
    lines = set(lister.lines) - {f"type {name}" for name in STANDARD_TYPES}
    for path in ROOT.glob("include/isobit/*.h"):
        lines |= {f"header {path.name}", *re.findall(r"(?m)^#define ISOBIT_\w+ \d+$", path.read_text())}
    lines.add(f"python isobit.Weights fields: {' '.join(isobit.Weights._fields)}")
    for module in MODULES:
        for name in module.__all__:
            lines.update(python_lines(f"{module.__name__}.{name}", getattr(module, name)))
    return lines


def recorded():
    return set(RECORD.read_text().splitlines())


def test_nothing_that_was_public_has_changed():
    assert not recorded() - current()


def test_everything_public_is_recorded():
    assert not current() - recorded(), f"run python {__file__}"


def test_the_library_exports_only_its_own_names():
    for library in Path(isobit._core.__file__).parent.glob("libisobit*.so"):
        names = subprocess.check_output(["nm", "-D", "--defined-only", "--format=just-symbols", library], text=True)
        assert {name.split("_")[0] for name in names.split()} == {"isobit"}


if __name__ == "__main__":
    RECORD.write_text("".join(line + "\n" for line in sorted(recorded() | current())))
