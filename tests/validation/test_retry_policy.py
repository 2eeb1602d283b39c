from dataclasses import replace

import pytest

from conjucheck.samplers.protocol import SamplerConfig
from conjucheck.validation.retry_policy import Retry, RetryPolicy, RetryReason

CONFIG = SamplerConfig(seed=0, draws=600)
POLICY = RetryPolicy(target_ess=240, max_growth_factor=6)
ALL_SYMPTOMS = {"has_divergences": True, "needs_low_rank": True, "insufficient_ess": 80}


def test_plan_retry_returns_none_when_no_adjustment_applies():
    assert POLICY.plan_retry(CONFIG) is None
    config = replace(CONFIG, target_accept=0.99, low_rank=True)
    assert POLICY.plan_retry(config, has_divergences=True, needs_low_rank=True) is None


def test_plan_retry_applies_one_adjustment_at_a_time_in_priority_order():
    config, history = CONFIG, []
    for _ in range(4):
        config = POLICY.plan_retry(config, **ALL_SYMPTOMS).config
        history.append((config.target_accept, config.low_rank, config.draws))
    assert history == [
        (0.95, False, 600),
        (0.99, False, 600),
        (0.99, True, 600),
        (0.99, True, 1800),
    ]


def test_plan_retry_combines_adjustments_when_enabled():
    retry = replace(POLICY, combines_adjustments=True).plan_retry(CONFIG, **ALL_SYMPTOMS)
    expected_config = replace(CONFIG, target_accept=0.95, low_rank=True, draws=1800)
    assert retry == Retry(expected_config, RetryReason.DIVERGENCES)


@pytest.mark.parametrize(("ess", "expected_draw_count"), [(1, 3600), (60, 2400), (500, 1200)])
def test_plan_retry_bounds_the_growth_factor(ess, expected_draw_count):
    assert POLICY.plan_retry(CONFIG, insufficient_ess=ess).config.draws == expected_draw_count
