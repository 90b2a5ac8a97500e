import pytest

import tercet
from tercet.config.composition import compose_config, list_choices
from tercet.data.downloads import read_manifest
from tercet.data.loading import load_graph
from tercet.data.settings import DataSettings
from tercet.graph.inspection import inspect_graph
from tests.support import get_benchmark_config

# Entities, relations, and the facts in train, valid and test.
COUNTS = {
    "fb13": (75_043, 13, 316_232, 5_908, 23_733),
    "wn11": (38_588, 11, 112_581, 2_609, 10_544),
    "wn18": (40_943, 18, 141_442, 5_000, 5_000),
    "fb122": (9_738, 122, 91_638, 9_595, 11_243),
    "fb15k": (14_951, 1_345, 483_142, 50_000, 59_071),
    "fb15k-237": (14_541, 237, 272_115, 17_535, 20_466),
    "wn18rr": (40_943, 11, 86_835, 3_034, 3_134),
    "wn18-sparse": (40_943, 18, 141_442, 3_624, 3_590),
    "wn18rr-sparse": (40_943, 11, 86_835, 1_609, 1_661),
    "fb15k-237-sparse": (14_541, 237, 272_115, 10_671, 12_454),
    "family": (3_007, 12, 23_483, 2_038, 2_835),
    "umls": (135, 46, 5_327, 569, 633),
    "kinship": (104, 25, 8_487, 1_099, 1_100),
    "wn18-neurallp": (40_943, 18, 141_442, 5_000, 5_000),
    "nations": (14, 55, 1_592, 199, 201),
    "countries-s1": (271, 2, 1_111, 24, 24),
    "countries-s2": (271, 2, 1_063, 24, 24),
    "countries-s3": (271, 2, 985, 24, 24),
    "wn18rr_v1": (2_746, 9, 5_410, 630, 638),
    "wn18rr_v1_ind": (922, 8, 1_618, 185, 188),
    "wn18rr_v2": (6_954, 10, 15_262, 1_838, 1_868),
    "wn18rr_v2_ind": (2_757, 10, 4_011, 411, 441),
    "fb237_v1": (1_594, 180, 4_245, 489, 492),
    "fb237_v1_ind": (1_093, 142, 1_993, 206, 205),
    "fb237_v2": (2_608, 200, 9_739, 1_166, 1_180),
    "fb237_v2_ind": (1_660, 172, 4_145, 469, 478),
}
NEGATIVE_COUNTS = {"fb13": (5_908, 23_733), "wn11": (2_609, 10_544), "wn18": (50_000, 50_000)}
TEST_PART_COUNTS = {
    "wn18": {"test-I": 1_394, "test-II": 3_606},
    "fb122": {"test-I": 5_057, "test-II": 6_186},
}


def test_every_benchmark_has_counts_and_downloads():
    assert set(list_choices("data")) == {
        *COUNTS,
        "nyt",
        "nyt-zero-shot",
        "search17",
        "search17-vectors",
        "demo",
        "folder",
        "clicks",
    }
    used_files = set()
    for name in (*COUNTS, "search17-vectors", "nyt"):
        for entry in compose_config([f"data={name}"])["data"]["files"].values():
            used_files |= {
                file.partition("#")[0] for file in ([entry] if isinstance(entry, str) else entry)
            }
    assert used_files <= set(read_manifest())
    assert all(file.startswith("nyt/nyt-freebase") for file in read_manifest().keys() - used_files)


@pytest.mark.parametrize("name", COUNTS)
def test_benchmark_matches_published_counts(name):
    graph = load_graph(DataSettings.parse(get_benchmark_config(name)), descriptions=True)
    parts = graph.entities, graph.relations, graph.train, graph.valid, graph.test
    assert tuple(map(len, parts)) == COUNTS[name]
    assert (len(graph.valid_negatives), len(graph.test_negatives)) == NEGATIVE_COUNTS.get(
        name, (0, 0)
    )
    assert {part: len(facts) for part, facts in graph.test_parts.items()} == TEST_PART_COUNTS.get(
        name, {}
    )
    assert graph.descriptions is None or all(graph.descriptions)
    assert not graph.notes


def test_inspect_graph_reports_known_defects_of_wn18rr():
    report = inspect_graph(load_graph(DataSettings.parse(get_benchmark_config("wn18rr"))))["test"]
    assert (report["facts_with_unseen_entities"], report["facts_in_train"]) == (210, 0)
    assert round(report["facts_reversed_in_train"] / 3_134, 2) == 0.35


def test_frequency_model_reaches_known_accuracy_on_fb13(tmp_path):
    get_benchmark_config("fb13")  # skips the test if the data is missing
    run = tercet.train("fb13", "frequency", output=tmp_path, tasks=["classify"])
    assert run.metrics["test/accuracy"] == pytest.approx(0.856, abs=0.002)
