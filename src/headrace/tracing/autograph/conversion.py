"""Decides which callables to convert, and converts each piece of code once."""

from __future__ import annotations

import ast
import enum
import functools
import inspect
import operator
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from headrace.tracing.autograph import overloads
from headrace.tracing.autograph.frame import Frame
from headrace.tracing.autograph.plans import Plan
from headrace.tracing.autograph.rewrite import RUNTIME, rewrite
from headrace.tracing.autograph.source import compile_like, find_definition
from headrace.tracing.autograph.staging import LoopOptions

# Packages whose functions are not expected to branch on a tensor in Python.
_OWN = frozenset({"headrace", "tensorflow"})
_LIBRARIES = (
    _OWN
    | {"keras", "tf_keras", "numpy", "scipy", "pandas", "matplotlib", "ml_dtypes"}
    | {"google", "absl", "pytest", "_pytest", "IPython"}
)
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_OVERLOADS = {id(original): overload for original, overload in overloads.OVERLOADS.items()}

# The attribute that marks a function as one to leave alone.
EXEMPT = "_do_not_convert"
_CALLBACK = "_converted_parameter"


class Feature(enum.Enum):
    """Optional conversions. An `assert` of a tensor is converted in any case."""

    ALL = "ALL"
    AUTO_CONTROL_DEPS = "AUTO_CONTROL_DEPS"
    ASSERT_STATEMENTS = "ASSERT_STATEMENTS"
    BUILTIN_FUNCTIONS = "BUILTIN_FUNCTIONS"
    EQUALITY_OPERATORS = "EQUALITY_OPERATORS"
    LISTS = "LISTS"
    NAME_SCOPES = "NAME_SCOPES"

    @classmethod
    def all(cls) -> tuple[Feature, ...]:
        """Every feature."""
        return tuple(cls)

    @classmethod
    def all_but(cls, exclude: Feature | Iterable[Feature]) -> tuple[Feature, ...]:
        """Every feature except these and ALL."""
        excluded = {cls.ALL, *([exclude] if isinstance(exclude, Feature) else exclude)}
        return tuple(feature for feature in cls if feature not in excluded)


class Options(NamedTuple):
    """Whether to convert also the functions called, `print`, and `==` in a tf.Graph."""

    recursive: bool = True
    prints: bool = False
    equality: bool = False

    @staticmethod
    def of(features: Any, recursive: bool = True) -> Options:
        chosen = {features} if isinstance(features, Feature) else set(features or ())
        if chosen & {Feature.LISTS, Feature.NAME_SCOPES}:
            raise NotImplementedError("AutoGraph's LISTS and NAME_SCOPES are not implemented.")
        chosen = set(Feature) if Feature.ALL in chosen else chosen
        return Options(
            recursive, Feature.BUILTIN_FUNCTIONS in chosen, Feature.EQUALITY_OPERATORS in chosen
        )


class Verbosity:
    level = 0
    to_stdout = False

    @classmethod
    def report(cls, level: int, text: Callable[[], str]) -> None:
        if cls.level >= level:
            print(f"AutoGraph: {text()}", file=sys.stdout if cls.to_stdout else sys.stderr)


class Runtime:
    """What converted code refers to."""

    and_, or_ = staticmethod(overloads.and_), staticmethod(overloads.or_)
    choose, chain = staticmethod(overloads.choose), staticmethod(overloads.chain)
    not_, assert_ = staticmethod(overloads.not_), staticmethod(overloads.assert_)
    LoopOptions = LoopOptions

    def __init__(self, plans: Sequence[Plan], options: Options) -> None:
        self.plans, self.options = plans, options
        self.equal = overloads.equal if options.equality else operator.eq
        self.not_equal = overloads.not_equal if options.equality else operator.ne

    def frame(self, mentions: FunctionType) -> Frame:
        return Frame(self.plans, mentions)

    def converted(self, callee: Any) -> Any:
        if (overload := _OVERLOADS.get(id(callee))) is not None:
            return overload
        if callee is print and self.options.prints:
            return overloads.print_
        return convert(callee, self.options) if self.options.recursive else callee


def converted(function: Any, features: Any = None, *, requested: bool = False) -> Any:
    """A callable that does the same, and whose control flow also works on symbolic tensors.

    Generators, classes and functions without source come back as they are. So do libraries'
    functions, unless `requested` says that the user has singled this one out.
    """
    return convert(function, Options.of(features), _OWN if requested else _LIBRARIES)


def calls_back(parameter: str) -> Callable[[Any], Any]:
    """Marks a function of ours: when converted code calls it, that argument is converted too."""

    def mark(function: Any) -> Any:
        setattr(function, _CALLBACK, parameter)
        return function

    return mark


def _converting_callback(function: FunctionType, options: Options) -> Any:
    parameter = getattr(function, _CALLBACK)

    def call(*args: Any, **kwargs: Any) -> Any:
        bound = inspect.signature(function).bind(*args, **kwargs)
        bound.arguments[parameter] = convert(bound.arguments[parameter], options)
        return function(*bound.args, **bound.kwargs)

    return call


def convert(callee: Any, options: Options, spared: frozenset[str] = _LIBRARIES) -> Any:
    if isinstance(callee, FunctionType):
        return _convert_function(callee, options, spared)
    if isinstance(callee, MethodType):
        function = convert(callee.__func__, options, spared)
        return callee if function is callee.__func__ else MethodType(function, callee.__self__)
    if type(callee) is functools.partial:
        function = convert(callee.func, options, spared)
        return functools.partial(function, *callee.args, **callee.keywords)
    if not isinstance(callee, type) and _package(type(callee)) not in _LIBRARIES:
        call = inspect.getattr_static(type(callee), "__call__", None)
        if isinstance(call, FunctionType):
            return MethodType(convert(call, options), callee)
    return callee


def _package(definition: Any) -> str:
    """A library's wrapper around a user's function counts as the user's, whose module it takes."""
    return str(definition.__module__).partition(".")[0]


def _convert_function(
    function: FunctionType, options: Options, spared: frozenset[str]
) -> FunctionType:
    if hasattr(function, _CALLBACK):
        return _converting_callback(function, options)
    if _package(function) in spared or hasattr(function, EXEMPT):
        return function
    if (conversion := _cached(function)) is None:
        return function
    code, plans = conversion
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    cells[RUNTIME] = CellType(Runtime(plans, options))
    closure = tuple(cells[name] for name in code.co_freevars)
    result = FunctionType(code, function.__globals__, None, function.__defaults__, closure)
    result.__kwdefaults__ = function.__kwdefaults__
    return result


Conversion = tuple[CodeType, Sequence[Plan]]

# Code objects from different files can be equal, so each has an entry for every file.
_CONVERSIONS: WeakKeyDictionary[CodeType, dict[str, Conversion | None]] = WeakKeyDictionary()


def _cached(function: FunctionType) -> Conversion | None:
    code = function.__code__
    by_file = _CONVERSIONS.setdefault(code, {})
    if code.co_filename not in by_file:
        by_file[code.co_filename] = _compile(function) if _is_convertible(code) else None
    return by_file[code.co_filename]


def _is_convertible(code: CodeType) -> bool:
    path = code.co_filename
    is_standard = path.startswith((_STANDARD_LIBRARY, "<frozen ")) and "-packages" not in path
    return not (is_standard or code.co_flags & _SUSPENDS or RUNTIME in code.co_freevars)


def _compile(function: FunctionType) -> Conversion | None:
    name = function.__qualname__
    try:
        if (definition := find_definition(function)) is None:
            Verbosity.report(1, lambda: f"{name} is not converted: its source cannot be found.")
            return None
        plans = rewrite(definition)
        code = compile_like(definition, function.__code__, RUNTIME)
    except (RecursionError, SyntaxError):
        # Python limits how deeply blocks nest, and conversion adds some.
        Verbosity.report(1, lambda: f"{name} is not converted: it is nested too deeply.")
        return None
    Verbosity.report(1, lambda: f"{name} is converted.")
    Verbosity.report(2, lambda: ast.unparse(definition.node))
    return code, plans


def converted_source(function: Callable[..., Any]) -> str | None:
    """The text of the converted function, if it has a source."""
    plain = getattr(function, "__func__", function)
    if not isinstance(plain, FunctionType) or (definition := find_definition(plain)) is None:
        return None
    if _is_convertible(plain.__code__):
        rewrite(definition)
    return ast.unparse(definition.node) + "\n"
