"""The environments that `auto` is measured on and never tuned on, each with its minutes of training."""

HELD_OUT = {
    "mountaincar": ("MountainCarContinuous-v0", 2),
    "inventory": ("or_gymnasium:InvManagement-v1", 2),
    "doorkey": ("minigrid:MiniGrid-DoorKey-6x6-v0", 3),
    "hopper": ("Hopper-v5", 5),
    "walker": ("Walker2d-v5", 10),
    "cheetah": ("HalfCheetah-v5", 10),
    "bipedal": ("BipedalWalker-v3", 10),
    "parking": ("highway_env:parking-v0", 15),
}
