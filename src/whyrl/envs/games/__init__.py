"""Games as `Rules`: compiled board games, OpenSpiel's, PettingZoo's and the user's own in plain Python."""
