"""A script's functions and classes work in a worker as at home, and come back as its own."""

import textwrap

import pytest
from harness.python import interpreters, virtual_environment

# Runs `check` in a worker and at home, in that order, so that nothing has been cached yet.
COMPARE = """
with ProcessPoolExecutor(1) as pool:
    there, again = pool.submit(check).result(), pool.submit(check).result()
assert there == again == check(), (there, check())
"""


@pytest.fixture(params=interpreters())
def python(request):
    return request.param


@pytest.fixture
def compare(scripts, python):
    return lambda source: scripts.run(textwrap.dedent(source) + COMPARE, python=python)


def test_results_are_of_the_owners_classes_which_stay_untouched(scripts, python):
    scripts.run(
        """
        class Tally:
            count = 0
            def bump(self):
                Tally.count += 1
                return self, Tally, helper

        class Failure(Exception): pass

        def helper():
            raise Failure(1)

        def main():
            class Local: pass
            def fact(n):
                return n * fact(n - 1) if n else start
            start, before = 1, dict(vars(Tally))
            with ProcessPoolExecutor(1) as pool:
                tally, kind, function = pool.submit(Tally().bump).result()
                assert type(tally) is kind is Tally and function is helper
                assert Tally.count == 0 and Tally.bump is before["bump"]
                assert type(pool.submit(helper).exception()) is Failure
                assert type(pool.submit(Local).result()) is Local
                assert pool.submit(fact, 4).result() == 24
                start = 2
                assert pool.submit(fact, 4).result() == 48
                assert pool.submit(lambda n=1, *, m=2: lambda: (n, m)).result()() == (1, 2)
                made = pool.submit(lambda: type("Made", (Tally,), {"x": 1})()).result()
                assert made.x == 1 and isinstance(made, Tally)
        main()
        """,
        python=python,
    )


def test_kinds_of_class(compare):
    compare("""
        import abc, collections, ctypes, dataclasses, functools, pickle, typing
        T = typing.TypeVar("T")
        Id = typing.NewType("Id", int)
        Pair = collections.namedtuple("Pair", "left right", defaults=[0])

        class Row(typing.NamedTuple):
            id: Id
            note: "Later" = None

        class Options(typing.TypedDict):
            size: int

        @dataclasses.dataclass(frozen=True, order=True)
        class Box(typing.Generic[T]):
            item: T
            tags: tuple = dataclasses.field(default_factory=tuple)
            next: typing.Optional["Box[int]"] = None

        class Shape(abc.ABC):
            __slots__ = ()
            @abc.abstractmethod
            def area(self): ...
        Shape.register(int)

        class Square(Shape):
            __slots__ = ("side", "__hidden")
            def __init__(self, side):
                super().__init__()
                self.side = self.__hidden = side
            def __eq__(self, other):
                return self.__hidden == other.side
            area = property(lambda self: self.side**2)
            unit = classmethod(lambda cls: cls(1))
            twice = staticmethod(lambda n: 2 * n)
            same = functools.partialmethod(__eq__)

        @typing.runtime_checkable
        class Sized(typing.Protocol):
            def __len__(self): ...

        class Lazy:
            @functools.cached_property
            def value(self):
                return 3

        class Place(ctypes.Structure):
            _fields_ = [("x", ctypes.c_int), ("y", ctypes.c_double)]

        class Later: pass

        def check():
            with kit.raises(TypeError, "abstract"):
                Shape()
            with kit.raises(AttributeError):
                Square(1).other = 1
            with kit.raises(dataclasses.FrozenInstanceError):
                Box(1).item = 2
            assert dataclasses.fields(Box)[0].default is dataclasses.MISSING
            assert isinstance(1, Shape) and isinstance([], Sized) and not isinstance(1, Sized)
            return (
                (Pair(1)._replace(left=2), Row(Id(1)), Options(size=1), Lazy().value),
                (Box[int](1) < Box(2), dataclasses.asdict(Box(1)), repr(Box(1)), {Box(1)}),
                (Square.unit(), Square(3).area, Square.twice(2), Square.__hash__, Place(1, 2).y),
                typing.get_type_hints(Row)["note"],
                pickle.loads(pickle.dumps(Box(5))),
            )
    """)


def test_what_only_cloudpickle_can_pickle(scripts, python):
    scripts.run(
        """
        import dataclasses, types, weakref
        with ProcessPoolExecutor(1) as pool, open(__file__) as file:
            assert pool.submit(next, file).result().startswith("import")
            assert pool.submit(list, {1: 2}.keys()).result() == [1]
            assert pool.submit(dict, types.MappingProxyType({1: 2})).result() == {1: 2}
            assert pool.submit(bytes, memoryview(b"x")).result() == b"x"
            assert pool.submit(list, weakref.WeakSet([int])).result() == [int]
            assert pool.submit(eval, compile("1", "", "eval"), {}).result() == 1
            assert pool.submit(types.MethodType(lambda n: n, 1)).result() == 1
            made = pool.submit(dataclasses.make_dataclass, "Made", ["x"]).result()
            assert dataclasses.asdict(made(1)) == {"x": 1}
            assert pool.submit(lambda kind: kind, types.FunctionType).result() is types.FunctionType
        """,
        python=python,
    )


def test_enums(compare):
    compare("""
        import enum

        class Planet(enum.Enum):
            EARTH = (6, 2)
            HOME = (6, 2)
            def __init__(self, mass, radius):
                self.density = mass / radius

        class Mode(enum.IntFlag):
            READ, WRITE = 1, 2

        class Word(str, enum.Enum):
            YES = "yes"

        BOTH, NAMES = Mode.READ | Mode.WRITE, {Planet.EARTH: "earth"}

        def check(default=Planet.EARTH):
            assert default is Planet.HOME is Planet((6, 2)) and BOTH is Mode(3)
            return list(Planet), default.density, NAMES[default], BOTH, Word("yes"), Word.YES[1:]
    """)


def test_a_class_is_not_registered_twice(compare, scripts):
    plugins = """
        FOUND = {}
        class Plugin:
            def __init_subclass__(cls):
                FOUND[cls.name] = cls
        class Listed(type):
            def __init__(cls, *parts):
                FOUND[cls.__name__] = cls
        class Strict:
            def __init_subclass__(cls, size):
                cls.size = size
    """
    scripts.write(plugins, "plugins.py")
    compare("""
        import plugins
        SEEN = []

        class Meta(type):
            def __new__(meta, name, bases, names, **keywords):
                SEEN.append(name)
                return super().__new__(meta, name, bases, names, **keywords)
            def __call__(cls):
                return cls.__name__

        class Base(metaclass=Meta):
            def __init_subclass__(cls, colour):
                SEEN.append(colour)

        class Red(Base, colour="red"): pass

        class Mine(plugins.Plugin):
            name = "mine"

        class Entry(metaclass=plugins.Listed): pass
        class Sized(plugins.Strict, size=2): pass

        def check():
            assert plugins.FOUND == {"mine": Mine, "Entry": Entry}
            return SEEN, Red(), Sized.size
    """)
    scripts.run("""
        SEEN = []
        class Base:
            def __init_subclass__(cls):
                SEEN.append(cls.__name__)

        with ProcessPoolExecutor(1) as pool:
            pool.submit(Base).result()
            class Late(Base): pass
            assert pool.submit(lambda: Late and SEEN).result() == ["Late"]
    """)


def test_kinds_of_function(compare):
    compare("""
        import asyncio, contextlib, functools, inspect, typing, xml.dom.minidom
        LIMIT = 3

        def logged(function):
            @functools.wraps(function)
            def wrapper(*args):
                return "logged", function(*args)
            return wrapper

        @logged
        def scaled(n: "Number", by: int = 2) -> int:
            "Scales."
            return n * by

        @functools.singledispatch
        def show(value):
            return "thing"

        @show.register
        def _(value: int):
            return "number"

        @contextlib.contextmanager
        def limit():
            yield LIMIT

        async def wait():
            return LIMIT

        class Number: pass

        class Nothing:
            def __reduce__(self):
                return "NOTHING"

        NOTHING, double = Nothing(), functools.partial(scaled, 4)
        show("warm")

        def check():
            class Inner:
                size = ONLY_IN_A_CLASS
            with limit() as found:
                return (
                    (found, double(), show(1), show(""), asyncio.run(wait()), Inner.size, NOTHING),
                    (scaled.__doc__, str(inspect.signature(scaled)), typing.get_type_hints(scaled)),
                    (xml.dom.minidom.parseString("<a/>").firstChild.tagName, __name__, __file__),
                )
        ONLY_IN_A_CLASS = 1
    """)


def test_the_newest_syntax(scripts, python):
    source = """
        import dataclasses, typing
        if sys.version_info >= (3, 12):
            exec('''
        type Ids = list[int]
        @dataclasses.dataclass(slots=True)
        class Bag[T, **P]:
            ids: Ids
            def first[U](self, default: U) -> T | U:
                return self.ids[0]
        ''')
        if sys.version_info >= (3, 14):
            @dataclasses.dataclass
            class Tree:
                child: Tree | None = None
                other: Undefined = None
            def grow(tree: Tree, size: Size) -> Tree:
                return Tree(tree)
            class Size: pass

        def check():
            if sys.version_info >= (3, 14):
                return Bag([1]), grow(Tree(), 1), typing.get_type_hints(grow)
            return sys.version_info >= (3, 12) and (Bag([1]), Bag([2]).first(0))
    """
    scripts.run(textwrap.dedent(source) + COMPARE, python=python)


def test_pydantic_models(scripts):
    source = """
        import enum, pydantic, typing
        T = typing.TypeVar("T")
        FLOOR = 1

        class Kind(enum.Enum):
            BIG = "big"

        class Item(pydantic.BaseModel):
            kind: Kind = Kind.BIG
            size: int = pydantic.Field(lt=10)
            parts: list["Item"] = []

            @pydantic.field_validator("size")
            @classmethod
            def raised(cls, size):
                return max(size, FLOOR)

        class Page(pydantic.BaseModel, typing.Generic[T]):
            items: list[T]

        DEFAULT, Items = Item(size=2), Page[Item]

        def check():
            with kit.raises(pydantic.ValidationError):
                Item(size=10)
            item = Item.model_validate({"size": "0", "kind": "big", "parts": [DEFAULT]})
            return item, item.model_dump_json(), Item.model_json_schema(), Items(items=[item])
    """
    scripts.run(
        textwrap.dedent(source) + COMPARE, python=virtual_environment("values") / "bin/python"
    )
