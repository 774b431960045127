"""Values of every type in the table, as Python source, so that any interpreter can make them."""

IMPORTS = """
import dataclasses, enum, pathlib, typing
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID
"""

ID = "12345678-9abc-def0-1234-56789abcdef0"

# Each with its plain spelling.
EVERYDAY = {
    f"UUID('{ID}')": ID,
    "Decimal('1.10')": "1.10",
    "Decimal('-1E+30')": "-1E+30",
    "Decimal('NaN')": "NaN",
    "date(2024, 2, 29)": "2024-02-29",
    "date.min": "0001-01-01",
    "time(1, 2, 3, 4)": "01:02:03.000004",
    "time(1, 2, tzinfo=timezone(timedelta(hours=-5)))": "01:02:00-05:00",
    "datetime(2024, 2, 29, 1, 2, 3)": "2024-02-29T01:02:03",
    "datetime(2024, 10, 27, 2, 30, fold=1)": "2024-10-27T02:30:00",
    "timedelta(0)": "PT0S",
    "timedelta(days=1, hours=2, seconds=30)": "P1DT2H30S",
    "timedelta(microseconds=-500000)": "-PT0.5S",
    "timedelta.max": "P999999999DT23H59M59.999999S",
    "timedelta.min": "-P999999999D",
    "set()": [],
    "{3, 1, 2}": [1, 2, 3],
    "frozenset({'b', 'a'})": ["a", "b"],
    "{(1, date.min)}": [[1, "0001-01-01"]],
    "{frozenset({2**64})}": [[str(2**64)]],
    "2**64": str(2**64),
    "-(2**63) - 1": str(-(2**63) - 1),
    "-(2**128)": str(-(2**128)),
    "10**900": str(10**900),
    f"{{UUID('{ID}'): [{{date.max: Decimal(1)}}], 2**70: 0}}": {
        ID: [{"9999-12-31": "1"}],
        str(2**70): 0,
    },
}

# The plain spelling of these is their tolist().
LISTED_ARRAYS = [
    *(f"np.arange(6).reshape(2, 3).astype('{kind}')" for kind in "? u1 >u2 <u4 f4 >f8".split()),
    *(f"np.arange(-3, 3).astype('{kind}')" for kind in "i1 >i2 <i4 >i8 f2 >f2 U2 >U2 S2".split()),
    "np.array([2**64 - 1], 'u8')",
    "np.array(1.5)",
    "np.empty((2, 0, 3))",
    "np.empty(0, 'U1')",
    "np.arange(24).reshape(2, 3, 4)[::-1, :, ::2]",
    "np.asfortranarray(np.arange(24).reshape(2, 3, 4))",
    "np.broadcast_to(np.arange(2), (3, 2))",
    "np.frombuffer(b'read only', 'u1')",
    "np.array(['', 'é\\0a', '😀\\u20ac'])",
    "np.array([[1, 'a'], [None, {'k': [2]}]], object)",
    "np.ma.array([[1, 2], [3, 4]], mask=[[0, 1], [0, 0]], fill_value=7).T",
    "np.ma.array(['a', 'bc'], mask=[1, 0])",
    "np.ma.array([1, 2], dtype='i1')",
    "np.arange(4).reshape(2, 2).view(np.matrix)",
]

OTHER_ARRAYS = {
    "np.array([1 + 2j], '>c8')": [[1.0, 2.0]],
    "np.complex128(3j)": [0.0, 3.0],
    "np.array([0.5], 'g')": [0.5],
    "np.array([b'a\\0'], 'V2')": [b"a\0"],
    "np.array(['2024-02-29', 'NaT'], 'M8[D]')": ["2024-02-29", None],
    "np.array([3], '>M8[10ms]')": ["1970-01-01T00:00:00.030"],
    "np.datetime64('1969-12-31T23:59:59.999999999')": "1969-12-31T23:59:59.999999999",
    "np.array([-1500, 'NaT'], 'm8[ms]')": ["-PT1.500S", None],
    "[np.timedelta64(2, 'M'), np.timedelta64(2, 'm')]": ["P2M", "PT2M"],
    "np.array([(1, [2, 3], ('x',))], [('a', 'u1'), ('b', '>f4', 2), ('c', [('d', 'U1')])])": [
        [1, [2.0, 3.0], ["x"]]
    ],
    "np.array([(1, 2, 3)], 'u1,i8,u1')[['f2', 'f0']]": [[3, 1]],
    "np.rec.array([(1, 2.0)], 'i4,f4')": [[1, 2.0]],
    "np.array([date.min, {1}], object)": ["0001-01-01", [1]],
}

# Says all that can be seen of a value, so that two are the same if their accounts are.
ACCOUNT = """
def account(value):
    if isinstance(value, (set, frozenset)):
        return [type(value).__name__, sorted(map(repr, value))]
    if isinstance(value, list):
        return [account(each) for each in value]
    if isinstance(value, dict):
        return [account(list(each)) for each in value.items()]
    if hasattr(value, "dtype"):
        fill = int(value.fill_value) if hasattr(value, "mask") and value.dtype == int else None
        return [type(value).__name__, value.dtype.str, list(value.shape), str(value), fill]
    return repr(value)
"""
