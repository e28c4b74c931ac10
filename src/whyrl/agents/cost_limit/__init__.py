"""What PPO and SAC share in order to learn under a limit on a cost."""
