"""What a run of causal-ppo keeps beside its policy."""

from pathlib import Path

from whyrl.agents.causal_ppo.agent import CausalPPO
from whyrl.causal.world_model.diagnostics import report_on_model
from whyrl.core.protocols import Agent
from whyrl.runs.files import write_json
from whyrl.runs.folder import RunFolder


def save_model(agent: Agent, folder: RunFolder) -> None:
    """The graph is the one that the model follows, so it has the undecided edges too."""
    if isinstance(agent, CausalPPO) and agent.discovered_at:
        model, settings = agent.model, agent.model.settings
        about = {
            "steps": agent.discovered_at,
            "test": settings.discovery_test,
            "threshold": settings.threshold,
        }
        folder.causal.write_model(model)
        folder.causal.write_graph(model.schema, agent.evidence, agent.evidence.possible, about)


def describe_model(agent: Agent, folder: RunFolder, *, env: str) -> None:
    if isinstance(agent, CausalPPO) and agent.discovered_at:
        title = f"What causes what in {Path(env).name}, from {agent.discovered_at:,} steps"
        folder.causal.draw(agent.model.schema, agent.evidence, title=title)
        learned, held_out = agent.real_transitions()
        if len(held_out.block):
            write_json(folder.causal.model_report, report_on_model(agent.model, learned, held_out))
