"""What users' programs are built against. A release may add to these lists and change nothing."""

import os
import subprocess
import sys

import pytest
from harness import BUILD, ROOT, SANITIZED, compile_module

SHARED = """
    answer_attempts answer_code answer_copy answer_data answer_error_bytes answer_free
    answer_incident answer_is_item answer_message answer_request answer_result answer_result_bytes
    answer_started answer_status
    answer_traceback answer_type code_name event_copy event_data event_data_bytes event_free
    event_missed event_tag json_from_msgpack json_from_object json_last_error json_to_msgpack
    json_to_object
    """
CLIENT = """
    client_attach client_call client_cancel client_close client_close_stream client_confirm
    client_error client_events client_fd client_fire client_flush client_next_event
    client_next_item client_notify client_open client_pause_stream client_start client_step
    client_stream client_subscribe client_timeout client_unsubscribe
    """
WORKER = """
    add_method add_resource args array bool boot_error bytes call call_cancel call_start cancelled
    context describe double encoded fail fail_with fire hold info int is_utf8 last_error log loop
    map member next_event on_cancel params params_bytes pass_on poll progress resource retire return
    setting string subscribe text throttled unsubscribe
    batch_member batch_size has_room on_room stream_close stream_next stream_start yield
    """

# Each numbered from 0.
ENUMS = [
    """OK BAD_REQUEST TOO_LARGE NOT_FOUND DENIED OVERLOADED UNAVAILABLE QUARANTINED DEADLOCK TIMEOUT
    CANCELLED WEDGED CRASHED WORKER_LOST HANDLER DISCONNECTED""",
    """TYPE_ANY TYPE_BOOL TYPE_INT TYPE_INT64 TYPE_UINT64 TYPE_DOUBLE TYPE_TEXT TYPE_BYTES
    TYPE_ARRAY TYPE_MAP TYPE_REST""",
    "LOG_DEBUG LOG_INFO LOG_WARNING LOG_ERROR",
]
NUMBERS = {"JSON_PRETTY": 1, "JSON_COMPACT": 2, "MISSED_UNKNOWN": "UINT64_MAX"}

# A new member goes past the struct's old size: an old program leaves junk in its padding.
STRUCTS = {
    "method": """void *name, *handler, *doc, *context; bool deferred, idempotent;
        uint32_t max_in_flight; int64_t timeout_ms, stall_timeout_ms, kill_on_cancel_ms""",
    "resource": "void *name, *open, *close, *context; bool shared",
    "module": """size_t size, method_size, resource_size;
        void *methods, *resources, *load, *draining, *drained""",
    "info": """void *id, *method; unsigned attempt; int64_t waited_ns, deadline_ns;
        msgpack_object meta; void *job""",
    "failure": """size_t size; int code; bool not_started; void *message, *type, *traceback;
        msgpack_object data""",
    "description": """size_t size; void *label; int64_t timeout_ms; bool idempotent, not_idempotent;
        uint32_t max_in_flight; void *error_reply; size_t error_reply_size""",
    "call_options": "size_t size; int64_t timeout_ms; msgpack_object meta",
    "client_options": """size_t size; uint32_t timeout_ms; bool fail_fast;
        size_t max_message, max_pending, max_pending_size, max_event_size;
        void *curve_server_key, *curve_secret_key""",
    "client_call_options": "size_t size; uint32_t timeout_ms; void *meta",
    "arg": "void *name, *variable; int type; bool optional",
    "json_error": "char message[256]",
}
NEVER_GROW = ("arg", "json_error")

CLIENT_METHODS = "call close endpoint fire flush job notify options stream submit subscribe"
PYTHON = {
    "mwpool": """App AsyncClient AsyncJob AsyncStream AsyncSubscription Client Error Event Ext
        HandlerError Job JobStatus ProcessPoolExecutor Request Resource Stream Subscription
        Throttled acall astream call config describe fire options progress request retire stream
        subscribe testing""",
    "mwpool.ProcessPoolExecutor": "kill kill_workers map options shutdown submit terminate_workers",
    "mwpool.App()": "around close method resource",
    "mwpool.Client": CLIENT_METHODS,
    "mwpool.AsyncClient": CLIENT_METHODS,
    "mwpool.Stream": "close",
    "mwpool.AsyncStream": "aclose close",
    "mwpool.Subscription": "close next",
    "mwpool.AsyncSubscription": "close next",
    "mwpool.Client('unix:a').job('')": "cancel get id result retry wait",
    "mwpool.AsyncClient('unix:a').job('')": "cancel get id result retry wait",
    "mwpool.JobStatus(*range(11))": """attempts due ended error id method progress result started
        state submitted""",
    "mwpool.Error('', '')": """attempts code data incident message request stack started status
        traceback type""",
    "mwpool.HandlerError('')": "data message status type",
    "mwpool.Event('', None)": "UNKNOWN data missed tag",
    "mwpool.Ext(0, b'')": "code data",
    "mwpool.App().resource(dict)": "",
    "mwpool.request()": "attempt cancelled deadline id job meta method waited",
    "mwpool.options()": "acall astream call stream",
}


@pytest.mark.parametrize(
    ("binary", "names"),
    [
        (".libs/libmwpool.so", CLIENT),
        ("mwpool-template", WORKER),
        ("python/mwpool/_worker/_native.so", WORKER),
    ],
    ids=["library", "template", "python"],
)
def test_the_exported_functions(binary, names):
    listed = subprocess.check_output(
        ["nm", "-D", "--defined-only", "-j", BUILD / binary], text=True
    )
    for_services = ("mw_service_", "mw_connection_", "mw_program_")
    exported = {name for name in listed.split() if not name.startswith(for_services)}
    if names == WORKER or SANITIZED:  # these also export what their loader needs
        exported = {name for name in exported if name.startswith("mw_")}
    assert exported == {f"mw_{name}" for name in (SHARED + names).split()}


def layout_claims(name):
    ours, frozen = f"struct mw_{name}", f"struct frozen_{name}"
    if name in NEVER_GROW:
        yield f"sizeof({ours}) == sizeof({frozen})"
    for declarator in STRUCTS[name].replace(";", ",").split(","):
        member = declarator.split()[-1].lstrip("*").partition("[")[0]
        yield f"offsetof({ours}, {member}) == offsetof({frozen}, {member})"
        yield f"sizeof((({ours} *)0)->{member}) == sizeof((({frozen} *)0)->{member})"


def test_the_numbers_and_layouts(folder):
    numbers = NUMBERS | {name: n for enum in ENUMS for n, name in enumerate(enum.split())}
    claims = [f"MW_{name} == {number}" for name, number in numbers.items()]
    claims += [claim for name in STRUCTS for claim in layout_claims(name)]
    lines = [f"#include <mwpool/{name}.h>" for name in ("client", "json", "worker")]
    lines += [f"struct frozen_{name} {{ {members}; }};" for name, members in STRUCTS.items()]
    lines += [f'_Static_assert({claim}, "{claim}");' for claim in claims]
    compile_module("\n".join(lines) + "\n", folder / "frozen.so", "-std=c11", "-pedantic-errors")


def test_the_python_names():
    script = """if True:
        import mwpool.testing, sys
        for each in map(eval, sys.argv[1:]):
            print(*sorted({name for name in dir(each) if name[0] != "_"} - set(dir(Exception))))
        print(*mwpool.testing.__all__)
        """
    env = os.environ | {"PYTHONPATH": str(ROOT / "src/python")}
    listed = subprocess.check_output([sys.executable, "-Bc", script, *PYTHON], env=env, text=True)
    expected = [*PYTHON.values(), "fixture serve"]
    assert [line.split() for line in listed.splitlines()] == [names.split() for names in expected]
