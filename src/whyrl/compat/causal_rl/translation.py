"""Their config as our settings, with the reason for each key that has no effect."""

import math
from collections.abc import Mapping
from typing import Any

from whyrl.compat.causal_rl.config import Config, dotted_keys
from whyrl.compat.tables import KeyTracker
from whyrl.core.errors import InputError

ABLATIONS = ("dense", "mlp", "recur", "offline")
_THEIR_IMAGINED_COPIES, _THEIR_IMAGINED_STEPS = 64, 4096
_MOST_COPIES = 8


class Translation:
    """`epoch` is the real steps of one: their default, unless the file says. `ours` is what --set gives."""

    def __init__(
        self, config: Config, command: str, *, ablation: str | None, epoch: int, ours: Mapping[str, Any]
    ) -> None:
        self.tracker = ledger = KeyTracker(dotted_keys(config))
        self.epoch = epoch
        self.ablation: str | None = None
        ledger.rename({"rl.max_episode_length": "max_episode_steps"})
        ledger.ignore("--gpu chooses the device", "device_id", unless="cpu")
        ledger.ignore("it is not part of learning", "ablations.no_attn", unless=False)
        ledger.ignore("they are not part of learning", *self._under("baseline."))
        if command != "model-free":
            self._world_model(ablation, ours)
        if command != "fitting":
            self._policy()
        if command == "model-based":
            self._planning()
        if command == "model-free" and "rl.n_sample" in ledger.pending:
            self._pace(ledger.pending.pop("rl.n_sample"))
        unused = f"{command} does not use them"
        ledger.ignore(unused, *self._under("ablations."), unless=False)
        ledger.ignore(unused, *ledger.pending)

    def _under(self, prefix: str) -> list[str]:
        return [key for key in self.tracker.pending if key.startswith(prefix)]

    def _pace(self, epoch: int) -> None:
        self.epoch, num_envs = epoch, math.gcd(epoch, _MOST_COPIES)
        self.tracker.settings |= {"num_envs": num_envs, "rollout_steps": epoch // num_envs}

    def _world_model(self, ablation: str | None, ours: Mapping[str, Any]) -> None:
        ledger, left = self.tracker, self.tracker.pending
        chosen = [name for name in ABLATIONS if left.pop(f"ablations.{name}", False)]
        if len(chosen) > 1 and not ablation:
            raise InputError(f"The config asks for the ablations {' and '.join(chosen)}. Choose one.")
        self.ablation = ablation or next(iter(chosen), None)
        if self.ablation == "offline" and "graph" not in ours:
            ledger.settings["world_model"] = "dense"
        elif self.ablation not in (None, "offline"):
            ledger.settings["world_model"] = self.ablation

        widths = ["dims.decoder_hidden", "dims.mlp_model_hidden"]
        if width := left.pop(widths.pop(self.ablation == "mlp"), None):
            ledger.settings["model_hidden"] = [width, width]
        ledger.ignore("it is for another kind of world model", *widths)
        ledger.ignore(
            "each output has one small network, which model_hidden sizes",
            *(key for key in self._under("dims.") if key != "dims.actor_critic_hidden"),
        )
        ledger.rename({"model.optim.lr": "model_learning_rate", "model.optim.batchsize": "model_batch_size"})
        ledger.ignore("the model's optimiser is AdamW", "model.optim.algorithm", unless="adamw")
        ledger.ignore("the model's optimiser is AdamW", "model.optim.alg_args", unless={})
        ledger.ignore("the model's gradient is clipped at 10", "model.optim.use_grad_clip", unless=True)
        ledger.ignore("the model's gradient is clipped at 10", "model.optim.max_grad_norm", unless=10)
        ledger.ignore("nothing reads it, there or here", "model.prior")
        if ours.get("discovery_test") == "fcit":
            ledger.rename({"model.pthres": "edge_threshold"})
        ledger.ignore("it is for FCIT, which --set discovery_test=fcit chooses", "model.pthres")
        ledger.ignore("the threads setting decides that", "model.n_jobs_fcit")

    def _policy(self) -> None:
        ledger, left = self.tracker, self.tracker.pending
        if width := left.pop("dims.actor_critic_hidden", None):
            ledger.settings["hidden"] = [width] * 3
        if "rl.kl_penalty" in left:  # Their penalty takes the place of clipping.
            ledger.settings["clip_range"] = None
        ledger.rename(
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
        if left.pop("rl.optim.use_grad_clip", True):
            ledger.rename({"rl.optim.max_grad_norm": "max_grad_norm"})
        else:
            ledger.settings["max_grad_norm"] = None
            ledger.ignore("use_grad_clip is off", "rl.optim.max_grad_norm")
        ledger.ignore("actor and critic learn together, for n_epoch_actor", "rl.n_epoch_critic")
        ledger.ignore("the policy's optimiser is Adam", "rl.optim.algorithm", unless="adam")
        ledger.ignore("the policy's optimiser is Adam", "rl.optim.alg_args", unless={})

    def _planning(self) -> None:
        ledger, left = self.tracker, self.tracker.pending
        ledger.rename(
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
        if lengths := left.pop("mbrl.rollout_length", None):
            ledger.settings["horizon"] = [[0, lengths[0]], ["100%", lengths[-1]]]
        if {"mbrl.dream_batch_size", "mbrl.n_sample_rollout"} & set(left):
            num_envs = left.pop("mbrl.dream_batch_size", _THEIR_IMAGINED_COPIES)
            steps = math.ceil(left.pop("mbrl.n_sample_rollout", _THEIR_IMAGINED_STEPS) / num_envs)
            ledger.settings |= {"imagined_envs": num_envs, "imagined_steps": steps}
        if set(parts := ("mbrl.n_sample_explore", "mbrl.n_sample_exploit")) & set(left):
            exploring, exploiting = (left.pop(key, self.epoch // 2) for key in parts)
            self._pace(exploring + exploiting)
            ledger.settings["exploring_share"] = exploring / self.epoch
        reason = "the graph is found again when the data has grown by rediscover_growth"
        ledger.ignore(reason, *self._under("mbrl.causal_interval"))
