"""Instrumented copies of a source's functions, whose calls the recorder can redirect.

A function's file is compiled again with each call going through an `Instrumenter`:

    int(h * 0.5)        instrumenter.callee(int)(h * 0.5)

`callee` gives a stand-in for `int`, and an instrumented copy for another function of the source.
Only calls change, so `type(k) is int` holds as ever. Only the recorder's working copy of a module
gets these functions: no builtin, global or class is changed, and other threads see nothing.

Code that this doesn't reach, such as a property, runs as it is. A size that it converts to a plain
number leaves a guard.
"""

import ast
import builtins
import dis
import inspect
import linecache
import math
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Set
from functools import cache, lru_cache, partial
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import torch
from torch import nn

from archspec.importers.torch.recording.numbers import is_traced
from archspec.importers.torch.recording.stand_ins import ComparedKeys, StandIns, has_sizes
from archspec.importers.torch.recording.trace import leaves

_LIBRARIES = frozenset({*sys.stdlib_module_names, "archspec", "numpy", "torch"})
"""Packages whose functions run as they are."""
_PLACEHOLDER = "<archspec's instrumenter>"
"""The constant that stands for the instrumenter in compiled code."""
_CACHED_FUNCTION = type(cache(len))
_HASHED = Mapping, Set
_MEASURING = re.compile(r"aten::(size|len|numel|stride)\(")
_REPORTING = re.compile("assert|check|verify|print|log|debug|info|warn|error", re.IGNORECASE)
"""In the name of a function whose f-strings are only messages."""


class Instrumenter:
    """Redirects the calls of instrumented code to `stand_ins`. With `includes_torch`, PyTorch's own
    Python functions are instrumented too."""

    def __init__(self, stand_ins: StandIns, *, includes_torch: bool = False) -> None:
        stand_ins = stand_ins | {map: self._map}
        self._stand_ins = {id(original): each for original, each in stand_ins.items()}
        self._libraries = _LIBRARIES - {"torch"} if includes_torch else _LIBRARIES
        # By identity: equal code objects may come from different files.
        self._codes: dict[int, tuple[CodeType, CodeType | None]] = {}

    def install(self, root: nn.Module) -> None:
        """Give each module of a working copy an instrumented `forward`."""
        for module in root.modules():
            names = ["forward"]
            code = getattr(module.forward, "__code__", None)
            if code and not linecache.getlines(code.co_filename):  # See `_without_source`.
                names += code.co_names
            for name in names:
                function = inspect.getattr_static(module, name, None)
                if isinstance(function, FunctionType | MethodType | partial):
                    vars(module)[name] = self.callee(getattr(module, name))

    def callee(self, function: Any) -> Any:
        """What instrumented code calls in the place of `function`."""
        kind = type(function)
        if id(function) in self._stand_ins:
            return self._stand_ins[id(function)]
        if kind is FunctionType:
            return self._copy(function)
        if kind is MethodType:
            return MethodType(self.callee(function.__func__), function.__self__)
        if kind is partial:
            return partial(self.callee(function.func), *function.args, **function.keywords)
        if kind is _CACHED_FUNCTION:
            return partial(self._call_cached, function)
        is_dict_method = kind is BuiltinMethodType and isinstance(function.__self__, dict)
        if is_dict_method and function.__name__ == "get":
            return partial(ComparedKeys(function.__self__).look_up, function)
        if _is_script_that_measures(function):
            return partial(_call_script, function)
        if kind is type and _has_plain_constructor(function):
            return partial(self._construct, function)
        if not isinstance(function, nn.Module | type) and (call := _method(kind, "__call__")):
            return MethodType(self._copy(call), function)
        return function

    def container(self, value: Any) -> Any:
        """What instrumented code searches in the place of `value`, for `in` and `[]`."""
        return ComparedKeys(value) if isinstance(value, _HASHED) else value

    def formatted(self, value: Any) -> Any:
        """A value in an f-string that the source may act on, as on the key `f"block{w}"`."""
        _convert_sizes(value)
        return value

    def _map(self, function: Any, *iterables: Any, **options: Any) -> Iterator[Any]:
        return map(self.callee(function), *iterables, **options)

    def _construct(self, cls: Any, /, *arguments: Any, **options: Any) -> Any:
        instance = object.__new__(cls)
        self._copy(cls.__init__)(instance, *arguments, **options)
        return instance

    def _call_cached(self, function: Any, /, *arguments: Any, **options: Any) -> Any:
        """A cache's answer has no formula, and traced sizes mustn't stay behind in it."""
        if has_sizes((arguments, options)):
            function = self.callee(function.__wrapped__)
        return function(*arguments, **options)

    def _copy(self, function: FunctionType) -> FunctionType:
        if self._is_library(function) and self._is_library(inspect.unwrap(function)):
            return function  # But a library's decorator leads on to the source's own function.
        original = function.__code__
        if id(original) not in self._codes:
            compiled = _instrumented_code(function)
            self._codes[id(original)] = original, compiled and self._linked(compiled)
        code = self._codes[id(original)][1]
        if code is original:
            return function
        names = function.__globals__ if code else self._without_source(function)
        copy = FunctionType(code or original, names, None, None, function.__closure__)
        copy.__defaults__, copy.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
        vars(copy).update(vars(function))
        return copy

    def _is_library(self, function: object) -> bool:
        module = getattr(function, "__globals__", {}).get("__name__", "builtins")
        return str(module).partition(".")[0] in self._libraries

    def _linked(self, code: CodeType) -> CodeType:
        """With this instrumenter in the place of the placeholder, in nested functions too."""
        constants: list[Any] = []
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                constants.append(self._linked(constant))
            else:
                is_placeholder = isinstance(constant, str) and constant == _PLACEHOLDER
                constants.append(self if is_placeholder else constant)
        linked = code.replace(co_consts=tuple(constants))
        self._codes[id(linked)] = linked, linked
        return linked

    def _without_source(self, function: FunctionType) -> dict[str, Any]:
        """The globals for a function that can't be compiled again, as one typed at a prompt: a
        private copy, in which the names that it only ever calls are redirected."""
        steps = [x for code in _nested(function.__code__) for x in dis.get_instructions(code)]
        if any(step.opname == "STORE_GLOBAL" for step in steps):
            return function.__globals__
        loads = [step for step in steps if step.opname == "LOAD_GLOBAL"]
        uncalled = {step.argval for step in loads if "NULL" not in step.argrepr}
        names = dict(function.__globals__)
        for name in {step.argval for step in loads}:
            value: Any = names.get(name, getattr(builtins, name, None))
            is_redirected = id(value) in self._stand_ins or isinstance(value, FunctionType)
            if value is math:
                members = {key: self.callee(each) for key, each in vars(math).items()}
                names[name] = SimpleNamespace(**members)
            elif is_redirected and name not in uncalled:
                names[name] = partial(self._call, value)
        return names

    def _call(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        return self.callee(function)(*arguments, **options)


def _convert_sizes(value: object) -> None:
    for size in filter(is_traced, leaves(value)):
        size.converted()


def _is_script_that_measures(function: object) -> bool:
    """TorchScript reads sizes without the recorder's knowledge."""
    if not isinstance(function, torch.jit.ScriptFunction):
        return False
    return bool(_MEASURING.search(str(function.inlined_graph)))


def _call_script(function: Any, /, *arguments: Any, **options: Any) -> Any:
    for each in leaves((arguments, options)):
        _convert_sizes(each.shape if isinstance(each, torch.Tensor) else each)
    return function(*arguments, **options)


def _has_plain_constructor(cls: Any) -> bool:
    """Whether calling a class only runs its own `__init__`, on a new object."""
    return cls.__new__ is object.__new__ and _method(cls, "__init__") is not None


def _method(cls: type, name: str) -> FunctionType | None:
    """A class's attribute, if it is a Python function that takes `self`."""
    found = next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)
    return found if isinstance(found, FunctionType) else None


def _instrumented_code(function: FunctionType) -> CodeType | None:
    """A function's code as it is in its instrumented file, if that still holds the function."""
    own = function.__code__
    text = "".join(linecache.getlines(own.co_filename, function.__globals__))
    candidates = _compiled(own.co_filename, text).get(_identity(own), [])
    positions = set(own.co_positions())  # They tell two lambdas on one line apart.
    found = max(candidates, key=lambda x: len(positions & set(x.co_positions())), default=None)
    if found and _vocabulary(found) <= _vocabulary(own) | {"callee", "container", "formatted"}:
        return found
    return None


def _identity(code: CodeType) -> tuple[object, ...]:
    return code.co_qualname, code.co_firstlineno, code.co_freevars


def _vocabulary(code: CodeType) -> set[object]:
    """Its names and numbers, which show whether its file was edited after it was loaded."""
    constants = [[*each] if isinstance(each, frozenset) else each for each in code.co_consts]
    return {*code.co_names, *(each for each in leaves(constants) if isinstance(each, int | float))}


@lru_cache(maxsize=128)
def _compiled(file: str, text: str) -> dict[tuple[object, ...], list[CodeType]]:
    """The code of each function in a file, instrumented, by its `_identity`."""
    try:
        tree = ast.parse(text)
    except SyntaxError:
        return {}
    messages = {part for node in ast.walk(tree) if _reports(node) for part in ast.walk(node)}
    for node in list(ast.walk(tree)):
        if isinstance(node, ast.FormattedValue) and node not in messages:
            node.value = _passed_through("formatted", node.value)
        elif isinstance(node, ast.Call):
            node.func = _passed_through("callee", node.func)
        elif isinstance(node, ast.Compare) and isinstance(node.ops[-1], ast.In | ast.NotIn):
            node.comparators[-1] = _passed_through("container", node.comparators[-1])
        elif isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load):
            node.value = _passed_through("container", node.value)
    found: dict[tuple[object, ...], list[CodeType]] = {}
    for code in _nested(compile(tree, file, "exec", dont_inherit=True)):
        found.setdefault(_identity(code), []).append(code)
    return found


def _reports(node: ast.AST) -> bool:
    """Whether it is a call such as `torch._assert(h > 8, f"{h} is too low")`, which formats its
    message even if the check passes."""
    if not isinstance(node, ast.Call):
        return False
    name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
    return bool(_REPORTING.search(name))


def _passed_through(method: str, value: ast.expr) -> ast.expr:
    """`instrumenter.method(value)`, at the value's place in the file."""
    instrumenter = ast.copy_location(ast.Constant(_PLACEHOLDER), value)
    function = ast.copy_location(ast.Attribute(instrumenter, method, ast.Load()), value)
    return ast.copy_location(ast.Call(function, [value], []), value)


def _nested(code: CodeType) -> Iterator[CodeType]:
    """A code object and those of all the functions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
