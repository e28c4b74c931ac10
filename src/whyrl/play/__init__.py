"""Players meeting: tournaments, ratings, and a person at the board."""
