"""Rewrites a module's method so that its norms go through _fusion.py.

    out = self.bn(out)              out = start(self.bn, out)
    out += skip                     out = add(out, skip, True)
    out = self.relu(out)            out = follow(self.relu, out)
    return self.head(out), out      out = finish(out)
                                    return self.head(out), out

A norm's result stays pending only while each statement replaces it, so nothing else can ever see it. The source is used
only if it compiles to the very code that the class has.
"""

import ast
import contextlib
import functools
import inspect
import types
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from isobit.torch import _fusion

# The rewritten function has these as further parameters, with defaults.
_FUSION, _AT_RETURN = "_isobit_fusion", "_isobit_at_return"
_NORMALISED = "_isobit_normalised"
_INTROSPECTING = {"locals", "vars", "eval", "exec"}
_NORM_NAMES = {function.__name__ for function in _fusion.NORM_FUNCTIONS}


class FusionSites(NamedTuple):
    """The names of a module's children that are worth looking at. Saved models name this class."""

    norms: frozenset[str]
    followers: frozenset[str]
    inherits_norm: bool  # So that `super().forward` is one.


def _helper(name: str, *arguments: ast.expr, keywords: list[ast.keyword] | None = None) -> ast.Call:
    return ast.Call(ast.Attribute(ast.Name(_FUSION, ast.Load()), name, ast.Load()), list(arguments), keywords or [])


def _load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _assign(name: str, value: ast.expr) -> ast.Assign:
    return ast.Assign([ast.Name(name, ast.Store())], value)


def _name_of(node: ast.AST | None) -> str | None:
    return node.id if isinstance(node, ast.Name) else None


def _assigned(statement: ast.stmt) -> tuple[str | None, Any]:
    """The variable and the value of a plain assignment."""
    if isinstance(statement, ast.Assign) and len(statement.targets) == 1:
        return _name_of(statement.targets[0]), statement.value
    return None, None


def _is_sum(node: Any) -> bool:
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add)


def _is_quiet(test: ast.expr, pending: str | None) -> bool:
    """Whether a condition calls nothing, and does not look at the pending variable."""
    loud = (ast.Call, ast.NamedExpr, ast.Await, ast.Yield, ast.YieldFrom)
    return not any(isinstance(node, loud) or (pending and _name_of(node) == pending) for node in ast.walk(test))


class _Rewriter:
    def __init__(self, definition: ast.FunctionDef, names: dict[str, Any], sites: FusionSites) -> None:
        parameters = [*definition.args.posonlyargs, *definition.args.args]
        self.own, self.names, self.sites = parameters[0].arg, names, sites
        self.parameters = {parameter.arg for parameter in parameters}
        self.fuses = self.calls_norm_function = False

    def child(self, node: ast.expr) -> str | None:
        return node.attr if isinstance(node, ast.Attribute) and _name_of(node.value) == self.own else None

    def is_among(self, node: ast.expr, functions: Any) -> bool:
        """Whether a dotted name now stands for one of these."""

        def resolve(part: ast.expr) -> Any:
            if isinstance(part, ast.Attribute) and inspect.ismodule(owner := resolve(part.value)):
                return vars(owner).get(part.attr)
            return self.names.get(part.id) if isinstance(part, ast.Name) else None

        return any(resolve(node) is function for function in functions)

    def is_norm_function(self, node: ast.expr) -> bool:
        inherited = self.sites.inherits_norm and ast.unparse(node) == "super().forward"
        return inherited or self.is_among(node, _fusion.NORM_FUNCTIONS)

    def is_norm_call(self, node: Any) -> bool:
        """Of a child, on one argument."""
        is_call = isinstance(node, ast.Call) and len(node.args) == 1 and not node.keywords
        return is_call and self.child(node.func) in self.sites.norms

    def chain(self, node: ast.expr, pending: str | None) -> ast.expr | None:
        """The expression as one that may be pending, if it starts from that variable or else from a norm."""
        if pending and _name_of(node) == pending:
            return node
        if isinstance(node, ast.BinOp) and _is_sum(node):
            return self.addition(node.left, node.right, pending, in_place=False)
        if not isinstance(node, ast.Call) or not node.args or isinstance(node.args[0], ast.Starred):
            return None
        callee, (first, *rest) = node.func, node.args
        if not pending and self.is_norm_function(callee):
            self.calls_norm_function = True
            return _helper("start", callee, *node.args, keywords=node.keywords)
        if not pending and self.is_norm_call(node):
            if not (isinstance(first, ast.BinOp) and _is_sum(first)):
                return _helper("start", callee, first)
            self.fuses = True
            return self.popped(
                ast.Subscript(_helper("normalise_sum", callee, first.left, first.right), ast.Constant(0), ast.Load())
            )
        follows = self.child(callee) in self.sites.followers or self.is_among(callee, _fusion.ACTIVATION_FUNCTIONS)
        options = [*rest, *(keyword.value for keyword in node.keywords)]
        if (
            follows
            and all(isinstance(option, ast.Constant) for option in options)
            and (value := self.chain(first, pending))
        ):
            self.fuses = True
            return _helper("follow", callee, value, *rest, keywords=node.keywords)
        return None

    def addition(self, left: ast.expr, right: ast.expr, pending: str | None, in_place: bool) -> ast.expr | None:
        if _name_of(right) in (None, pending) or not (value := self.chain(left, pending)):
            return None
        self.fuses = True
        return _helper("add", value, right, ast.Constant(in_place))

    @staticmethod
    def popped(holder: ast.expr) -> ast.expr:
        return ast.Call(ast.Attribute(holder, "pop", ast.Load()), [], [])

    def with_first_call_taken(self, node: Any, total: str) -> tuple[ast.expr, ast.expr] | None:
        """If the first call that the expression makes is a norm of `total`: that norm, and what is left to do."""
        if self.is_norm_call(node) and _name_of(node.args[0]) == total:
            return node.func, self.popped(_load(_NORMALISED))
        if isinstance(node, ast.Call) and node.args and _is_quiet(node.func, None):
            if found := self.with_first_call_taken(node.args[0], total):
                return found[0], ast.Call(node.func, [found[1], *node.args[1:]], node.keywords)
        elif _is_sum(node) and _name_of(node.left) and (found := self.with_first_call_taken(node.right, total)):
            return found[0], ast.BinOp(node.left, node.op, found[1])
        return None

    def fuse_sum(self, statements: list[ast.stmt], index: int) -> None:
        """For `total = a + b`, then perhaps `other = total`, and then a norm of the total."""
        total, value = _assigned(statements[index])
        if total is None or not _is_sum(value):
            return
        later = (
            each
            for each in statements[index + 1 :]
            if not (_assigned(each)[0] and _name_of(_assigned(each)[1]) == total)
        )
        user = next(later, None)
        if isinstance(user, ast.Assign) and (found := self.with_first_call_taken(user.value, total)):
            targets = ast.Tuple([ast.Name(name, ast.Store()) for name in (_NORMALISED, total)], ast.Store())
            fused = ast.Assign([targets], _helper("normalise_sum", found[0], value.left, value.right))
            statements[index], user.value, self.fuses = ast.copy_location(fused, statements[index]), found[1], True

    def continuation(self, statement: ast.stmt, pending: str) -> list[ast.stmt] | None:
        """What a statement becomes if the variable can stay pending through it."""
        target, value = _assigned(statement)
        if (
            isinstance(statement, ast.AugAssign)
            and isinstance(statement.op, ast.Add)
            and _name_of(statement.target) == pending
        ):
            added = self.addition(_load(pending), statement.value, pending, in_place=True)
            return [_assign(pending, added)] if added else None
        if target == pending:
            return [_assign(pending, chained)] if (chained := self.chain(value, pending)) else None
        if isinstance(statement, ast.Return) and statement.value and (chained := self.chain(statement.value, pending)):
            return [ast.Return(ast.Call(_load(_AT_RETURN), [chained], []))]
        is_call = target and isinstance(value, ast.Call) and self.child(value.func) and not value.keywords
        if is_call and len(value.args) == 1 and _name_of(value.args[0]) not in (None, pending):
            return [_assign(pending, _helper("before", _load(pending), value.func)), statement]
        return None

    def branches(self, statement: ast.If, pending: str | None, bound: set[str]) -> str | None:
        """Returns the variable that may be pending after either branch."""
        (statement.body, first), (statement.orelse, second) = (
            self.block(body, pending, bound) for body in (statement.body, statement.orelse)
        )
        if first == second or (None in (first, second) and (first or second) in bound):
            return first or second
        statement.body += self.finishing(first)
        statement.orelse += self.finishing(second)
        return None

    @staticmethod
    def finishing(pending: str | None) -> list[ast.stmt]:
        return [_assign(pending, _helper("finish", _load(pending)))] if pending else []

    def block(
        self, statements: list[ast.stmt], pending: str | None, bound: set[str]
    ) -> tuple[list[ast.stmt], str | None]:
        """The new statements, and the variable that may be pending after them. Those in `bound` surely have values."""
        done: list[ast.stmt] = []
        bound = set(bound)
        for index, original in enumerate(statements):
            new = self.continuation(original, pending) if pending else None
            if new is None:
                self.fuse_sum(statements, index)
                statement = statements[index]
                waits = isinstance(statement, ast.If) and _is_quiet(statement.test, pending)
                new, pending = ([], pending) if waits else (self.finishing(pending), None)
                target, value = _assigned(statement)
                if isinstance(statement, ast.If):
                    pending = self.branches(statement, pending, bound)
                elif isinstance(statement, (ast.For, ast.While)):
                    statement.body = self.whole(statement.body, bound)
                elif target and (chained := self.chain(value, None)):
                    statement, pending = _assign(target, chained), target
                elif (
                    isinstance(statement, ast.Return)
                    and statement.value
                    and (chained := self.chain(statement.value, None))
                ):
                    statement = ast.Return(ast.Call(_load(_AT_RETURN), [chained], []))
                elif isinstance(statement, (ast.Assign, ast.Return)) and statement.value:
                    statement.value = self.receiver(statement.value)
                new.append(statement)
            bound |= {_assigned(original)[0] or ""}
            done += [ast.copy_location(each, original) if not hasattr(each, "lineno") else each for each in new]
        return done, pending

    def receiver(self, node: ast.expr) -> ast.expr:
        """For a norm whose result has methods called on it, as in `F.layer_norm(...).to(dtype)`."""
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            chained = self.chain(node.func.value, None)
            node.func.value = _helper("finish", chained) if chained else self.receiver(node.func.value)
        return node

    def whole(self, statements: list[ast.stmt], bound: set[str]) -> list[ast.stmt]:
        done, pending = self.block(statements, None, bound)
        return done + self.finishing(pending)


def _code_objects(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _code_objects(constant)


def _compiled(tree: ast.Module, like: types.CodeType) -> types.CodeType | None:
    whole = compile(ast.fix_missing_locations(tree), like.co_filename, "exec", dont_inherit=True)
    place = like.co_name, like.co_firstlineno
    return next((code for code in _code_objects(whole) if (code.co_name, code.co_firstlineno) == place), None)


def _first_line(definition: ast.FunctionDef | ast.ClassDef) -> int:
    return min(node.lineno for node in [definition, *definition.decorator_list])


def _parse(code: types.CodeType) -> tuple[ast.Module, ast.FunctionDef] | None:
    """The function's file, less the other classes and functions, and its definition there."""
    tree, line = ast.parse("".join(inspect.findsource(code)[0])), code.co_firstlineno
    tree.body = [
        node
        for node in tree.body
        if not isinstance(node, (ast.FunctionDef, ast.ClassDef)) or _first_line(node) <= line <= (node.end_lineno or 0)
    ]
    definitions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef) and _first_line(node) == line]
    return (tree, definitions[0]) if len(definitions) == 1 and _compiled(tree, code) == code else None


def _copy(function: Any, code: types.CodeType, closure: Any, defaults: dict[str, Any]) -> Any:
    made = types.FunctionType(code, function.__globals__, function.__name__, function.__defaults__, closure)
    made.__kwdefaults__ = (function.__kwdefaults__ or {}) | defaults
    return made


class Rewritten(NamedTuple):
    function: Callable[..., Any]
    open_function: Callable[..., Any] | None  # If it calls a norm function: a version whose result may be pending.


def _rewrite_source(function: types.FunctionType, sites: FusionSites) -> Rewritten | None:
    code = function.__code__
    names = set(code.co_names)
    has_norm = names & (sites.norms | _NORM_NAMES) or (sites.inherits_norm and "super" in names)
    if not has_norm or names & _INTROSPECTING or code.co_argcount == 0 or not (parsed := _parse(code)):
        return None
    tree, definition = parsed
    if any(isinstance(node, (ast.Global, ast.Nonlocal, ast.Delete)) for node in ast.walk(definition)):
        return None
    rewriter = _Rewriter(definition, function.__globals__, sites)
    definition.body = rewriter.whole(definition.body, rewriter.parameters)
    if not rewriter.fuses and not rewriter.calls_norm_function:
        return None
    definition.args.kwonlyargs += [ast.arg(_FUSION), ast.arg(_AT_RETURN)]
    definition.args.kw_defaults += [None, None]
    new = _compiled(tree, code)
    assert new is not None

    def returning(at_return: Callable[[Any], Any]) -> Any:
        return _copy(function, new, function.__closure__, {_FUSION: _fusion, _AT_RETURN: at_return})

    return Rewritten(
        returning(_fusion.finish), returning(lambda value: value) if rewriter.calls_norm_function else None
    )


@functools.lru_cache(maxsize=8192)
def rewrite(function: types.FunctionType, sites: FusionSites) -> Rewritten | None:
    """None if nothing would be gained, or the function's source is not to be had."""
    inner = getattr(function, "__wrapped__", None)
    if not isinstance(inner, types.FunctionType):
        with warnings.catch_warnings(), contextlib.suppress(OSError, SyntaxError):
            warnings.simplefilter("ignore")  # The file has given its warnings once.
            return _rewrite_source(function, sites)
        return None
    # A decorator's wrapper is copied, with the new function in its closure.
    cells, old = function.__closure__ or (), []
    for cell in cells:
        with contextlib.suppress(ValueError):  # It is empty.
            old += [id(cell)] if cell.cell_contents is inner else []
    if not old or not (found := rewrite(inner, sites)):
        return None
    new = types.CellType(functools.wraps(inner)(found.function))
    return Rewritten(
        _copy(function, function.__code__, tuple(new if id(cell) in old else cell for cell in cells), {}), None
    )
