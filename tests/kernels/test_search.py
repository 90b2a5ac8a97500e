"""Key lookups, rank counts and top-k selection, against brute force."""

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tercet.kernels import bloom_filter, keys, ranks

pytestmark = pytest.mark.usefixtures("on_device")
reuse_fixtures = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
seeds = st.integers(0, 2**30)


def assert_masks_known_keys(sorted_keys, base_keys, candidates):
    scores = torch.zeros(len(base_keys), candidates.shape[1])
    scores = keys.mask_known_positives(scores, sorted_keys, base_keys, candidates)
    rows_per_pool = len(base_keys) // len(candidates)
    query_keys = base_keys.unsqueeze(1) + candidates.repeat_interleave(rows_per_pool, dim=0)
    assert torch.equal(scores == keys.MASKED_SCORE, torch.isin(query_keys, sorted_keys))


@reuse_fixtures
@given(seeds, st.sampled_from([1, 2, 6]), st.integers(1, 70) | st.just(5000), st.integers(1, 400))
def test_mask_known_positives_matches_isin(seed, pool_count, candidate_count, key_count):
    torch.manual_seed(seed)
    sorted_keys, base_keys = torch.randint(300, (key_count,)).unique(), torch.randint(6, (6,)) * 50
    candidates = torch.randint(50, (pool_count, candidate_count)).sort().values
    assert_masks_known_keys(sorted_keys, base_keys, candidates)


def test_mask_known_positives_matches_isin_with_many_keys():
    torch.manual_seed(0)
    sorted_keys, base_keys = torch.randint(200_000, (60_000,)).unique(), torch.arange(41) * 5000
    assert_masks_known_keys(sorted_keys, base_keys, torch.randint(5000, (1, 300)).sort().values)


@reuse_fixtures
@given(seeds, st.integers(1, 30), st.integers(1, 3000))
def test_find_known_pairs_matches_isin(seed, candidate_count, key_count):
    torch.manual_seed(seed)
    sorted_keys = torch.randint(4000, (key_count,)).unique().cpu()
    base_keys, candidates = (
        torch.arange(41).cpu() * 100,
        torch.randint(100, (candidate_count,)).cpu(),
    )
    words = bloom_filter.get_filter(sorted_keys)
    actual = bloom_filter.find_known_pairs(
        sorted_keys.numpy(), words, base_keys.numpy(), candidates.numpy()
    )
    assert actual.tolist() == torch.isin(base_keys.unsqueeze(1) + candidates, sorted_keys).tolist()


@reuse_fixtures
@given(st.lists(st.tuples(st.integers(0, 20), st.integers(0, 4)), min_size=1))
def test_expand_ranges_lists_each_value_with_its_range_index(ranges):
    starts, sizes = torch.tensor(ranges).unbind(1)
    actual = torch.stack(keys.expand_ranges(starts, starts + sizes), dim=1).tolist()
    assert actual == [
        [index, value]
        for index, (start, size) in enumerate(ranges)
        for value in range(start, start + size)
    ]


@pytest.mark.parametrize("entity_count", [1, 50, 7001])
def test_count_competing_scores_matches_direct_comparison(entity_count):
    torch.manual_seed(0)
    scores = torch.randint(9, (4, entity_count)).float()
    is_known = torch.rand(4, entity_count) < torch.tensor([[0], [0.1], [0.5], [1]])
    is_known[:, 0], scores[3, -1] = True, torch.inf
    known_pairs = is_known.nonzero()
    query_pairs = known_pairs[:: max(1, len(known_pairs) // 12)]
    counts = ranks.count_competing_scores(
        scores, *query_pairs.T.contiguous(), *known_pairs.T.contiguous()
    )
    for (row, answer), actual in zip(query_pairs, counts.tolist(), strict=True):
        answer_score, raw, filtered = scores[row, answer], scores[row], scores[row][~is_known[row]]
        assert dict(enumerate(actual)) == {
            ranks.RAW_BETTER: (raw > answer_score).sum(),
            ranks.RAW_TIED: (raw == answer_score).sum() - 1,
            ranks.BETTER: (filtered > answer_score).sum(),
            ranks.TIED: (filtered == answer_score).sum(),
            ranks.NOT_FINITE: raw.isinf().sum(),
        }


@reuse_fixtures
@given(seeds, st.integers(1, 600), st.integers(1, 30))
def test_find_top_candidates_matches_stable_sort_and_propagates_nan(seed, entity_count, count):
    torch.manual_seed(seed)
    scores, count = torch.randint(40, (3, entity_count)).float(), min(count, entity_count)
    top_scores, columns = ranks.find_top_candidates(scores, count)
    for row, row_scores in enumerate(scores.tolist()):
        expected = sorted(range(entity_count), key=row_scores.__getitem__, reverse=True)[:count]
        assert columns[row].tolist() == expected
        assert top_scores[row].tolist() == [row_scores[column] for column in expected]
    scores[1, entity_count // 2] = torch.nan
    top_scores, _ = ranks.find_top_candidates(scores, count)
    assert top_scores[1].isnan().any()
