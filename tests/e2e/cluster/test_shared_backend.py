"""The tests of limits, the cache, memos and idempotency again, with the one gateway replaced by
two nodes that share a Valkey and take the connections in turn."""

# ruff: noqa: F401
import pytest
from harness.valkey import Fleet
from test_cache import (
    cached,
    test_a_follower_takes_over_from_its_leader,
    test_a_hit_under_an_idempotency_key_is_repeated,
    test_a_hundred_identical_calls_make_one_request,
    test_a_stale_answer_goes_before_the_fallback_but_hides_no_mistake,
    test_followers_ask_side_by_side_if_the_answer_cannot_be_shared,
    test_hits_do_not_extend_an_entrys_life,
    test_no_cache_refreshes_the_entry,
    test_one_tenant_cannot_evict_another,
    test_only_new_inputs_are_embedded,
)
from test_cache_isolation import (
    gateway,
    test_a_memo_expires_and_is_invalidated,
    test_a_memo_stays_in_its_scope,
    test_a_memo_that_cannot_be_kept_is_refused,
    test_an_answer_begun_before_an_invalidation_is_not_stored,
    test_invalidation_reaches_what_it_names_and_the_key_allows,
)
from test_idempotency import (
    serve_on_workers,
    test_a_key_belongs_to_one_body_and_one_caller,
    test_a_success_is_repeated_at_no_cost,
    test_calls_on_any_worker_join_the_one_in_flight,
    test_one_follower_takes_over_from_a_leader,
)
from test_quotas import (
    away_from_midnight,
    limited,
    test_each_user_of_each_tenant_has_its_own_limit,
    test_limits_judge_a_request_as_it_is_once_packed,
    test_limits_judge_only_the_inputs_that_the_cache_lacks,
    test_max_concurrency_is_exact_across_workers_and_reloads,
    test_one_call_after_another_never_counts_as_two_at_once,
    test_requests_per_minute_is_exact_across_workers,
)


@pytest.fixture
def start_gateway(start_gateway, valkey):
    def start(config, *arguments):
        nodes = [valkey.start_node(start_gateway, config, *arguments) for _ in range(2)]
        return Fleet(nodes, valkey.cluster)

    return start
