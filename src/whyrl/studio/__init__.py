"""`whyrl studio`: a local web app over a folder of runs."""
