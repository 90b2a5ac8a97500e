"""Typed, validated groups of options."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from tercet.common.errors import TercetError


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def parse(cls, values: Mapping[str, Any], prefix: str = "") -> Self:
        """Validate `values`; an error names each invalid option as `prefix` plus its path."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            messages = (
                f"{prefix}{'.'.join(map(str, detail['loc']))}={detail['input']!r}: {detail['msg']}."
                for detail in error.errors()
            )
            raise TercetError("\n".join(messages)) from None
