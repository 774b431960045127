"""Accounts in SQLite, through SQLAlchemy: a connection for each worker, a transaction for each
request. The database is $BANK_URL, or bank.db in the pool's directory.

    mwpool serve --python bank.py
    mwpool call account.open savings 100
    mwpool call account.open rent 0
    mwpool call account.transfer source=savings target=rent amount=30
"""

import os
from collections.abc import Iterator

import mwpool
import sqlalchemy as sql
from sqlalchemy.engine import Connection
from sqlalchemy.exc import IntegrityError

app = mwpool.App()

URL = os.environ.get("BANK_URL", "sqlite:///bank.db")
schema = sql.MetaData()
accounts = sql.Table(
    "accounts",
    schema,
    sql.Column("name", sql.String, primary_key=True),
    sql.Column("balance", sql.Integer, nullable=False),
)


@app.resource(shared=True)
def tables() -> None:
    """Runs once, before the fork, and leaves no connection open across it."""
    engine = sql.create_engine(URL, future=True)
    schema.create_all(engine)
    engine.dispose()


@app.resource
def db() -> Iterator[Connection]:
    engine = sql.create_engine(URL, future=True)
    with engine.connect() as connection:
        yield connection
    engine.dispose()


@app.around
def transaction() -> Iterator[None]:
    """Commits before the answer is sent, or rolls back if the handler raises."""
    with db().begin():
        yield


@app.method("account.open")
def open_account(name: str, balance: int = 0) -> None:
    """Opens an account."""
    _check_amount(balance)
    try:
        db().execute(accounts.insert().values(name=name, balance=balance))
    except IntegrityError:
        raise mwpool.HandlerError("AccountExists", f"{name} is already open") from None


@app.method("account.balance", timeout=10, idempotent=True)
def balance_of(name: str) -> int:
    """What an account holds."""
    balance = db().scalar(sql.select(accounts.c.balance).where(accounts.c.name == name))
    if balance is None:
        raise mwpool.HandlerError("NoSuchAccount", f"there is no account {name}")
    return int(balance)


@app.method("account.transfer", timeout=10)
def transfer(source: str, target: str, amount: int) -> int:
    """Moves money, and returns what is left in the source."""
    _check_amount(amount)
    left = _add(source, -amount)
    if left < 0:
        raise mwpool.HandlerError("InsufficientFunds", f"{source} is short", {"missing": -left})
    _add(target, amount)
    return balance_of(source)


def _add(name: str, amount: int) -> int:
    update = accounts.update().where(accounts.c.name == name)
    db().execute(update.values(balance=accounts.c.balance + amount))
    return balance_of(name)


def _check_amount(amount: object) -> None:
    if not isinstance(amount, int) or amount < 0:
        raise mwpool.HandlerError("BadAmount", f"{amount!r} is not a whole amount of 0 or more")
