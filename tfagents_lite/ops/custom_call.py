"""Lets an XLA program on the CPU call Python, through the C interface in `xla/ffi/api/c_api.h`.

The structures below hold only the leading fields of those in that header.
"""

from __future__ import annotations

import ctypes
import functools
import math
import threading
from collections.abc import Callable, Sequence
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_void_p
from typing import Any

import numpy as np

from tfagents_lite.core import private
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Array, Tensor

# The versions of that header from TensorFlow 2.19 to 2.22, which have these layouts. A wrong layout
# could crash the process, so any other version is left alone.
VERSIONS = {(0, 1), (0, 2), (0, 3), (0, 4)}
_GETTERS = "XLA_FFI_GetApi", "_ZN3xla3ffi12GetXlaFfiApiEv"  # TensorFlow 2.19 has only the second.
_INTERNAL_ERROR, _METADATA = 13, 1
_STABLEHLO_TYPES = {"bool": "i1", "bfloat16": "bf16"} | {
    f"{kind}{bits}": f"{letters}{bits}"
    for kind, letters in (("int", "i"), ("uint", "ui"), ("float", "f"))
    for bits in (8, 16, 32, 64)
}


class Unfit(Exception):
    """A tensor's size is unknown, or its dtype is not a plain number."""


def _structure(**fields: Any) -> Any:
    named = {"struct_size": c_size_t, "extension": c_void_p, **fields}
    return type("Structure", (ctypes.Structure,), {"_fields_": list(named.items())})


_Function = ctypes.CFUNCTYPE(c_void_p, c_void_p)  # Takes a struct, and returns an error or null.
_Version = _structure(major=c_int, minor=c_int)
_Api = _structure(version=_Version, own=c_void_p, error=_Function, _=c_void_p * 2, add=_Function)
_Error = _structure(message=c_char_p, code=c_int)
# A buffer's struct is read as an array of pointers, which takes half as long as reading its field.
_DATA = _structure(type=c_int, data=c_void_p).data.offset // ctypes.sizeof(c_void_p)
_Buffers = _structure(count=ctypes.c_int64, kinds=c_void_p, items=POINTER(POINTER(c_void_p)))
_Frame = _structure(api=c_void_p, context=c_void_p, stage=c_int, given=_Buffers, wanted=_Buffers)
_Registration = _structure(
    **dict(name=c_char_p, name_size=c_size_t, platform=c_char_p, platform_size=c_size_t),
    **dict(before=c_void_p * 3, execute=_Function, after=c_void_p * 2),
)


class _Metadata(ctypes.Structure):
    _fields_ = (("struct_size", c_size_t), ("version", _Version))


class _Extension(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("type", c_int),
        ("next", c_void_p),
        ("metadata", POINTER(_Metadata)),  # Valid only if `type` is _METADATA.
    )


Handler = Callable[[list[int], list[int]], None]
_registered: list[Any] = []  # Keeps the callbacks alive, since XLA holds their addresses for ever.
_thread = threading.local()


@functools.cache
def _api() -> Any:
    """Returns XLA's table of functions, or None unless its structs are known to be those above."""
    if not ((path := private.xla_library()) and private.xla_call_module()):
        return None
    library = ctypes.CDLL(path)  # Its dependencies are searched too.
    for name in _GETTERS:
        if getter := getattr(library, name, None):
            getter.restype = POINTER(_Api)
            api = getter().contents
            known = (api.version.major, api.version.minor) in VERSIONS
            return api if known and api.struct_size >= ctypes.sizeof(_Api) else None
    return None


def register(name: str, handler: Handler) -> bool:
    """Registers `handler` as an XLA custom call, and returns whether that succeeded.

    The handler gets the addresses of the operands and of the results, and may run on any thread.
    """
    if not (api := _api()):
        return False

    def execute(address: int) -> int | None:
        frame = _Frame.from_address(address)
        if (
            frame.extension
            and (asked := _Extension.from_address(frame.extension)).type == _METADATA
        ):
            version = asked.metadata.contents.version
            version.major, version.minor = api.version.major, api.version.minor
            return None
        if not hasattr(_thread, "kept"):  # Else Python rebuilds the thread state on each call.
            _thread.kept = ctypes.pythonapi.PyGILState_Ensure()
        try:
            given, wanted = frame.given, frame.wanted
            handler(
                [x[_DATA] for x in given.items[: given.count]],
                [x[_DATA] for x in wanted.items[: wanted.count]],
            )
        except BaseException as error:
            fault = _Error(ctypes.sizeof(_Error), None, repr(error).encode(), _INTERNAL_ERROR)
            return api.error(ctypes.byref(fault))
        return None

    _registered.append(function := _Function(execute))
    size, text = ctypes.sizeof(_Registration), name.encode()
    entry = _Registration(size, None, text, len(text), b"Host", 4, execute=function)
    return not api.add(ctypes.byref(entry))


def _view(address: int, shape: tuple[int, ...], dtype: Any) -> Array:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return np.ndarray(shape, dtype, (ctypes.c_char * size).from_address(address or 0))


class Views:
    """Gives NumPy views of a handler's buffers, which are valid only until the handler returns."""

    def __init__(self, specs: Sequence[Any]) -> None:
        self._layout = [(tuple(x.shape), x.dtype.as_numpy_dtype) for x in specs]
        self._addresses, self._views = list[int](), list[Array]()

    def at(self, addresses: list[int]) -> list[Array]:
        if addresses != self._addresses:  # They seldom change while a program runs.
            self._views = [_view(x, *y) for x, y in zip(addresses, self._layout, strict=True)]
            self._addresses = addresses
        return self._views


def _type(x: Any) -> str:
    """Returns a tensor's StableHLO type, flattened so that XLA has no layout to choose."""
    if not (x.shape.is_fully_defined() and x.dtype.name in _STABLEHLO_TYPES):
        raise Unfit(x)
    return f"tensor<{x.shape.num_elements()}x{_STABLEHLO_TYPES[x.dtype.name]}>"


def call(name: str, operands: Sequence[Tensor], specs: Sequence[Any]) -> list[Tensor]:
    """Traces a call of a handler. Only ops that use its results are sure to run after it."""
    call_module: Any = private.xla_call_module()
    given, wanted = list(map(_type, operands)), ", ".join(map(_type, specs))
    names = [f"%a{i}" for i in range(len(given))]
    module = f"""module {{
      func.func public @main({", ".join(map(": ".join, zip(names, given, strict=True)))})
          -> ({wanted}) {{
        %r:{len(specs)} = stablehlo.custom_call @{name}({", ".join(names)})
          {{api_version = 4 : i32, has_side_effect = true}} : ({", ".join(given)}) -> ({wanted})
        return {", ".join(f"%r#{i}" for i in range(len(specs)))} : {wanted}
      }}
    }}"""
    results = call_module(
        [tf.reshape(x, [-1]) for x in operands],
        version=9,
        module=module,
        Sout=[[x.shape.num_elements()] for x in specs],
        Tout=[x.dtype for x in specs],
        platforms=["CPU"],
    )
    return [tf.reshape(x, spec.shape) for x, spec in zip(results, specs, strict=True)]
