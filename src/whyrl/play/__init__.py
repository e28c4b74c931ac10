"""Games between players: tournaments, Elo ratings, and `whyrl play`, in which a person can take part."""
