"""Explanations of one decision: why this action, why not another, and how reliable the answer is."""
