// Moves the focus among a board's legal moves with the arrow keys.
const DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

function centre(element) {
  const { x, y, width, height } = element.getBoundingClientRect();
  return [x + width / 2, y + height / 2];
}

export function moveFocus(event) {
  const moves = [...document.querySelectorAll("#board a")];
  const isOnBoard = event.target.closest("#board") || event.target === document.body;
  if (!DIRECTIONS[event.key] || !moves.length || !isOnBoard) return;
  event.preventDefault();
  if (!moves.includes(event.target)) return moves[moves.length >> 1].focus();
  const [[dx, dy], [x, y]] = [DIRECTIONS[event.key], centre(event.target)];
  const cost = move => {
    const [mx, my] = centre(move);
    const [ahead, aside] = [(mx - x) * dx + (my - y) * dy, Math.abs((mx - x) * dy + (my - y) * dx)];
    return ahead > 1 ? ahead + 3 * aside : Infinity;
  };
  const nearest = moves.reduce((a, b) => (cost(b) < cost(a) ? b : a));
  if (cost(nearest) < Infinity) nearest.focus();
}
