"""Translates the original program's config into whyrl's settings, with a reason for each ignored key."""

import math
from collections.abc import Mapping
from typing import Any

from whyrl.compat.causal_rl.config import Config, dotted_keys
from whyrl.compat.tables import KeyTracker
from whyrl.core.errors import InputError

ABLATIONS = ("dense", "mlp", "recur", "offline")
_DEFAULT_DREAM_BATCH_SIZE, _DEFAULT_N_SAMPLE_ROLLOUT = 64, 4096  # the original's
_MAX_NUM_ENVS = 8


class Translation:
    """A config translated for one command. The result is in `tracker`.

    `epoch_steps` is the number of real environment steps in an epoch, which the config may change.
    `overrides` are the settings that --set gives.
    """

    def __init__(
        self,
        config: Config,
        command: str,
        *,
        ablation: str | None,
        epoch_steps: int,
        overrides: Mapping[str, Any],
    ) -> None:
        self.tracker = tracker = KeyTracker(dotted_keys(config))
        self.epoch_steps = epoch_steps
        self.ablation: str | None = None
        tracker.rename({"rl.max_episode_length": "max_episode_steps"})
        tracker.ignore("--gpu chooses the device", "device_id", unless="cpu")
        tracker.ignore("it is not part of learning", "ablations.no_attn", unless=False)
        tracker.ignore("they are not part of learning", *self._pending_under("baseline."))
        if command != "model-free":
            self._translate_world_model(ablation, overrides)
        if command != "fitting":
            self._translate_policy()
        if command == "model-based":
            self._translate_planning()
        if command == "model-free" and "rl.n_sample" in tracker.pending:
            self._set_epoch_steps(tracker.pending.pop("rl.n_sample"))
        unused = f"{command} does not use them"
        tracker.ignore(unused, *self._pending_under("ablations."), unless=False)
        tracker.ignore(unused, *tracker.pending)

    def _pending_under(self, prefix: str) -> list[str]:
        return [key for key in self.tracker.pending if key.startswith(prefix)]

    def _set_epoch_steps(self, epoch_steps: int) -> None:
        """Make one rollout, over all parallel environments, exactly one epoch long."""
        self.epoch_steps = epoch_steps
        num_envs = math.gcd(epoch_steps, _MAX_NUM_ENVS)
        self.tracker.settings |= {"num_envs": num_envs, "rollout_steps": epoch_steps // num_envs}

    def _translate_world_model(self, ablation: str | None, overrides: Mapping[str, Any]) -> None:
        tracker, pending = self.tracker, self.tracker.pending
        enabled = [name for name in ABLATIONS if pending.pop(f"ablations.{name}", False)]
        if len(enabled) > 1 and not ablation:
            raise InputError(f"The config asks for the ablations {' and '.join(enabled)}. Choose one.")
        self.ablation = ablation or next(iter(enabled), None)
        if self.ablation == "offline" and "graph" not in overrides:
            tracker.settings["world_model"] = "dense"
        elif self.ablation not in (None, "offline"):
            tracker.settings["world_model"] = self.ablation

        if width := pending.pop(
            "dims.mlp_model_hidden" if self.ablation == "mlp" else "dims.decoder_hidden", None
        ):
            tracker.settings["model_hidden"] = [width, width]
        tracker.ignore(
            "it is for another kind of world model", "dims.decoder_hidden", "dims.mlp_model_hidden"
        )
        tracker.ignore(
            "each output has one small network, which model_hidden sizes",
            *(key for key in self._pending_under("dims.") if key != "dims.actor_critic_hidden"),
        )
        tracker.rename({"model.optim.lr": "model_learning_rate", "model.optim.batchsize": "model_batch_size"})
        tracker.ignore("the model's optimiser is AdamW", "model.optim.algorithm", unless="adamw")
        tracker.ignore("the model's optimiser is AdamW", "model.optim.alg_args", unless={})
        tracker.ignore("the model's gradient is clipped at 10", "model.optim.use_grad_clip", unless=True)
        tracker.ignore("the model's gradient is clipped at 10", "model.optim.max_grad_norm", unless=10)
        tracker.ignore("neither the original program nor whyrl reads it", "model.prior")
        if overrides.get("discovery_test") == "fcit":
            tracker.rename({"model.pthres": "edge_threshold"})
        tracker.ignore("it is for FCIT, which --set discovery_test=fcit chooses", "model.pthres")
        tracker.ignore("the threads setting decides that", "model.n_jobs_fcit")

    def _translate_policy(self) -> None:
        tracker, pending = self.tracker, self.tracker.pending
        if width := pending.pop("dims.actor_critic_hidden", None):
            tracker.settings["hidden"] = [width] * 3
        if "rl.kl_penalty" in pending:  # The original uses PPO's KL penalty in place of clipping.
            tracker.settings["clip_range"] = None
        tracker.rename(
            {
                "rl.discount": "gamma",
                "rl.gae_lambda": "gae_lambda",
                "rl.kl_penalty": "kl_penalty",
                "rl.entropy_penalty": "entropy_weight",
                "rl.n_epoch_actor": "epochs",
                "rl.optim.lr": "learning_rate",
                "rl.optim.batchsize": "batch_size",
                "rl.use_adv_norm": "normalize_advantages",
                "rl.use_reward_scaling": "normalize_rewards",
            }
        )
        if pending.pop("rl.optim.use_grad_clip", True):
            tracker.rename({"rl.optim.max_grad_norm": "max_grad_norm"})
        else:
            tracker.settings["max_grad_norm"] = None
            tracker.ignore("use_grad_clip is off", "rl.optim.max_grad_norm")
        tracker.ignore("actor and critic learn together, for n_epoch_actor", "rl.n_epoch_critic")
        tracker.ignore("the policy's optimiser is Adam", "rl.optim.algorithm", unless="adam")
        tracker.ignore("the policy's optimiser is Adam", "rl.optim.alg_args", unless={})

    def _translate_planning(self) -> None:
        tracker, pending = self.tracker, self.tracker.pending
        tracker.rename(
            {
                "model.buffer_size": "buffer_size",
                "mbrl.n_sample_warmup": "learning_starts",
                "mbrl.explore_rate_max": "explore",
                "mbrl.n_round_planning": "rounds",
                "mbrl.n_batch_fit": "model_updates",
                "mbrl.n_batch_fit_new_graph": "model_updates_after_discovery",
                "mbrl.ensemble_size": "ensemble_size",
            }
        )
        if lengths := pending.pop("mbrl.rollout_length", None):
            tracker.settings["horizon"] = [[0, lengths[0]], ["100%", lengths[-1]]]
        if "mbrl.dream_batch_size" in pending or "mbrl.n_sample_rollout" in pending:
            imagined_envs = pending.pop("mbrl.dream_batch_size", _DEFAULT_DREAM_BATCH_SIZE)
            total_steps = pending.pop("mbrl.n_sample_rollout", _DEFAULT_N_SAMPLE_ROLLOUT)
            tracker.settings["imagined_envs"] = imagined_envs
            tracker.settings["imagined_steps"] = math.ceil(total_steps / imagined_envs)
        if "mbrl.n_sample_explore" in pending or "mbrl.n_sample_exploit" in pending:
            explore_steps = pending.pop("mbrl.n_sample_explore", self.epoch_steps // 2)
            exploit_steps = pending.pop("mbrl.n_sample_exploit", self.epoch_steps // 2)
            self._set_epoch_steps(explore_steps + exploit_steps)
            tracker.settings["exploring_share"] = explore_steps / self.epoch_steps
        reason = "the graph is found again when the data has grown by rediscover_growth"
        tracker.ignore(reason, *self._pending_under("mbrl.causal_interval"))
