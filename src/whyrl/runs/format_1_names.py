"""The names that format 1 saved, and what format 2 calls them."""

RENAMED_SETTINGS = {
    "caution": "terminal_penalty_scale",
    "copies": "num_envs",
    "end_at_lost_life": "terminal_on_life_loss",
    "exploring_moves": "num_sampling_moves",
    "give_up_below": "stop_below_return",
    "gumbel_sharpness": "gumbel_c_scale",
    "imagined_copies": "imagined_envs",
    "least_priority": "priority_epsilon",
    "least_value_range": "min_value_range",
    "memory": "rnn_hidden_size",
    "policy_softening": "policy_target_temperature",
    "random_hold": "exploration_repeat",
}

# A run of format 1 may differ from a new run in these settings, though its user did not set them.
CHANGED_DEFAULTS = {
    *("action_grid", "buffer_size", "chance_codes", "hindsight_fraction", "image_layout"),
    *("num_envs", "ordered_actions", "polyak_tau", "quantiles", "rollout_steps", "solver"),
    *("target_update_every", "weight_decay"),
}

RENAMED_METRICS = {"caution": "terminal_penalty_scale"}

# An array's name is a path, whose parts are joined by "/", or by "." inside a PyTorch module. Each key is the
# end of an old path, up to the part that changes. Its value replaces that one part, and "" removes it. A key
# that begins with "/" matches only from the start of a name.
RENAMED_ARRAYS = {
    # the training loop
    "/job": "training",
    "job/collector": "source/collector",
    "job/examiner": "evaluator",
    "job/review_due": "rollout_end_pending",
    "collector/stretch": "rollout",
    "examiner/last_clock_share": "last_time_fraction",
    # networks and replay buffers
    "normalizer/spread": "sum_squared_deviations",
    "frames/aside": "final_frames",
    # exploration
    "exploration/held": "repeated_action",
    "explorer/held": "repeated_action",
    "wanderer/share": "epsilon",
    # PPO
    "agent/lessons": "buffer",
    "agent/reader": "",
    "reader/first": "unroller/first",
    "reader/state": "actor/rnn_state",
    "reader/states": "unroller/rnn_states",
    "module/entry": "embedding",
    "module/memory": "gru",
    # DQN and attention DQN
    "agent/study": "",
    "study/kept": "sampler/stored",
    "study/kept/rows/readings": "predictor_features",
    "study/kept/rows/state": "rnn_state",
    "study/stretch": "sampler/pending",
    "study/stretch/rows/readings": "predictor_features",
    "study/stretch/rows/state": "rnn_state",
    "study/mind": "recurrent_state",
    "mind/intended": "intended_probabilities",
    "mind/state": "rnn_state",
    "predictors/matched": "match_lengths",
    "predictors/past": "history",
    "predictors/rows": "context_rows",
    "module/body.entry": "input_layer",
    "module/body.identity": "identity_head",
    "module/body.memory": "gru",
    "module/body.outputs": "output_layer",
    "module/body.readings": "predictor_input",
    "module/body.scripts": "throw_embedding",
    "module/body.weigher": "predictor_attention",
    # causal-ppo
    "agent/constant": "constant_outputs",
    "agent/fits_due": "model_updates_due",
    "agent/fits_planned": "model_updates_planned",
    "agent/fitter": "model_trainer",
    "agent/graph_due": "discovery_due",
    "agent/masks": "mask_model",
    "agent/wanderer": "explorer",
    "learner/lessons": "buffer",
    # AlphaZero and MuZero
    "agent/memory": "buffer",
    "memory/kept": "stored",
    "memory/waiting": "pending",
    "module/dynamics.outcome": "reward_head",
    # a world model, in a file of its own and in a checkpoint
    "module/reading": "input_weights",
    "module/recalling": "recurrent_layers",
    **{
        f"{parent}/{old}": new
        for parent in ("", "model")
        for old, new in {
            "carries": "predicts_delta",
            "centre": "target_mean",
            "code": "encoder",
            "code/centre": "mean",
            "code/crowd": "mode",
            "code/spread": "std",
            "code/zoom": "log_scale",
            "final": "terminal_flags",
            "seen": "state_sample",
            "spread": "target_std",
            "sure_edges": "present_edges",
        }.items()
    },
}
