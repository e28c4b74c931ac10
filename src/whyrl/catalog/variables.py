"""The variables that an environment declares, for causal models and for naming things."""

from dataclasses import replace
from pkgutil import resolve_name

from whyrl.catalog.environments import ENVIRONMENTS, built_in_name
from whyrl.causal.factorisation import Factorisation
from whyrl.causal.graph import Graph
from whyrl.causal.settings import CausalSettings
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.spaces.observations import ObservationLayout
from whyrl.core.variables import Variables
from whyrl.envs.factory import EnvFactory
from whyrl.envs.inspection.probe import EnvProbe


def declared_variables(env_factory: EnvFactory, env_probe: EnvProbe) -> Variables | None:
    """Return the variables that an environment declares, or those of the compiled simulator of its id.

    The simulator's reward terms and termination rule hold only for the default constructor arguments.
    """
    name = built_in_name(env_factory.name)
    if env_probe.variables or not name or not (physics := ENVIRONMENTS[name].physics):
        return env_probe.variables
    declared: Variables = resolve_name(physics).variables
    has_other_parameters = set(env_factory.args) - {"render_mode", "max_episode_steps"}
    return Variables(declared.state, action=declared.action) if has_other_parameters else declared


def factorise(
    env_factory: EnvFactory, env_probe: EnvProbe, env_spaces: Spaces, settings: CausalSettings
) -> tuple[Factorisation, Spaces]:
    """Return the environment's variables for a causal model, and spaces whose steps carry its outcomes."""
    declared = declared_variables(env_factory, env_probe) if settings.declarations else None
    variables = Factorisation(env_spaces, declared, settings.names)
    return variables, replace(env_spaces, outcomes=variables.outcome_keys)


def discovery_accuracies(env: str, graph: Graph, influences: dict[str, Graph]) -> dict[str, float]:
    """Return the accuracies of a discovered graph and action influence model, if the true ones are known."""
    built_in = ENVIRONMENTS.get(env)
    return resolve_name(built_in.accuracies)(graph, influences) if built_in and built_in.accuracies else {}


def variable_names(declared: Variables | None, layout: ObservationLayout) -> list[str]:
    """Return a name for each entry of one frame's vector: the declared names if they fit, or the layout's."""
    names = list(declared.state) if declared else []
    return names if len(names) == len(layout.names) and set(names) != set(layout.names) else layout.names


def action_names(declared: Variables | None) -> list[str]:
    """Return the declared names of a single discrete action's values, or else of the action's variables."""
    types = list(declared.action.values()) if declared else []
    if len(types) == 1 and isinstance(types[0], list | tuple):
        return list(types[0])
    return list(declared.action) if declared else []
