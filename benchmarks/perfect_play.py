"""Whether an agent can be beaten at tic-tac-toe."""

from typing import Any

import pyspiel

import whyrl


def lines_lost(agent: whyrl.TrainedAgent) -> int:
    """Count the opponent's lines of play that beat the agent, from both seats, on OpenSpiel's own rules."""

    def lost_below(state: Any, seat: int, bot: Any) -> int:
        if state.is_terminal():
            return int(state.player_return(seat) < 0)
        actions = [bot.step(state)] if state.current_player() == seat else state.legal_actions()
        return sum(lost_below(state.child(action), seat, bot) for action in actions)

    start = pyspiel.load_game("tic_tac_toe").new_initial_state()
    return sum(lost_below(start, seat, agent.as_bot(seat)) for seat in (0, 1))
