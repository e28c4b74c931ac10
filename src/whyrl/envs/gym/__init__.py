"""Running one Gym-style environment safely: adapters, checks of its calls, seeding and time-outs."""
