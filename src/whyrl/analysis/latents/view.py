"""Writing the page of pictures of a MuZero agent's latent space."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from html import unescape
from pathlib import Path
from typing import NamedTuple, TypedDict

import numpy as np
from matplotlib.figure import Figure

from whyrl.agents.muzero.policy import MuZeroPolicy
from whyrl.agents.muzero.settings import MuZeroSettings
from whyrl.analysis.latents import figures
from whyrl.analysis.latents.measurements import (
    PCA,
    Drift,
    Episode,
    StatePlane,
    make_state_plane,
    measure_drift,
    play_episodes,
    unroll_open_loop,
)
from whyrl.catalog.variables import variable_names
from whyrl.config import user_code
from whyrl.core.errors import InputError, notice
from whyrl.envs.factory import ENDLESS_EPISODE_STEPS
from whyrl.evaluation.episode_limit import MAX_EPISODE_STEPS
from whyrl.evaluation.setup import EvalSetup
from whyrl.evaluation.staleness import EnvChangeDetector
from whyrl.nets.threads import inference_threads
from whyrl.runs.files import reading, require_writable, write_bytes
from whyrl.runs.trained_agent import load, saved_policy_of
from whyrl.viz.page import Section, page, png_data_url
from whyrl.viz.picture_file import png_of
from whyrl.viz.progress import format_return

_PLOTTED_EPISODES = 3
_PAGE_NAME = "index.html"
_TITLE_PREFIX = "MuZero's latent space on"
_PICTURE_NAMES = ("regions", "values", "trajectories", "drift", "decoded")


class LatentsReport(TypedDict):
    """What `whyrl latents --json` prints."""

    page: str
    pictures: list[str]
    captions: dict[str, str]  # by the heading of each picture
    warnings: list[str]
    axes: list[str]
    mean_return: float
    explained_variance: list[float]  # by each of the first three principal components
    drift: list[float]  # the median after 1, 2, ... steps
    drift_standing_still: list[float]


class _Picture(NamedTuple):
    """One section of the page."""

    name: str
    heading: str
    caption: str
    figure: Figure


@user_code.temporary_import_paths()
@inference_threads()
def show_latents(
    agent: str,
    *,
    out: Path | None,
    episodes: int = 10,
    horizon: int = 50,
    axes: Sequence[str] = (),
    seed: int = 0,
    allow_import: bool = False,
) -> LatentsReport:
    """Play some episodes with a saved agent, write the page and its pictures, and return a summary."""
    if axes and (len(axes) != 2 or axes[0] == axes[1]):
        raise InputError("--axes takes two different names with a comma between, as in position,velocity.")
    trained_agent = load(agent, allow_import=allow_import)
    saved = saved_policy_of(trained_agent)
    policy, settings = saved.policy, saved.settings
    if not isinstance(policy, MuZeroPolicy) or not isinstance(settings, MuZeroSettings):
        raise InputError(f"Only muzero has latent states, and {agent} is {settings.algorithm_label}.")
    layout = saved.env_spaces.observations
    if layout.images or saved.env_spaces.num_players == 2:
        raise InputError(f"The latent view is for one player who observes a vector, unlike {settings.env}.")
    folder = out or (Path(agent, "latents") if Path(agent).is_dir() else Path(f"{Path(agent).stem}-latents"))
    _check_can_replace(folder)

    setup = EvalSetup(trained_agent, None, {}, {"seed": seed, "workers": 0}, allow_import=allow_import)
    step_limit = min(setup.env_factory.max_episode_steps or ENDLESS_EPISODE_STEPS, MAX_EPISODE_STEPS)
    played = _play(setup, policy, episodes, step_limit)
    names = variable_names(setup.declared_variables, layout)
    plane = make_state_plane(policy, layout, played, names, axes)
    pca = PCA(policy.represent(plane.obs))
    drift = measure_drift(policy, played, horizon=horizon)

    sections, png_files = [], {}
    for picture in _pictures(policy, settings, names, played, plane, pca, drift):
        png = png_files[folder / f"{picture.name}.png"] = png_of(picture.figure)
        sections.append(Section(picture.heading, picture.caption, png))
    warnings = []
    if env_warning := EnvChangeDetector(trained_agent, setup).stale_values_warning:
        warnings.append(env_warning)
    if unfinished := sum(len(episode.action) > step_limit for episode in played):
        warnings.append(
            f"{unfinished} of the episodes had not ended after {step_limit:,} steps, and count only that far."
        )
    for warning in warnings:
        notice(warning)
    mean_return = float(np.mean([episode.total_reward for episode in played]))
    introduction = (
        f"After {saved.steps:,} steps of training, the agent encodes each observation as a latent state of "
        f"{settings.latent_size} numbers, and plans in that space. The episodes here ({episodes}) had a mean "
        f"return of {format_return(mean_return)}."
    )
    html = page(f"{_TITLE_PREFIX} {Path(settings.env).name}", " ".join([introduction, *warnings]), sections)

    _check_can_replace(folder)
    for name in _PICTURE_NAMES:  # Only the page proves that a picture is ours, so none may outlive its page.
        (folder / f"{name}.png").unlink(missing_ok=True)
    return LatentsReport(
        page=str(write_bytes(folder / _PAGE_NAME, html.encode())),
        pictures=[str(write_bytes(path, content)) for path, content in png_files.items()],
        captions={section.heading: section.text for section in sections},
        warnings=warnings,
        axes=plane.labels,
        mean_return=mean_return,
        explained_variance=pca.explained_variance_ratio[:3].tolist(),
        drift=drift.latent[1].tolist(),
        drift_standing_still=drift.standing_still[1].tolist(),
    )


def _play(setup: EvalSetup, policy: MuZeroPolicy, num_episodes: int, step_limit: int) -> list[Episode]:
    """Play the evaluation's episodes. One that has not ended by `step_limit` is cut off a step later."""
    env_factory = setup.env_factory
    if step_limit != env_factory.max_episode_steps:
        env_factory = replace(env_factory, max_episode_steps=step_limit + 1)
    episodes = []
    with setup.open_vec_env(num_episodes, env_factory=env_factory) as env:
        # The environment may allow fewer parallel instances than were asked for.
        for seed in range(setup.first_seed, setup.first_seed + num_episodes, env.num_envs):
            episodes += play_episodes(env, policy, first_seed=seed)
    return episodes


def _check_can_replace(folder: Path) -> None:
    """Refuse a folder that cannot be written, or that holds a file of our names which we did not write."""
    require_writable(folder, is_folder=True)
    old_page = ""
    paths = [folder / _PAGE_NAME, *(folder / f"{name}.png" for name in _PICTURE_NAMES)]
    for path in filter(Path.exists, paths):
        require_writable(path, is_folder=False)
        with reading(path):
            content = path.read_bytes()
        if path.name == _PAGE_NAME:
            old_page = content.decode(errors="replace")
            is_ours = f"<title>{_TITLE_PREFIX}" in unescape(old_page)
        else:
            is_ours = f'"{png_data_url(content)}"' in old_page
        if not is_ours:
            raise InputError(f"This would overwrite {path}, which whyrl did not write. Choose another --out.")


def _pictures(
    policy: MuZeroPolicy,
    settings: MuZeroSettings,
    names: Sequence[str],
    episodes: Sequence[Episode],
    plane: StatePlane,
    pca: PCA,
    drift: Drift,
) -> Iterator[_Picture]:
    latent = policy.represent(plane.obs)
    embedded, explained = pca.transform(latent), pca.explained_variance_ratio
    states = "The states that the episodes visited"
    if plane.is_grid:
        states = f"A grid of states over {plane.labels[0]} and {plane.labels[1]}"
        if len(names) > 2:
            states += ", with the other entries at their medians,"
    yield _Picture(
        "regions",
        "How states are encoded",
        f"{states} beside their latent states, in the first three principal components. Where colours stay "
        "apart, the model can tell the states apart.",
        figures.regions_figure(plane, embedded, explained),
    )
    yield _Picture(
        "values",
        "The value of each state",
        "The network's value, before any search. Each episode begins at a white dot.",
        figures.values_figure(plane, embedded, explained, policy.value(latent)),
    )

    encoded, unrolled, trajectories, titles = [], [], [], []
    for episode in episodes[:_PLOTTED_EPISODES]:
        encoded.append(policy.represent(episode.obs))
        unrolled.append(unroll_open_loop(policy, encoded[-1][:1], episode.action[:, None])[:, 0])
        trajectories.append((pca.transform(encoded[-1]), pca.transform(unrolled[-1])))
        titles.append(f"{len(episode.action)} steps, return {format_return(episode.total_reward)}")
    yield _Picture(
        "trajectories",
        "Real and imagined episodes",
        "The dynamics network is given only the first observation and the real actions. Where the two paths "
        "diverge, the model has lost track of the state. A jump at the end marks a predicted terminal state.",
        figures.trajectories_figure(embedded, explained, trajectories, titles),
    )
    yield _Picture(
        "drift",
        "How fast the model drifts",
        "The median and the interquartile range, over unrolls that start all along the episodes. "
        "`whyrl eval --refresh N` shows what this drift costs in return.",
        figures.drift_figure(drift, unroll_steps=settings.unroll_steps),
    )
    if settings.decoder:
        real = episodes[0].obs[:, -len(names) :]
        yield _Picture(
            "decoded",
            "The imagined episode, decoded",
            f"The first episode, in the environment's units: "
            f"up to {figures.MAX_DECODED_ENTRIES} entries that change.",
            figures.decoded_figure(
                names, real, policy.decode_vector(encoded[0]), policy.decode_vector(unrolled[0])
            ),
        )
