"""The generated gate, on real incidents. `rubyperf check` itself judges the text."""

import tomllib

import pytest

import rubyperf_analysis as rp
from rubyperf_analysis.gate.suggestion import suggest_gate
from rubyperf_analysis.outputs import prevention
from rubyperf_analysis.outputs.arguments import OutputPlace
from rubyperf_analysis.outputs.markdown import as_markdown
from tests.helpers import DATA, run


def explained(later, earlier=None):
    return rp.incident(DATA / later, before=earlier and DATA / earlier)._explanation


def gate_of(explanation, folder):
    return suggest_gate(prevention.plan_prevention(explanation), OutputPlace(folder / "postmortem.ipynb"))


def rules_of(checks):
    tables = tomllib.loads("\n".join(checks))["check"]
    return [{key: table[key] for key in ("max", "forbid", "where") if key in table} for table in tables]


def exit_status(checks, folder):
    (folder / "rubyperf.toml").write_text("\n".join(checks))
    return run("check", "--config", folder / "rubyperf.toml").exit_code


@pytest.mark.parametrize(
    ("later", "earlier", "rule"),
    [
        ("production/pg-25/during", None, "IssuesController#show.db_mean_s"),
        ("production/pg-32/during", None, "IssuesController#show.error_rate"),
        ("production/pg-01/after", "production/pg-01/before", "WorkflowsController#edit.allocations_per_request"),
        ("incidents/shop-1/after", "incidents/shop-1/before", 'forbid = ["n-plus-one"]'),
        ("incidents/shop-2/before", "incidents/shop-2/after", "OrdersController#show.db_mean_s"),
    ],
    ids=["quiet time", "errors", "earlier side", "forbidden cause", "after a fix"],
)
def test_the_same_rules_pass_in_health_and_fail_on_the_incident(tmp_path, later, earlier, rule):
    gate = gate_of(explained(later, earlier), tmp_path)
    assert rule in "".join(gate.failing)
    assert rules_of(gate.passing) == rules_of(gate.failing)
    assert exit_status(gate.passing, tmp_path) == 0
    assert [exit_status([check], tmp_path) for check in gate.failing] == [1] * len(gate.failing)


def test_no_budget_is_put_on_an_action_that_the_cause_did_not_hit():
    plan = prevention.plan_prevention(explained("production/pg-16/after", "production/pg-16/before"))
    assert {each.key.rpartition(".")[0] for each in plan.budgets} in ({""}, {"IssuesController#show"})


def test_a_rule_that_does_not_tell_the_sides_apart_is_told(tmp_path):
    gate = gate_of(explained("production/pg-25/during"), tmp_path)
    assert 'forbid = ["slow-query"]` does not pass on the quiet time' in gate.remarks[0]


@pytest.mark.parametrize(
    ("folder", "condition"), [("pg-02", "completes no request for five seconds"), ("isu-19", "`p95_s` is above")]
)
def test_a_cause_that_is_no_regression_gets_an_alert_instead(tmp_path, folder, condition):
    explanation = explained(f"production/{folder}/during")
    said = as_markdown(prevention.list_rules(explanation))
    assert "no regression of code" in said
    assert condition in said
    assert gate_of(explanation, tmp_path).failing == []


def test_with_no_healthy_time_the_cause_is_forbidden_and_nothing_is_budgeted(tmp_path):
    explanation = explained("production/isu-02/during")
    gate = gate_of(explanation, tmp_path)
    assert rules_of(gate.failing)[0] == {"forbid": ["slow-query"]}
    assert (gate.passing, exit_status(gate.failing, tmp_path)) == ([], 1)
    assert "no healthy time" in as_markdown(prevention.list_rules(explanation))


def test_text_that_holds_no_check_is_refused():
    with pytest.raises(rp.UsageError, match="holds no checks"):
        rp.try_gate("")
