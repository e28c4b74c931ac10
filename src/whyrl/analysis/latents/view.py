"""`whyrl latents`: a page of pictures of a MuZero agent's latent space."""

import contextlib
import io
from collections.abc import Iterator, Sequence
from dataclasses import replace
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from whyrl.agents.muzero.policy import MuZeroPolicy
from whyrl.agents.muzero.settings import MuZeroSettings
from whyrl.analysis.latents import figures as figures
from whyrl.analysis.latents import measurements as study
from whyrl.catalog import variable_names
from whyrl.core.errors import InputError, notice
from whyrl.core.seeding import derive_seed
from whyrl.envs.vector.vectorization import make_vec_env
from whyrl.evaluation.setup import EvalSetup
from whyrl.explanations.horizons import steps_to_play
from whyrl.explanations.staleness import EnvCheck
from whyrl.nets.threads import inference_threads
from whyrl.runs.files import reading, require_writable, write_bytes
from whyrl.runs.trained_agent import load, saved_policy_of
from whyrl.viz.page import Section, page, png_data_url
from whyrl.viz.progress import format_return

_DRAWN_EPISODES = 3
_PAGE, _TITLE = "index.html", "MuZero's latent space on"
_PICTURES = ("regions", "values", "trajectories", "drift", "decoded")


@inference_threads()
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
    policy, settings, layout = saved.policy, saved.settings, saved.env_spaces.observations
    if not isinstance(policy, MuZeroPolicy) or not isinstance(settings, MuZeroSettings):
        raise InputError(f"Only muzero has latent states, and {agent} is {settings.algorithm}.")
    if layout.images or saved.env_spaces.num_players == 2:
        raise InputError(f"The latent view is for one player who observes a vector, unlike {settings.env}.")

    folder = out or (Path(agent, "latents") if Path(agent).is_dir() else Path(f"{Path(agent).stem}-latents"))
    _require_replaceable(folder)

    eval_setup = EvalSetup(loaded, None, {}, {"seed": seed, "workers": 0}, allow_import=allow_import)
    limit = steps_to_play(eval_setup.env_factory.max_episode_steps, None, 0)
    is_ours = limit != eval_setup.env_factory.max_episode_steps
    env_factory = replace(
        eval_setup.env_factory, max_episode_steps=limit + is_ours
    )  # One more tells a cut from an end.
    with contextlib.closing(
        make_vec_env(env_factory, eval_setup.env_spaces, eval_setup.settings, num_envs=episodes)
    ) as env:
        first_seed = derive_seed(eval_setup.settings.seed, "evaluate")
        seeds = range(first_seed, first_seed + episodes, env.num_envs)  # There may be only one copy.
        played = [episode for seed in seeds for episode in study.play_episodes(env, policy, first_seed=seed)]
    names = variable_names(eval_setup.declared_variables, layout)
    plane = study.make_state_plane(policy, layout, played, names, axes)
    components = study.PCA(policy.represent(plane.obs))
    drift = study.measure_drift(policy, played, horizon=horizon)

    sections, pictures = [], {}
    for name, heading, text, figure in _pictures(policy, settings, names, played, plane, components, drift):
        figure.savefig(png := io.BytesIO(), format="png")
        sections.append(Section(heading, text, png.getvalue()))
        pictures[folder / f"{name}.png"] = png.getvalue()
    warnings = list(filter(None, [EnvCheck(loaded, eval_setup).stale_values]))
    if cut := sum(len(episode.action) > limit for episode in played):
        warnings.append(
            f"{cut} of the episodes had not ended after {limit:,} steps, and count only that far."
        )
    for warning in warnings:
        notice(warning)
    mean_return = float(np.mean([episode.total_reward for episode in played]))
    introduction = (
        f"After {saved.steps:,} steps of training, it encodes an observation as {settings.latent_size} "
        f"numbers and plans by moving those. The episodes here ({episodes}) had a mean return of "
        f"{format_return(mean_return)}."
    )
    html = page(f"{_TITLE} {Path(settings.env).name}", " ".join([introduction, *warnings]), sections)
    _require_replaceable(folder)
    for name in _PICTURES:  # Only the page shows that a picture is whyrl's, so none may outlive it.
        (folder / f"{name}.png").unlink(missing_ok=True)
    return {
        "page": str(write_bytes(folder / _PAGE, html.encode())),
        "pictures": [str(write_bytes(path, png)) for path, png in pictures.items()],
        "warnings": warnings,
        "axes": plane.labels,
        "mean_return": mean_return,
        "explained_variance": components.explained[:3].tolist(),
        "drift": drift.latent[1].tolist(),
        "drift_standing_still": drift.standing_still[1].tolist(),
    }


def _require_replaceable(folder: Path) -> None:
    """Refuse a folder that cannot be written, or where a file of these names is not of an earlier view."""
    require_writable(folder, is_folder=True)
    earlier = ""
    for path in filter(Path.exists, (folder / _PAGE, *(folder / f"{name}.png" for name in _PICTURES))):
        require_writable(path, is_folder=False)
        with reading(path):
            content = path.read_bytes()
        if path.name == _PAGE:
            earlier = content.decode(errors="replace")
        if (
            f"<title>{escape(_TITLE)}" if path.name == _PAGE else f'"{png_data_url(content)}"'
        ) not in earlier:
            raise InputError(f"This would overwrite {path}, which whyrl did not write. Choose another --out.")


def _pictures(
    policy: MuZeroPolicy,
    settings: MuZeroSettings,
    names: Sequence[str],
    played: Sequence[study.Episode],
    plane: study.StatePlane,
    components: study.PCA,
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
        figures.values_figure(plane, embedded, explained, study.predict_values(policy, latent)),
    )
    drawn = played[:_DRAWN_EPISODES]
    real = [policy.represent(episode.obs) for episode in drawn]
    imagined = [
        study.unroll_open_loop(policy, path[:1], episode.action[:, None])[:, 0]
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
