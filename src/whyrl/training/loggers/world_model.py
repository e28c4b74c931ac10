"""The files that a run writes for an agent with a world model: the model, its causal graph and its errors."""

from pathlib import Path

from whyrl.agents.abilities import WorldModelLearner
from whyrl.agents.columns.agent import ColumnAgent
from whyrl.core.protocols import Agent
from whyrl.runs.files import write_json
from whyrl.runs.folder import RunFolder


def save_world_model(agent: Agent, folder: RunFolder) -> None:
    """Write the agent's world model and causal graph, if it has them yet.

    The graph is the one that the model uses, so it includes the undecided edges.
    """
    if (learner := _with_model(agent)) is None:
        return
    model, evidence = learner.model, learner.evidence
    metadata = {
        "steps": learner.discovered_at,
        "test": model.settings.discovery_test,
        "threshold": model.settings.threshold,
    }
    folder.causal.write_model(model)
    folder.causal.write_graph(model.schema, evidence, evidence.possible, metadata)


def write_world_model_report(agent: Agent, folder: RunFolder, *, env: str) -> None:
    """Draw the agent's causal graph and write its world model's held-out errors, if it has a model yet."""
    if (learner := _with_model(agent)) is None:
        return
    from whyrl.causal.world_model.diagnostics import report_on_model

    title = f"Causal graph of {Path(env).name}, from {learner.discovered_at:,} steps"
    folder.causal.draw(learner.model.schema, learner.evidence, title=title)
    train, held_out = learner.real_transitions()
    if len(held_out.block):
        write_json(folder.causal.model_report, report_on_model(learner.model, train, held_out))


def _with_model(agent: Agent) -> WorldModelLearner | None:
    learner = agent.windowed if isinstance(agent, ColumnAgent) else agent
    return learner if isinstance(learner, WorldModelLearner) and learner.discovered_at else None
