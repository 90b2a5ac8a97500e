import pytest

from tercet.rules.reading import read_rules
from tests.rules.support import ENTITY_NAMES, RELATION_NAMES


@pytest.fixture(scope="module")
def read_content(tmp_path_factory):
    """A function that writes text or bytes to the file my.rules, and returns its RuleFile."""
    path = tmp_path_factory.mktemp("rules") / "my.rules"

    def read_content(content, entities=ENTITY_NAMES, relations=RELATION_NAMES):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_rules(path, entities, relations)

    return read_content
