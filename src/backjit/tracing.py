"""Turn a user's scalar Python function into a formula, by running it on symbols and writing down what it does.

Each comparison forks the run, and the forks are joined by `where`. The record is plain data: it is the function's
name in the cache, so an edited function never runs stale code; it pickles; and it runs on every device's vectors.
"""

import builtins
import math
import numbers
import operator
import types
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from backjit.compiler.formulas import Math, Value

type Node = tuple[Any, ...]
"""An operation's name, then the numbers of earlier nodes; or ("constant", value); or ("argument", position)."""

MOST_PATHS = 256
MOST_NODES = 5000
OPERATORS: dict[str, Callable[..., Any]] = {
    name: getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "neg", "lt", "le")
}
FUNCTIONS = ("abs", "atan", "cos", "erfc", "exp", "expm1", "log", "log1p", "sin", "sqrt", "tanh")


@dataclass(frozen=True)
class Recorded:
    """A formula with one result for each function that was traced."""

    nodes: tuple[Node, ...]
    results: tuple[int, ...]

    def check(self, arity: int, results: int) -> None:
        """Refuse a record that tracing could not have made."""
        takes = dict.fromkeys((*FUNCTIONS, "neg"), 1) | dict.fromkeys(OPERATORS.keys() - {"neg"}, 2) | {"where": 3}
        is_test: dict[int, bool] = {}
        for number, (name, *operands) in enumerate(self.nodes):
            if name in ("argument", "constant"):
                (value,) = operands
                sound = type(value) is float if name == "constant" else type(value) is int and 0 <= value < arity
            else:
                wanted = [True, False, False] if name == "where" else [False] * takes.get(name, 0)
                sound = name in takes and [is_test.get(x) if type(x) is int else None for x in operands] == wanted
            if not sound or number > MOST_NODES:
                raise ValueError(f"a recorded formula has the operation {name!r:.40} of {operands!r:.40}")
            is_test[number] = name in ("lt", "le")
        if [is_test.get(x) if type(x) is int else None for x in self.results] != [False] * results:
            raise ValueError(f"a recorded formula has the results {self.results!r:.40}")

    def __call__(self, xp: Math, *arguments: Value) -> tuple[Value, ...]:
        values: list[Value] = []
        for name, *operands in self.nodes:
            if name in ("argument", "constant"):
                values.append(arguments[operands[0]] if name == "argument" else operands[0])
            else:
                values.append((OPERATORS.get(name) or getattr(xp, name))(*(values[number] for number in operands)))
        return tuple(values[number] for number in self.results)


class Tape:
    def __init__(self) -> None:
        self.nodes: dict[Node, int] = {}
        self.decided: dict[int, bool] = {}
        self.paths = 0

    def add(self, name: str, *operands: Any) -> "Symbol":
        if len(self.nodes) > MOST_NODES:
            raise TypeError(f"it takes more than {MOST_NODES} operations")
        node = (name, *(operands if name in ("argument", "constant") else (self.symbol(x).number for x in operands)))
        return Symbol(self, self.nodes.setdefault(node, len(self.nodes)))

    def symbol(self, value: Any) -> "Symbol":
        value = value.item() if isinstance(value, np.ndarray | np.generic) else value
        if not isinstance(value, Symbol | numbers.Real):
            raise TypeError(f"it works with {value!r:.40}, which is not a number")
        return value if isinstance(value, Symbol) else self.add("constant", float(value))

    def decide(self, condition: "Symbol") -> bool:
        if condition.number not in self.decided:
            raise _Fork(condition)
        return self.decided[condition.number]

    def explore(self, run: Callable[[], Any]) -> "Symbol":
        self.paths += 1
        if self.paths > 2 * MOST_PATHS:
            raise TypeError(f"it has more than {MOST_PATHS} branches, or a loop whose length depends on its argument")
        try:
            return self.symbol(run())
        except _Fork as fork:
            condition = fork.args[0]
            sides = []
        for self.decided[condition.number] in (True, False):
            sides.append(self.explore(run))
        del self.decided[condition.number]
        return sides[0] if sides[0].number == sides[1].number else self.add("where", condition, *sides)


class _Fork(BaseException):
    """Not an Exception, so that the user's own `except` lets it by."""


class Symbol:
    def __init__(self, tape: Tape, number: int) -> None:
        self.tape = tape
        self.number = number

    def __pow__(self, power: Any) -> Any:
        if isinstance(power, Symbol) or not float(power).is_integer():
            return (
                SPELLINGS["sqrt"](self)
                if isinstance(power, float) and power == 0.5
                else _exp(power * SPELLINGS["log"](self))
            )
        if power < 0:
            return 1 / self**-power
        half = self ** (power // 2) if power > 1 else 1.0
        return self if power == 1 else half * half * self if power % 2 else half * half

    def __rpow__(self, base: float) -> Any:
        return _exp(self * math.log(base))

    def __lt__(self, other: Any) -> bool:
        return self.tape.decide(self.tape.add("lt", self, other))

    def __le__(self, other: Any) -> bool:
        return self.tape.decide(self.tape.add("le", self, other))

    def __gt__(self, other: Any) -> bool:
        return self.tape.symbol(other) < self

    def __ge__(self, other: Any) -> bool:
        return self.tape.symbol(other) <= self

    def __eq__(self, other: object) -> bool:
        return self <= other and self >= other

    def __bool__(self) -> bool:
        return self != 0

    def __pos__(self) -> "Symbol":
        return self

    def __float__(self) -> float:
        raise TypeError("it hands its argument to code that cannot be compiled")

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **_: Any) -> Any:
        if ufunc.__name__ not in SPELLINGS:
            raise TypeError(f"it calls {ufunc.__name__}, which cannot be compiled")
        return SPELLINGS[ufunc.__name__](*(x.item() if isinstance(x, np.ndarray | np.generic) else x for x in operands))

    def __array_function__(self, function: Any, _: Any, operands: Any, options: Any) -> Any:
        return self.__array_ufunc__(function, "__call__", *operands)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"it uses .{name} of its argument, which is a plain number")

    # Set below.
    __add__: Any
    __radd__: Any
    __mul__: Any
    __rmul__: Any
    __rtruediv__: Any


for _name in ("add", "sub", "mul", "truediv", "neg", "abs"):
    setattr(Symbol, f"__{_name}__", lambda self, *other, name=_name: self.tape.add(name, self, *other))
for _name in ("add", "sub", "mul", "truediv"):
    setattr(Symbol, f"__r{_name}__", lambda self, other, name=_name: self.tape.add(name, other, self))


def _call(name: str, x: Any) -> Any:
    return x.tape.add(name, x) if isinstance(x, Symbol) else getattr(math, name, abs)(x)


def _asinh(x: Any) -> Any:
    return _call("log1p", x + x * x / (1 + (1 + x * x) ** 0.5))


def _math_function(function: Any, *arguments: Any) -> Any:
    if not any(isinstance(argument, Symbol) for argument in arguments):
        return function(*arguments)
    if function.__name__ not in SPELLINGS:
        raise TypeError(f"it calls {function.__name__}, which cannot be compiled")
    return SPELLINGS[function.__name__](*arguments)


_exp, _log, _expm1 = (partial(_call, name) for name in ("exp", "log", "expm1"))
SPELLINGS: dict[str, Callable[..., Any]] = {
    **{name: partial(_call, name) for name in FUNCTIONS},
    **dict.fromkeys(("fabs", "absolute"), abs),
    **dict.fromkeys(("pow", "power"), operator.pow),
    **dict.fromkeys(("float", "float32", "float64"), lambda x: x),
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "maximum": lambda x, y: y if x < y else x,
    "minimum": lambda x, y: y if y < x else x,
    "clip": lambda x, low, high: low if low is not None and x < low else high if high is not None and x > high else x,
    "where": lambda condition, yes, no: yes if condition else no,
    "sign": lambda x: 1.0 if x > 0 else -1.0 if x < 0 else 0.0,
    "copysign": lambda x, sign: -abs(x) if sign < 0 else abs(x),
    "square": lambda x: x * x,
    "arctan": partial(_call, "atan"),
    "tan": lambda x: _call("sin", x) / _call("cos", x),
    "erf": lambda x: 1 - _call("erfc", x),
    "sinh": lambda x: (_expm1(x) - _expm1(-x)) / 2,
    "cosh": lambda x: (_exp(x) + _exp(-x)) / 2,
    **dict.fromkeys(("asinh", "arcsinh"), lambda x: _asinh(x) if x >= 0 else -_asinh(-x)),
    **dict.fromkeys(("acosh", "arccosh"), lambda x: _log(x + (x * x - 1) ** 0.5)),
    **dict.fromkeys(("atanh", "arctanh"), lambda x: (_call("log1p", x) - _call("log1p", -x)) / 2),
    "hypot": lambda x, y: (x * x + y * y) ** 0.5,
    "heaviside": lambda x, at_zero: 1.0 if x > 0 else 0.0 if x < 0 else at_zero,
    "exp2": lambda x: 2**x,
    "log2": lambda x: _log(x) / math.log(2),
    "log10": lambda x: _log(x) / math.log(10),
    "expit": lambda x: 1 / (1 + _exp(-x)),
    "logaddexp": lambda x, y: (y if x < y else x) + _call("log1p", _exp(-abs(x - y))),
}

NOT_LISTED = {"add", "subtract", "multiply", "divide", "negative", "less", "less_equal", "greater", "greater_equal"}


class _Module:
    def __init__(self, module: types.ModuleType) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return _for_symbols(getattr(self._module, name), {})


def _for_symbols(value: Any, seen: dict[int, Any]) -> Any:
    """`math`'s functions insist on floats. So a function runs as a copy that has their spellings instead."""
    value = getattr(value, "py_func", value) if callable(value) else value  # one that Numba compiles
    if value is math or value is np:
        return _Module(value)
    if any(value is kind for kind in (float, np.float32, np.float64)) or getattr(value, "__module__", None) == "math":
        return partial(_math_function, value)
    if isinstance(value, partial):
        return partial(_for_symbols(value.func, seen), *value.args, **value.keywords)
    if isinstance(value, types.MethodType):
        return types.MethodType(_for_symbols(value.__func__, seen), value.__self__)
    if not isinstance(value, types.FunctionType) or (value.__module__ or "").partition(".")[0] in ("numpy", "scipy"):
        return value
    if id(value) not in seen:
        scope = {"__builtins__": vars(builtins) | {"__import__": _import}}
        cells = tuple(types.CellType() for _ in value.__closure__ or ())
        seen[id(value)] = copy = types.FunctionType(value.__code__, scope, value.__name__, value.__defaults__, cells)
        copy.__kwdefaults__ = value.__kwdefaults__
        outer = {"float": float} | value.__globals__
        scope.update({name: _for_symbols(outer[name], seen) for name in _names_in(value.__code__) if name in outer})
        for cell, original in zip(cells, value.__closure__ or (), strict=True):
            cell.cell_contents = _for_symbols(original.cell_contents, seen)
    return seen[id(value)]


def _import(*arguments: Any) -> Any:
    return _for_symbols(builtins.__import__(*arguments), {})


def _names_in(code: types.CodeType) -> set[str]:
    return set(code.co_names).union(
        *(_names_in(inner) for inner in code.co_consts if isinstance(inner, types.CodeType))
    )


def record(functions: dict[str, Callable[..., Any]], arity: int) -> Recorded:
    """One formula for these functions of the same arguments, each under the name that errors give it."""
    tape = Tape()
    results = []
    arguments = [tape.add("argument", position) for position in range(arity)]
    for name, function in functions.items():
        try:
            tape.paths = 0
            results.append(tape.explore(partial(_for_symbols(function, {}), *arguments)).number)
        except Exception as error:
            raise TypeError(
                f"{name} cannot be compiled: {error}. It must be a function of {arity} number{'s' * (arity > 1)}, "
                "made of arithmetic, comparisons, `if`, min, max, and these from math or NumPy: "
                + ", ".join(sorted(SPELLINGS.keys() - NOT_LISTED))
            ) from error
    return Recorded(tuple(tape.nodes), tuple(results))
