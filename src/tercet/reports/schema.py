"""The parts of results.json that reports read, with validation."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from tercet.common.errors import TercetError
from tercet.reports.text import escape_unprintable

_MAX_FORMAT = 1
Metrics = dict[str, FiniteFloat | None]


class OverallMetrics(BaseModel):
    metrics: Metrics


class RunMetrics(OverallMetrics):
    per_relation: dict[str, Metrics] = {}


class RuleMetrics(BaseModel):
    rule: str
    weight: FiniteFloat | None = None
    confidence: FiniteFloat | None = None
    support: FiniteFloat | None = None
    pca_confidence: FiniteFloat | None = None
    head_coverage: FiniteFloat | None = None


class RuleCount(BaseModel):
    count: int


class RuleListing(RuleCount):
    best: list[RuleMetrics]


class Provenance(BaseModel):
    data_hashes: dict[str, str] = Field(min_length=1)
    commit: str | None = None
    hardware: dict[str, Any] = {}


class RunSummary(BaseModel):
    """The small sections, which are kept in memory for every run."""

    format: int = Field(le=_MAX_FORMAT)
    config: dict[str, Any]
    protocol: dict[str, Any]
    provenance: Provenance
    metrics: Metrics
    cost: Metrics = {}
    baseline: OverallMetrics | None = None
    rules: RuleCount | None = None


class RunDetails(RunMetrics):
    """The large sections, which are loaded only for the runs that charts show."""

    baseline: RunMetrics | None = None
    history: list[Metrics] = []
    rules: RuleListing | None = None


def parse_results[Schema: BaseModel](schema: type[Schema], path: Path) -> Schema:
    try:
        return schema.model_validate_json(path.read_text("utf-8-sig"))
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", "it is not UTF-8")
    except ValidationError as error:
        first_error = error.errors()[0]
        location = ".".join(map(str, first_error["loc"]))
        reason = f"{location}: {first_error['msg']}" if location else first_error["msg"]
        if first_error["type"] == "less_than_equal":
            reason = f"a later version of Tercet wrote it (format={first_error['input']})"
    raise TercetError(escape_unprintable(f"Cannot read {path}: {reason}."))
