"""/openapi.json describes what its listener serves, and real tools hold the gateway to it."""

import json
import re
import subprocess

import pytest
from harness.gateway import EVENTS, LINES, bearer, python_gateway
from harness.python import virtual_environment, write_code

CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
    "unsupported_method",
]

# HTTP lets a client send headers that no description names; and a deadline of 1 ms may well pass.
# The gateway reads no key that holds a NUL.
# QUERY is left out of the methods, since llhttp before 9.2 does not know it, which makes it a 501.
SETTINGS = """
[generation]
allow-extra-parameters = false
allow-x00 = false

[phases.coverage]
unexpected-methods = ["GET", "PUT", "POST", "DELETE", "OPTIONS", "PATCH", "TRACE"]

[checks.not_a_server_error]
expected-statuses = ["2xx", "4xx", 504]

[checks.positive_data_acceptance]
expected-statuses = ["2xx", 504]
"""

SHOP = '''
import dataclasses, enum
from collections.abc import Iterator
from datetime import date
from decimal import Decimal
from typing import Optional
from uuid import UUID

import mwpool

app = mwpool.App()

class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"

@dataclasses.dataclass
class Line:
    size: Size
    id: UUID
    parts: "list[Line]" = dataclasses.field(default_factory=list)

@app.method("shop.price")
def price(line: Line, day: Optional[date] = None, lot: tuple[str, bool] = ("", True)) -> Decimal:
    """Price a line.

    With "its" parts.
    """
    return Decimal("1.10")

@app.method("shop.copy")
def copy(line: Line) -> Line:
    return line

@app.method("shop.sizes")
def sizes() -> Iterator[Size]:
    yield from Size

@app.method("shop.lengths", batch=8)
def lengths(texts: list[str]) -> list[int]:
    return [len(text) for text in texts]

OtherLine = dataclasses.make_dataclass("Line", [("text", str)])
Error = dataclasses.make_dataclass("Error", [("photo", bytes)])

@app.method("shop.text")
def text(line: OtherLine) -> Error:
    return Error(b"photo")

app.method("hidden.secret")(lambda: 1)
'''

MODELS = """
import typing, pydantic, pydantic.v1

class Cat(pydantic.BaseModel):
    kind: typing.Literal["cat"]
    full_name: str = pydantic.Field(alias="fullName", max_length=9)

class Dog(pydantic.BaseModel):
    kind: typing.Literal["dog"]
    friends: "list[Dog]" = []

class Home(pydantic.BaseModel):
    pet: typing.Union[Cat, Dog] = pydantic.Field(discriminator="kind")

class Bill(pydantic.v1.BaseModel):
    price: Decimal
    photo: bytes
    note: Optional[str]

@app.method("shop.adopt")
def adopt(home: Home) -> Home:
    return home

@app.method("shop.bill")
def bill() -> Bill:
    return Bill(price="1.10", photo=b"photo")
"""


def describe(http):
    reply = http.get("/openapi.json")
    assert reply.status == 200, reply.body
    document = json.loads(reply.body)
    for kind, name in re.findall(r'"#/components/(\w+)/([^"]+)"', reply.body.decode()):
        assert name in document["components"][kind]
    assert b"#/$defs/" not in reply.body
    return document


def body_of(operation):
    return operation["requestBody"]["content"]["application/json"]["schema"]


def result_of(operation):
    content = operation["responses"]["200"]["content"]
    return content["application/json"]["schema"]["properties"]["result"]


def named(name):
    return {"$ref": f"#/components/schemas/{name}"}


def test_it_has_the_allowed_methods_with_their_schemas_and_follows_a_reload(gateway, folder):
    http = python_gateway(gateway, folder, SHOP, {"allow": ["shop.*"]})
    document = describe(http)
    calls = {f"/call/shop.{name}" for name in ("price", "copy", "sizes", "lengths", "text")}
    assert set(document["paths"]) == calls | {"/healthz", "/readyz", "/openapi.json"}
    assert document["security"] == [] and "securitySchemes" not in document["components"]
    assert "hidden" not in json.dumps(document) and "Job" not in json.dumps(document)

    copy, lengths, price, sizes, text = (document["paths"][path]["post"] for path in sorted(calls))
    assert (price["summary"], price["description"]) == ("Price a line.", 'With "its" parts.')
    assert (price["operationId"], price["tags"]) == ("shop.price", ["shop"])
    assert price["requestBody"]["required"] and not sizes["requestBody"]["required"]
    assert body_of(price)["properties"]["line"] == result_of(copy) == named("Line")
    assert body_of(text)["properties"]["line"] == named("Line-2")
    assert result_of(text) == named("Error-2")
    schemas = document["components"]["schemas"]
    assert schemas["Line"]["properties"]["parts"]["items"] == named("Line")
    assert list(schemas["Line-2"]["properties"]) == ["text"]
    assert (body_of(lengths)["items"]["type"], result_of(lengths)["type"]) == ("string", "integer")
    assert result_of(sizes) == {"type": "array", "items": named("Size")}
    for media_type in (LINES, EVENTS):
        item, _ = sizes["responses"]["200"]["content"][media_type]["schema"]["anyOf"]
        assert item["properties"]["item"] == named("Size")
        assert media_type not in price["responses"]["200"]["content"]

    write_code(folder, "def fresh(a: int): ...")
    (folder / "tokens").write_text("reader\n")
    allow = ["tasks.*", "job.list", "*.status", "event.subscribe"]
    listener = {"endpoint": http.url, "allow": allow, "auth": "token", "token_file": "tokens"}
    assert http.pool.reload(listen=[listener]) == []
    assert http.get("/openapi.json").refusal == (401, "denied")
    http.headers = bearer("reader")
    document = describe(http)
    assert set(document["paths"]) - {"/healthz", "/readyz", "/openapi.json"} == {
        *("/call/tasks.fresh", "/call/job.list", "/jobs", "/metrics", "/events")
    }
    assert set(document["paths"]["/jobs"]) == {"parameters", "get"}
    assert document["security"] == [{"token": []}] and "Line" not in json.dumps(document)


def test_c_methods_and_commands_have_open_schemas(gateway):
    http = gateway(pools={"c": {"modules": ["test"]}, "shell": {"exec": {"day": "date"}}})
    paths = describe(http)["paths"]
    for method in ("test.echo", "day", "event.fire"):
        operation = paths[f"/call/{method}"]["post"]
        assert (body_of(operation), result_of(operation)) == (named("Arguments"), {})
    assert body_of(paths["/call/test.batch"]["post"])["maxItems"] == 1
    assert not {"/call/pool.stop", "/call/pool.cancel", "/call/event.subscribe"} & set(paths)


ODD_NAMES = ["getJob", "a/b {c}?", 'é"\\', ".."]


def test_any_name_has_a_path_that_reaches_it_and_a_large_document_is_whole(gateway, folder):
    source = f"{SHOP}\nfor name in {ODD_NAMES} + [f'many.m{{n}}' for n in range(500)]:\n"
    source += "    app.method(name)(copy if name[0] == 'm' else lambda name=name: name)"
    http = python_gateway(gateway, folder, source, max_message="64K")
    document = describe(http)
    odd = [path for path in document["paths"] if "%" in path or path == "/call/getJob"]
    assert sorted(http.post(path, []).result for path in odd) == sorted(ODD_NAMES)
    assert "operationId" not in document["paths"]["/call/getJob"]["post"]
    assert result_of(document["paths"]["/call/many.m499"]["post"]) == named("Line")


def run_schemathesis(http, folder, checks, *options):
    program = virtual_environment("schemathesis") / "bin/schemathesis"
    (folder / "schemathesis.toml").write_text(SETTINGS)
    command = [
        *(program, "run", f"{http.url}/openapi.json", "--header", "Authorization: Bearer tester"),
        *("--checks", ",".join(checks), "--generation-deterministic", "--no-color"),
        *("--suppress-health-check", "all", "--request-timeout", "20", *options),
    ]
    subprocess.run(command, cwd=folder, env={"NO_PROXY": "*"}, check=True, timeout=600)


@pytest.mark.timeout(900)  # the first run installs it
def test_the_gateway_does_what_its_description_says(folder, gateway):
    (folder / "token").write_text("tester\n")
    http = gateway({"auth": "token", "token_file": "token"})
    http.headers = bearer("tester")
    run_schemathesis(
        *(http, folder, [*CHECKS, "negative_data_rejection"]),
        *("--phases", "examples,coverage,fuzzing", "--max-examples", "10"),
        # A stream of events has no end, and the other methods do as they are told.
        *("--exclude-path-regex", r"^/events|^/call/(?!test\.echo$)"),
    )
    assert http.metrics()['mwpool_requests_total{pool="default",method="test.echo",code="ok"}'] > 0
    assert not http.pool.incidents()


def serve_models(gateway, folder):
    (folder / "token").write_text("tester\n")
    listener = {"auth": "token", "token_file": "token", "allow": ["shop.*", "job.*", "pool.status"]}
    python = str(virtual_environment("values") / "bin/python")
    http = python_gateway(gateway, folder, SHOP + MODELS, listener, interpreter=python)
    http.headers = bearer("tester")
    return http


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_methods_take_and_give_what_their_schemas_say(folder, gateway):
    http = serve_models(gateway, folder)
    run_schemathesis(
        *(http, folder, [*CHECKS, "positive_data_acceptance"]),
        *("--mode", "positive", "--phases", "fuzzing", "--max-examples", "30"),
        *("--include-path-regex", "^/call/shop"),
    )
    for method in ("price", "copy", "sizes", "lengths", "text", "adopt", "bill"):
        series = f'mwpool_requests_total{{pool="default",method="shop.{method}",code="ok"}}'
        assert http.metrics()[series] > 0


GENERATED = """
import sys, uuid
from shop import AuthenticatedClient
from shop.api.shop import shop_adopt, shop_copy, shop_lengths, shop_sizes
from shop.models import Cat, Home, Line, ShopAdoptBody, ShopCopyBody, Size

client = AuthenticatedClient(sys.argv[1], "tester", httpx_args={"trust_env": False})
line = Line(Size.SMALL, uuid.uuid4(), [Line(Size.LARGE, uuid.uuid4(), [])])
assert shop_copy.sync(client=client, body=ShopCopyBody(line)).result == line
home = Home(Cat("cat", "Tom"))
assert shop_adopt.sync(client=client, body=ShopAdoptBody(home)).result == home
assert shop_sizes.sync(client=client).result == [Size.SMALL, Size.LARGE]
assert shop_lengths.sync(client=client, body=["four"]).result == 4
refusal = shop_adopt.sync(client=client, body=ShopAdoptBody(Home(Cat("cat", "x" * 10))))
assert refusal.error.code == "bad_request"
"""


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_it_is_valid_and_a_client_that_is_generated_from_it_works(folder, gateway):
    tools = virtual_environment("openapi") / "bin"
    http = serve_models(gateway, folder)
    (folder / "openapi.json").write_text(json.dumps(describe(http)))
    (folder / "open.json").write_text(json.dumps(describe(gateway())))
    generate = "generate --path openapi.json --meta none --output-path shop"
    for command in (
        ["openapi-spec-validator", "openapi.json", "open.json"],
        ["openapi-python-client", *generate.split()],
        ["python", "-c", GENERATED, http.url],
    ):
        subprocess.run(command, cwd=folder, env={"PATH": str(tools)}, check=True, timeout=300)
