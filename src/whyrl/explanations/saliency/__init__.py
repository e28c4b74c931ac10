"""Explanations by saliency, for agents with images, recurrent state or inputs of variable length."""
