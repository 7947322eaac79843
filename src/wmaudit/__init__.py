"""Find out whether planning against a world model picks things that are worse in reality."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from wmaudit.agents.forms import MPC, Batched, Decision, Policy
    from wmaudit.audits.agent.audit import audit_agent
    from wmaudit.audits.agent.fix import fix
    from wmaudit.audits.compare.audit import compare
    from wmaudit.audits.planner.audit import audit_planner
    from wmaudit.audits.policies.audit import audit_policies
    from wmaudit.audits.scores.audit import audit_scores
    from wmaudit.core.errors import InputError, UserCodeError
    from wmaudit.core.findings import Finding
    from wmaudit.data.log import Log
    from wmaudit.deploying import load_agent
    from wmaudit.gate.rules import assert_passes
    from wmaudit.mdp.gap.audit import audit_mdp
    from wmaudit.mdp.horizon import safe_horizon
    from wmaudit.mdp.logs.audit import audit_logs
    from wmaudit.models.scorers import PlanScorer
    from wmaudit.replays import replay
    from wmaudit.report.report import Report

__all__ = [
    "MPC",
    "Batched",
    "Decision",
    "Finding",
    "InputError",
    "Log",
    "PlanScorer",
    "Policy",
    "Report",
    "UserCodeError",
    "assert_passes",
    "audit_agent",
    "audit_logs",
    "audit_mdp",
    "audit_planner",
    "audit_policies",
    "audit_scores",
    "compare",
    "fix",
    "load_agent",
    "replay",
    "safe_horizon",
]

# Names load on first use, so that `wmaudit --help` does not wait for NumPy and SciPy.
_HOMES = {
    "Batched": "agents.forms",
    "Decision": "agents.forms",
    "Finding": "core.findings",
    "InputError": "core.errors",
    "Log": "data.log",
    "MPC": "agents.forms",
    "PlanScorer": "models.scorers",
    "Policy": "agents.forms",
    "Report": "report.report",
    "UserCodeError": "core.errors",
    "assert_passes": "gate.rules",
    "audit_agent": "audits.agent.audit",
    "audit_logs": "mdp.logs.audit",
    "audit_mdp": "mdp.gap.audit",
    "audit_planner": "audits.planner.audit",
    "audit_policies": "audits.policies.audit",
    "audit_scores": "audits.scores.audit",
    "compare": "audits.compare.audit",
    "fix": "audits.agent.fix",
    "load_agent": "deploying",
    "replay": "replays",
    "safe_horizon": "mdp.horizon",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("wmaudit")
    if name not in _HOMES:
        raise AttributeError(f"module 'wmaudit' has no attribute {name!r}")
    # Kept, since an agent may ask for `Decision` at every step.
    return globals().setdefault(name, getattr(import_module(f"wmaudit.{_HOMES[name]}"), name))


def __dir__() -> list[str]:
    return __all__
