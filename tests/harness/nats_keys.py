"""NATS's keys, and the accounts that an operator signs with them."""

import base64
import hashlib
import json
import os

from harness.nats import import_from_environment

OPERATOR, ACCOUNT, USER = 14 << 3, 0, 20 << 3


def make_key(role):
    nkeys = import_from_environment("nkeys")
    return nkeys.from_seed(bytearray(nkeys.encode_seed(os.urandom(32), role)))


def make_jwt(issuer, subject, **nats):
    def part(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    claims = {"iss": issuer.public_key.decode(), "sub": subject.public_key.decode(), "iat": 1}
    claims |= {"jti": hashlib.sha256(subject.public_key).hexdigest(), "nats": nats | {"version": 2}}
    head = {"typ": "JWT", "alg": "ed25519-nkey"}
    signed = b".".join(part(json.dumps(each).encode()) for each in (head, claims))
    return (signed + b"." + part(issuer.sign(signed))).decode()


def make_account(path, **account_limits):
    """Writes a user's credentials to `path`, and returns the settings of a node that admits it."""
    operator, system, account, user = map(make_key, (OPERATOR, ACCOUNT, ACCOUNT, USER))
    limits = {"subs": -1, "data": -1, "payload": -1}
    parts = {"NATS USER JWT": make_jwt(account, user, type="user", **limits)}
    parts["USER NKEY SEED"] = user.seed.decode()
    form = "-----BEGIN {0}-----\n{1}\n------END {0}------\n\n"
    path.write_text("".join(form.format(*part) for part in parts.items()))
    limits["conn"] = -1
    accounts = {
        key.public_key.decode(): make_jwt(operator, key, type="account", limits=limits | more)
        for key, more in [(system, {}), (account, account_limits)]
    }
    return (
        f'operator: "{make_jwt(operator, operator, type="operator")}"\nresolver: MEMORY\n'
        f"system_account: {system.public_key.decode()}\nresolver_preload: {json.dumps(accounts)}"
    )
