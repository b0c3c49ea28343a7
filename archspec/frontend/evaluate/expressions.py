"""Expressions: Python's syntax, as closures that reach no Python object and do bounded work."""

import ast
import operator
import re
import warnings
from collections.abc import Callable, Iterator
from functools import lru_cache, reduce
from typing import Any, Protocol

from archspec.frontend import limits
from archspec.frontend.evaluate import functions
from archspec.frontend.evaluate.functions import (
    ExpressionError,
    as_integer,
    as_list,
    as_number,
    as_term,
    truth,
)
from archspec.frontend.parse.syntax import whole
from archspec.frontend.problems import brief
from archspec.frontend.suggest import closest
from archspec.ops.symbolic import SizeExpr


class Environment(Protocol):
    """What an expression can ask of the place where it stands."""

    def lookup(self, name: str) -> Any:
        """The value of `$name`."""

    def holds_records(self, name: str) -> bool:
        """Whether `$name` is a param with fields or items, rather than a layer's name."""

    def measure(self, path: tuple[str | int, ...], quantity: str) -> object:
        """The value of `$path.quantity`."""

    def spend(self, steps: int) -> None: ...


class BareWord(ExpressionError):
    """A name without its `$`."""

    def __init__(self, word: str) -> None:
        super().__init__(f"a word needs quotes here, as in `'{word}'`, and a param needs a `$`")
        self.word = word


Locals = dict[str, Any]
Closure = Callable[[Environment, Locals], Any]

# `$name` and each `.field` after it become identifiers with this prefix, so that they may be
# keywords or numbers. `010` loses its leading zero.
_MARK = "\u00b5"
_TOKENS = re.compile(r"""("[^"]*"|'[^']*')|(\$[A-Za-z]\w*|\])((?:\.\w+)*)|(?<![\w.])0+(?=[0-9])""")
_QUANTITIES = ("channels", "length", "depth", "height", "width", "size")
_PARSED_MARK = "\u03bc"  # The parser normalises identifiers.
_CONSTANTS = {"true": True, "false": False, "null": None, "none": None}
_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: functions.power,
}
_COMPARISONS: dict[type, Callable[[Any, Any], bool]] = {
    ast.Eq: functions.equal,
    ast.Is: functions.equal,
    ast.NotEq: lambda a, b: not functions.equal(a, b),
    ast.IsNot: lambda a, b: not functions.equal(a, b),
    ast.Lt: lambda a, b: as_number(a) < as_number(b),
    ast.LtE: lambda a, b: as_number(a) <= as_number(b),
    ast.Gt: lambda a, b: as_number(a) > as_number(b),
    ast.GtE: lambda a, b: as_number(a) >= as_number(b),
    ast.In: lambda a, b: any(functions.equal(a, item) for item in as_list(b)),
    ast.NotIn: lambda a, b: not any(functions.equal(a, item) for item in as_list(b)),
}


def evaluate(text: str, environment: Environment) -> Any:
    """Lists come as tuples, and whole numbers as integers. Raises `ExpressionError`."""
    try:
        return _compile_text(text)(environment, {})
    except ZeroDivisionError:
        raise ExpressionError("it divides by zero") from None
    except OverflowError:
        raise _too_large() from None
    except ValueError:
        raise ExpressionError("its result isn't a real number") from None


def is_expression(text: str) -> bool:
    """Whether text has the form of an expression, whatever its value."""
    try:
        _compile_text(text)
    except ExpressionError:
        return False
    return True


@lru_cache(maxsize=4096)
def _compile_text(text: str) -> Closure:
    if len(text) > limits.EXPRESSION_CHARACTERS:
        raise ExpressionError("it has too many characters", limits.EXPRESSION_CHARACTERS)
    python = _TOKENS.sub(_as_python, text)
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(" ".join(python.split()), mode="eval")
    except (RecursionError, MemoryError):
        raise _too_deep() from None
    except SyntaxError as error:
        if "too many nested" in error.msg:
            raise _too_deep() from None
        hint = "; write `$name` without braces" if "${" in text else ""
        raise ExpressionError(f"it isn't a complete expression{hint}") from None
    return _compile(tree.body, 0)


def _as_python(token: re.Match[str]) -> str:
    quoted, start, fields = token.groups("")
    return quoted or start.replace("$", _MARK) + fields.replace(".", f".{_MARK}")


def _too_deep() -> ExpressionError:
    return ExpressionError("it nests too deeply", limits.EXPRESSION_DEPTH)


def _too_large() -> ExpressionError:
    return ExpressionError("a number in it is too large", limits.NUMBER)


def _is_too_long(size: SizeExpr) -> bool:
    terms: list[object] = [size]
    for term in terms:
        if isinstance(term, SizeExpr) and len(terms) <= limits.SIZE_TERMS:
            terms += term.operands
    return len(terms) > limits.SIZE_TERMS


def _checked(number: Any) -> Any:
    if isinstance(number, SizeExpr):
        if _is_too_long(number):
            raise ExpressionError("a size in it has too many terms", limits.SIZE_TERMS)
        return number
    if isinstance(number, complex):
        raise ValueError
    if not abs(number) <= limits.NUMBER:
        raise _too_large()
    return whole(number) if isinstance(number, float) else number


def _compile(node: ast.expr, depth: int) -> Closure:
    if depth > limits.EXPRESSION_DEPTH:
        raise _too_deep()

    def sub(child: ast.expr | None) -> Closure:
        return _constant(None) if child is None else _compile(child, depth + 1)

    match node:
        case ast.Constant(value=bool() | str() | None as word):
            return _constant(word)
        case ast.Constant(value=int() | float() as number):
            return _constant(_checked(number))
        case ast.Name(id=name):
            return _name(name)
        case ast.List(elts=elements):
            items = [sub(element) for element in elements]
            return lambda env, local: _weighed(tuple([item(env, local) for item in items]), env)
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            inner = sub(operand)
            return lambda env, local: not truth(inner(env, local))
        case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
            inner = sub(operand)
            if isinstance(sign, ast.UAdd):
                return lambda env, local: as_term(inner(env, local))
            return lambda env, local: _checked(-as_term(inner(env, local)))
        case ast.BinOp(op=sign) if type(sign) in _ARITHMETIC:
            return _arithmetic(_ARITHMETIC[type(sign)], sub(node.left), sub(node.right))
        case ast.BoolOp(op=joint, values=values):
            return _logic(isinstance(joint, ast.Or), [sub(value) for value in values])
        case ast.Compare(ops=signs):
            tests = [_COMPARISONS[type(sign)] for sign in signs]
            return _comparison(tests, [sub(side) for side in (node.left, *node.comparators)])
        case ast.IfExp():
            test, then, otherwise = sub(node.test), sub(node.body), sub(node.orelse)
            return lambda env, local: (then if truth(test(env, local)) else otherwise)(env, local)
        case ast.Subscript(slice=ast.Slice() as bounds):
            parts = [node.value, bounds.lower, bounds.upper, bounds.step]
            return _call(functions.sliced, [sub(part) for part in parts])
        case ast.Subscript():
            listed, index = sub(node.value), sub(node.slice)
            return lambda env, local: functions.item(listed(env, local), index(env, local))
        case ast.Attribute():
            return _attribute(node, sub)
        case ast.Call(func=ast.Name(id=name), keywords=[]):
            return _call(functions.named(name, len(node.args)), [sub(arg) for arg in node.args])
        case ast.ListComp() | ast.GeneratorExp():
            return _comprehension(node, sub)
    written = ast.unparse(node).replace(f".{_PARSED_MARK}", ".").replace(_PARSED_MARK, "$")
    hint = "; a power is written `**`" if "^" in written else ""
    raise ExpressionError(f"{brief(written)} isn't something that an expression can do{hint}")


def _constant(value: object) -> Closure:
    return lambda env, local: value


def _name(name: str) -> Closure:
    bare = name.removeprefix(_PARSED_MARK)
    if bare != name:
        return lambda env, local: local[bare] if bare in local else env.lookup(bare)
    if name.lower() in _CONSTANTS:
        return _constant(_CONSTANTS[name.lower()])

    def variable(env: Environment, local: Locals) -> Any:
        if name not in local:
            raise BareWord(name)
        return local[name]

    return variable


def _attribute(node: ast.Attribute, sub: Callable[[ast.expr], Closure]) -> Closure:
    """A record's field, as in `$cfg.out`, or a size of a layer's value, as in `$enc[0].height`."""
    steps: list[Closure] = []
    root: ast.expr = node
    while isinstance(root, ast.Attribute) or (
        isinstance(root, ast.Subscript) and not isinstance(root.slice, ast.Slice)
    ):
        if isinstance(root, ast.Attribute):
            field = root.attr.removeprefix(_PARSED_MARK)
            steps.insert(0, _constant(int(field) if field.isdecimal() else field))
        else:
            steps.insert(0, sub(root.slice))
        root = root.value
    start = sub(root)
    is_named = isinstance(root, ast.Name) and root.id.startswith(_PARSED_MARK)
    name = root.id[1:] if is_named and isinstance(root, ast.Name) else None
    last = node.attr.removeprefix(_PARSED_MARK)
    quantity = last if last in _QUANTITIES else closest(last, _QUANTITIES)

    def run(env: Environment, local: Locals) -> Any:
        keys = [step(env, local) for step in steps]
        if name and quantity and name not in local and not env.holds_records(name):
            if quantity != last:
                raise ExpressionError(f"a value has no `.{last}`; did you mean `.{quantity}`?")
            path = [key if isinstance(key, str) else as_integer(key) for key in keys[:-1]]
            return env.measure((name, *path), keys[-1])
        return reduce(functions.item, keys, start(env, local))

    return run


def _weighed(value: Any, env: Environment) -> Any:
    if isinstance(value, tuple | dict):
        env.spend(functions.weigh(value))
    return value


def _arithmetic(apply: Callable[[Any, Any], Any], left: Closure, right: Closure) -> Closure:
    def run(env: Environment, local: Locals) -> Any:
        a, b = left(env, local), right(env, local)
        if apply is operator.add and isinstance(a, tuple) and isinstance(b, tuple):
            return _weighed(a + b, env)
        if apply is operator.mul and isinstance(a, tuple) != isinstance(b, tuple):
            return _weighed(functions.repeated(*((a, b) if isinstance(a, tuple) else (b, a))), env)
        return _checked(apply(as_term(a), as_term(b)))

    return run


def _logic(stop_at: bool, operands: list[Closure]) -> Closure:
    def run(env: Environment, local: Locals) -> Any:
        for operand in operands[:-1]:
            if truth(value := operand(env, local)) == stop_at:
                return value
        return operands[-1](env, local)

    return run


def _comparison(tests: list[Callable[[Any, Any], bool]], sides: list[Closure]) -> Closure:
    def run(env: Environment, local: Locals) -> bool:
        left = sides[0](env, local)
        for test, side in zip(tests, sides[1:], strict=True):
            if not test(left, left := _weighed(side(env, local), env)):
                return False
        return True

    return run


def _call(function: Callable[..., Any], arguments: list[Closure]) -> Closure:
    def run(env: Environment, local: Locals) -> Any:
        result = function(*[_weighed(argument(env, local), env) for argument in arguments])
        return _weighed(result, env) if isinstance(result, tuple) else _checked(result)

    return run


def _comprehension(
    node: ast.ListComp | ast.GeneratorExp, sub: Callable[[ast.expr], Closure]
) -> Closure:
    loops = []
    for loop in node.generators:
        if not isinstance(loop.target, ast.Name) or loop.is_async:
            raise ExpressionError("a comprehension takes one variable after each `for`")
        variable = loop.target.id.removeprefix(_PARSED_MARK)
        loops.append((variable, sub(loop.iter), [sub(test) for test in loop.ifs]))
    element, cost = sub(node.elt), sum(1 for _ in ast.walk(node)) // 2

    def items(env: Environment, local: Locals, level: int) -> Iterator[Any]:
        variable, listed, tests = loops[level]
        values = as_list(listed(env, local))
        env.spend(cost * len(values))
        for value in values:
            inner = local | {variable: value}
            if all(truth(test(env, inner)) for test in tests):
                if level + 1 < len(loops):
                    yield from items(env, inner, level + 1)
                else:
                    yield element(env, inner)

    return lambda env, local: _weighed(tuple(items(env, local, 0)), env)
