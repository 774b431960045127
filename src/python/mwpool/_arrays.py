"""numpy arrays as typed values, and back.

The header is [form, order, shape, type]. A type is a string such as "<f8", or for a record
[size, [[name, offset, shape, type], ...]]. numpy is imported only when an array arrives.
"""

from __future__ import annotations

import functools
import importlib
import math
import re
import struct
from collections.abc import Sequence
from typing import Any

from ._typed import Buffer, Kind, Pack, Typed, Unpack, nested, refusal, unpack_list

_HEADER_SIZE = struct.Struct(">I")
_HEADER_MAX = 256 * 1024
_AXES_MAX = 64
_TYPE = re.compile(r"([<>|])([biufcMmSUV])(\d{1,10})(?:\[(\w{1,12})\])?", re.ASCII)
_OBJECTS = {"|O": "O", "|T": "T"}  # their items travel as a list
_STRUCT_CODES = dict(zip("b1 f2 f4 f8 i1 i2 i4 i8 u1 u2 u4 u8".split(), "?efdbhiqBHIQ"))
_EMPTY_LISTS_MAX = 1 << 20


@functools.cache
def _numpy() -> Any:
    """None if it is not installed."""
    try:
        return importlib.import_module("numpy")
    except ImportError:
        return None


def private_copy(data: Buffer) -> Buffer:
    """For a large buffer. numpy asks for huge pages, and so copies several times as fast."""
    numpy = _numpy()
    return bytes(data) if numpy is None else memoryview(numpy.frombuffer(data, "u1").copy())


def is_basic(value: Any) -> bool:
    """Whether a numpy array or scalar holds booleans, real numbers or strings, and nothing more."""
    return value.dtype.kind in "biufSU" and not _has_attributes(value)


def _has_attributes(value: Any) -> bool:
    """Such as the unit of a quantity, without which its numbers would mean something else."""
    is_numpys = type(value).__module__.partition(".")[0] == "numpy"
    return not is_numpys and bool(getattr(value, "__dict__", None))


def simplify(value: Any, pack: Pack) -> Any:
    """A numpy array or scalar as a Typed, or as the Python value that is equal to it."""
    numpy = _numpy()
    if _has_attributes(value):
        raise refusal("a subclass of numpy's array whose attributes would be lost")
    if isinstance(value, numpy.generic):
        item = value.item() if is_basic(value) else value
        is_numpys = isinstance(item, numpy.generic)
        return _to_typed("scalar", numpy.asarray(value), pack) if is_numpys else item
    if type(value) is numpy.ndarray:
        return _to_typed("array", value, pack)
    if isinstance(value, numpy.ma.MaskedArray):
        return None if value is numpy.ma.masked else _masked_to_typed(value, pack)
    forms = {numpy.matrix: "matrix", numpy.recarray: "records"}
    return _to_typed(forms.get(type(value), "array"), numpy.asarray(value), pack)


def _to_typed(form: str, array: Any, pack: Pack, *after: Any) -> Typed:
    described = _describe(array.dtype)
    if array.dtype.hasobject:
        order, parts = "C", list[Buffer]([nested(pack, array.ravel().tolist())])
    else:
        order = "F" if array.flags.f_contiguous and not array.flags.c_contiguous else "C"
        parts = [_bytes_of(each, order) for each in (array, *after)]
    header = pack([form, order, array.shape, described])
    if len(header) > _HEADER_MAX:
        raise refusal("an array with so many fields")
    return Typed(Kind.ARRAY, _HEADER_SIZE.pack(len(header)) + header, *parts)


def _masked_to_typed(value: Any, pack: Pack) -> Typed:
    numpy = _numpy()
    if value.dtype.hasobject or value.dtype.names is not None:
        raise refusal("a masked array of objects or records")
    with numpy.errstate(over="ignore"):  # the default fill is too large for a narrow type
        fill = numpy.asarray(value.fill_value).astype(value.dtype)
    return _to_typed("masked", numpy.asarray(value.data), pack, numpy.ma.getmaskarray(value), fill)


def _bytes_of(array: Any, order: str) -> Buffer:
    if array.nbytes == 0:
        return b""
    flat = array.ravel(order)
    if flat.dtype.names is not None:
        # The gaps between fields hold whatever was there, such as the fields that a view hides.
        flat, source = _numpy().zeros(flat.shape, flat.dtype), flat
        _copy_fields(flat, source)
    return memoryview(flat.view("u1"))


def _copy_fields(target: Any, source: Any) -> None:
    if target.dtype.names is None:
        target[...] = source
    for name in target.dtype.names or ():
        _copy_fields(target[name], source[name])


def _describe(dtype: Any) -> Any:
    """Refuses a type that would not be the same when it is read back, as one from a plug-in."""
    try:
        described = f"|{dtype.kind}" if f"|{dtype.kind}" in _OBJECTS else _describe_fixed(dtype)
        if _dtype_of(described) == dtype:
            return described
    except ValueError:
        pass
    raise refusal(f"a numpy array of dtype {dtype}")


def _describe_fixed(dtype: Any) -> Any:
    if dtype.names is None:
        return dtype.str + (f"[{_long_double_note()}]" if _is_long(dtype) else "")
    fields = [(name, *dtype.fields[name][:2]) for name in dtype.names]
    described = [[name, at, each.shape, _describe_fixed(each.base)] for name, each, at in fields]
    return [dtype.itemsize, described]


def _is_long(dtype: Any) -> bool:
    return bool(dtype.itemsize > {"f": 8, "c": 16}.get(dtype.kind, math.inf))


def _long_double_note() -> str:
    """Its bits of fraction. Machines differ in what they keep in the same number of bytes."""
    return str(_numpy().finfo("g").nmant)


def _dtype_of(described: Any) -> Any:
    if isinstance(described, str) and described in _OBJECTS:
        return _numpy().dtype(_OBJECTS[described])
    return _fixed_dtype_of(described)


def _fixed_dtype_of(described: Any) -> Any:
    """Never one of objects, whose bytes would be taken for addresses."""
    numpy = _numpy()
    if isinstance(described, str):
        order, kind, size, note = _split_type(described)
        dtype = numpy.dtype(described if kind in "Mm" else order + kind + size)
        if _is_long(dtype) and note != _long_double_note():
            raise ValueError("an array holds another machine's kind of long double")
        return dtype
    size, fields = described
    formats = [(_fixed_dtype_of(each), tuple(shape)) for _, _, shape, each in fields]
    names, offsets = [field[0] for field in fields], [field[1] for field in fields]
    return numpy.dtype({"names": names, "offsets": offsets, "formats": formats, "itemsize": size})


def _split_type(described: str) -> Sequence[str]:
    match = _TYPE.fullmatch(described)
    if not match:
        raise ValueError(f"an array's type is not known: {described[:40]!r}")
    return match.groups("")


def revive(body: memoryview, unpack: Unpack) -> Any:
    """An array with memory of its own; or nested lists, where numpy is not installed."""
    try:
        end = _HEADER_SIZE.size + min(_HEADER_SIZE.unpack_from(body)[0], _HEADER_MAX)
        form, order, shape, described = unpack_list(unpack, body[_HEADER_SIZE.size : end])
        if order not in ("C", "F") or len(shape) > _AXES_MAX or min(shape, default=0) < 0:
            raise ValueError("an array's order or shape is malformed")
        build = _to_lists if _numpy() is None else _to_array
        return build(form, order, tuple(shape), described, body[end:], unpack)
    except (TypeError, OverflowError, struct.error) as error:
        raise ValueError(f"an array is malformed: {error}") from error


def _check_size(size: int, wanted: int) -> None:
    if size != wanted:
        raise ValueError("an array's data does not fit its shape")


def _split(form: str, count: int, item_size: int, data: memoryview) -> list[memoryview]:
    """The items; and of a masked array, then the mask and the item that fills in."""
    end = count * item_size
    _check_size(len(data), end + count + item_size if form == "masked" else end)
    return [data[:end], data[end : end + count], data[end + count :]]


def _objects(count: int, data: memoryview, unpack: Unpack) -> list[Any]:
    items = unpack_list(unpack, data)
    _check_size(len(items), count)
    return items


def _to_array(
    form: str, order: str, shape: tuple[int, ...], described: Any, data: memoryview, unpack: Unpack
) -> Any:
    numpy, dtype, count = _numpy(), _dtype_of(described), math.prod(shape)

    def copy(shape: tuple[int, ...], dtype: Any, data: memoryview) -> Any:
        """Sets every byte. numpy's `empty` would widen a string of no characters, and its `copy`
        skip the gaps in a record, and both leave there whatever the heap held."""
        array = numpy.ndarray(shape, dtype, order=order)
        if data:
            array.ravel(order).view("u1")[:] = numpy.frombuffer(data, "u1")
        return array

    if dtype.hasobject:
        objects = _objects(count, data, unpack)
        array = numpy.empty(count, dtype)
        for index, item in enumerate(objects):  # one by one, or lists would become axes
            array[index] = item
        array = array.reshape(shape)
    else:
        items, mask, fill = _split(form, count, dtype.itemsize, data)
        array = copy(shape, dtype, items)
        if form == "masked":
            return numpy.ma.array(
                array, mask=copy(shape, "?", mask), fill_value=copy((), dtype, fill)
            )
    if form == "scalar":
        return array[()]
    classes = {"matrix": numpy.matrix, "records": numpy.recarray}
    return array.view(classes[form]) if form in classes else array


def _to_lists(
    form: str, order: str, shape: tuple[int, ...], described: Any, data: memoryview, unpack: Unpack
) -> Any:
    count = math.prod(shape)
    if math.prod(filter(None, shape)) > len(data) + _EMPTY_LISTS_MAX:
        raise ValueError("an array's shape is too large for its data")
    if isinstance(described, str) and described in _OBJECTS:
        items = _objects(count, data, unpack)
    else:
        items = _basic_items(form, count, described, data)

    def axis(depth: int, start: int) -> Any:
        if depth == len(shape):
            return items[start]
        stride = math.prod(shape[:depth] if order == "F" else shape[depth + 1 :])
        return [axis(depth + 1, start + index * stride) for index in range(shape[depth])]

    return items if len(shape) == 1 else axis(0, 0)


def _basic_items(form: str, count: int, described: Any, data: memoryview) -> list[Any]:
    order, kind, size, _ = _split_type(described if isinstance(described, str) else "|V0")
    if kind not in "SU" and kind + size not in _STRUCT_CODES:
        raise ValueError("an array of this type can be read only where numpy is installed")
    width = int(size) * (4 if kind == "U" else 1)
    raw, mask, _ = _split(form, count, width, data)
    if kind in "SU":
        items: list[Any] = [bytes(raw[n * width : (n + 1) * width]) for n in range(count)]
        utf32 = "utf-32-be" if order == ">" else "utf-32-le"
        items = [s.decode(utf32).rstrip("\0") if kind == "U" else s.rstrip(b"\0") for s in items]
    else:
        layout = f"{'>' if order == '>' else '<'}{count}{_STRUCT_CODES[kind + size]}"
        items = list(struct.unpack(layout, raw))
    return [None if hidden else item for item, hidden in zip(items, mask)] if mask else items
