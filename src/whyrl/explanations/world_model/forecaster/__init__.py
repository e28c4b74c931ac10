"""A second dynamics model, with value functions, for environments with abrupt events such as a bounce."""
