"""Pickle the values that cross between an executor and its workers."""

from __future__ import annotations

from typing import Any

import cloudpickle

from . import errors
from .parcel import PROTOCOL, Draft


class Pickler(cloudpickle.CloudPickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        if issubclass(type(value), BaseException):
            return errors.reduce(value)
        return super().reducer_override(value)


def draft(value: object) -> Draft:
    draft = Draft()
    Pickler(draft, PROTOCOL, buffer_callback=draft.is_in_band).dump(value)
    return draft
