"""The files that a run writes for an agent with a world model: the model, its causal graph and its errors."""

from pathlib import Path

from whyrl.agents.abilities import WorldModelLearner
from whyrl.core.protocols import Agent
from whyrl.runs.files import write_json
from whyrl.runs.folder import RunFolder


def save_world_model(agent: Agent, folder: RunFolder) -> None:
    """Write the agent's world model and causal graph, if it has them yet.

    The graph is the one that the model uses, so it includes the undecided edges.
    """
    if not (isinstance(agent, WorldModelLearner) and agent.discovered_at):
        return
    model, evidence = agent.model, agent.evidence
    metadata = {
        "steps": agent.discovered_at,
        "test": model.settings.discovery_test,
        "threshold": model.settings.threshold,
    }
    folder.causal.write_model(model)
    folder.causal.write_graph(model.schema, evidence, evidence.possible, metadata)


def write_world_model_report(agent: Agent, folder: RunFolder, *, env: str) -> None:
    """Draw the agent's causal graph and write its world model's held-out errors, if it has a model yet."""
    if not (isinstance(agent, WorldModelLearner) and agent.discovered_at):
        return
    from whyrl.causal.world_model.diagnostics import report_on_model

    title = f"Causal graph of {Path(env).name}, from {agent.discovered_at:,} steps"
    folder.causal.draw(agent.model.schema, agent.evidence, title=title)
    train, held_out = agent.real_transitions()
    if len(held_out.block):
        write_json(folder.causal.model_report, report_on_model(agent.model, train, held_out))
