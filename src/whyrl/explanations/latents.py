"""`whyrl latents`: a page of pictures of a MuZero agent's latent space."""

import contextlib
import io
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from whyrl.agents.muzero.policy import MuZeroPolicy
from whyrl.agents.muzero.settings import MuZeroSettings
from whyrl.catalog import variable_names
from whyrl.core.errors import InputError
from whyrl.core.seeding import derive_seed
from whyrl.envs.batching import open_batch
from whyrl.explanations import latent_figures as figures
from whyrl.explanations import latent_study as study
from whyrl.pages.page import Section, page
from whyrl.runs.files import write_bytes
from whyrl.runs.trained_agent import load, saved_policy_of
from whyrl.training.display import format_return
from whyrl.training.venue import Venue

_LONGEST_EPISODE = 1000
_DRAWN_EPISODES = 3


def show_latents(
    agent: str,
    *,
    out: Path | None,
    episodes: int,
    horizon: int,
    axes: Sequence[str],
    seed: int,
    allow_import: bool,
) -> dict[str, Any]:
    if axes and (len(axes) != 2 or axes[0] == axes[1]):
        raise InputError("--axes takes two different names with a comma between, as in position,velocity.")
    loaded = load(agent, allow_import=allow_import)
    saved = saved_policy_of(loaded)
    policy, settings, layout = saved.policy, saved.settings, saved.interface.observations
    if not isinstance(policy, MuZeroPolicy) or not isinstance(settings, MuZeroSettings):
        raise InputError(f"Only muzero has latent states, and {agent} is {settings.algorithm}.")
    if layout.images or saved.interface.players == 2:
        raise InputError(f"The latent view is for one player who observes a vector, unlike {settings.env}.")

    venue = Venue(loaded, None, {}, {"seed": seed, "workers": 0}, allow_import=allow_import)
    limit = min(venue.recipe.max_episode_steps or _LONGEST_EPISODE, _LONGEST_EPISODE)
    recipe = replace(venue.recipe, max_episode_steps=limit)
    with contextlib.closing(open_batch(recipe, venue.interface, venue.settings, copies=episodes)) as env:
        played = study.play_episodes(env, policy, first_seed=derive_seed(venue.settings.seed, "evaluate"))
    names = variable_names(venue.declared, layout)
    plane = study.plane_of(policy, layout, played, names, axes)
    components = study.Components(policy.represent(plane.obs))
    drift = study.measure_drift(policy, played, horizon=horizon)

    folder = out or (Path(agent, "latents") if Path(agent).is_dir() else Path(f"{Path(agent).stem}-latents"))
    sections, pictures = [], []
    for name, heading, text, figure in _pictures(policy, settings, names, played, plane, components, drift):
        figure.savefig(png := io.BytesIO(), format="png")
        sections.append(Section(heading, text, png.getvalue()))
        pictures.append(str(write_bytes(folder / f"{name}.png", png.getvalue())))
    mean_return = float(np.mean([episode.total_reward for episode in played]))
    introduction = (
        f"After {saved.steps:,} steps of training, it encodes an observation as {settings.latent_size} "
        f"numbers and plans by moving those. The episodes here ({episodes}) had a mean return of "
        f"{format_return(mean_return)}."
    )
    html = page(f"MuZero's latent space on {Path(settings.env).name}", introduction, sections)
    return {
        "page": str(write_bytes(folder / "index.html", html.encode())),
        "pictures": pictures,
        "axes": plane.labels,
        "mean_return": mean_return,
        "explained_variance": components.explained[:3].tolist(),
        "drift": drift.latent[1].tolist(),
        "drift_standing_still": drift.standing_still[1].tolist(),
    }


def _pictures(
    policy: MuZeroPolicy,
    settings: MuZeroSettings,
    names: Sequence[str],
    played: Sequence[study.Episode],
    plane: study.Plane,
    components: study.Components,
    drift: study.Drift,
) -> Iterator[tuple[str, str, str, Figure]]:
    latent, explained = policy.represent(plane.obs), components.explained
    embedded, states = components(latent), "The states that the episodes met"
    if plane.is_grid:
        states = f"A grid of states over {plane.labels[0]} and {plane.labels[1]}"
        states += ", with the other entries at their medians," * (len(names) > 2)
    yield (
        "regions",
        "Where it puts each state",
        f"{states} beside the same states as the model encodes them, in their first three principal "
        "components. Colours that stay apart are states that it can tell apart.",
        figures.regions_figure(plane, embedded, explained),
    )
    yield (
        "values",
        "What each state is worth",
        "The network's value, before any search. Each episode begins at a white dot.",
        figures.values_figure(plane, embedded, explained, study.values_of(policy, latent)),
    )
    drawn = played[:_DRAWN_EPISODES]
    real = [policy.represent(episode.obs) for episode in drawn]
    imagined = [
        study.open_loop(policy, path[:1], episode.action[:, None])[:, 0]
        for path, episode in zip(real, drawn, strict=True)
    ]
    pairs = [(components(seen), components(dreamt)) for seen, dreamt in zip(real, imagined, strict=True)]
    titles = [
        f"{len(episode.action)} steps, return {format_return(episode.total_reward)}" for episode in drawn
    ]
    yield (
        "trajectories",
        "Real and imagined episodes",
        "The dynamics are given the first observation and the real actions, and nothing more. "
        "Where the two paths part, the model no longer knows where it is. A leap at the end is its way of "
        "saying that the episode is over.",
        figures.trajectories_figure(embedded, explained, pairs, titles),
    )
    yield (
        "drift",
        "How fast it drifts",
        "The median and the middle half, from starts all along the episodes. "
        "`whyrl eval --refresh N` shows what this drift costs in return.",
        figures.drift_figure(drift, unroll_steps=settings.unroll_steps),
    )
    if settings.decoder:
        decoded = (policy.decode_vector(path[0]) for path in (real, imagined))
        yield (
            "decoded",
            "What it imagines, decoded",
            f"The first episode, in real units: up to {figures.MOST_DECODED} entries that change.",
            figures.decoded_figure(names, drawn[0].obs[:, -len(names) :], *decoded),
        )
